import re

import pytest

from runner.plugins.loop.council import Council

NAMES = ["claude", "codex", "gemini"]


class Members:
    """Each answers from its list, round by round, and says honestly which of the others mean the same."""

    def __init__(self, *answers, ballot=None):
        self.answers, self.ballot, self.prompts = [list(each) for each in answers], ballot, []

    def __call__(self, seat, role, prompt):
        self.prompts.append((seat, role, prompt))
        if role == "chair":
            return "The merged answer."
        if role == "answer":
            own = self.answers[seat]
            return own.pop(0) if len(own) > 1 else own[0]
        topic = re.search(r"answer was:\n\n\| (\w+)", prompt)[1]
        shown = re.findall(r"## Answer (\w)\n\n\| (\w+)", prompt)
        alike = ", ".join(label for label, word in shown if word == topic) or "none"
        order = ", ".join(label for label, _ in sorted(shown, key=lambda each: each[1]))
        return self.ballot or f"RANKING: {order}\nAGREE: {alike}"

    def of(self, wanted):
        return [(seat, prompt) for seat, role, prompt in self.prompts if role == wanted]


def decide(members, threshold=0.67, seed="1"):
    return Council(members, NAMES, "claude", threshold, seed).decide("Which store?", "The brief.")


@pytest.mark.parametrize(
    ("answers", "score", "reached"),
    [
        (["sqlite is small", "sqlite is known", "sqlite it is"], 1.0, True),
        (["sqlite is small", "files are plain", "sqlite it is"], 0.67, True),
        (["sqlite is small", "files are plain", "redis is quick"], 0.33, False),
        (["sqlite is small", "", "sqlite it is"], 0.67, True),
        (["sqlite is small", "", ""], 0.33, False),
        (["", "", ""], 0.0, False),
    ],
)
def test_the_score_is_the_share_of_seats_that_agree(answers, score, reached):
    decision = decide(Members(*([answer] for answer in answers)))
    assert (decision.consensus_score, decision.reached) == (score, reached)


def test_members_answer_alone_and_rank_only_the_others_unnamed_in_shuffled_order():
    texts, firsts = ["alpha one", "alpha two", "beta three"], set()
    for seed in range(12):
        members = Members(*([text] for text in texts))
        decision = decide(members, seed=str(seed))
        assert not any(text in prompt for _, prompt in members.of("answer") for text in texts)
        for seat, prompt in members.of("rank"):
            others = prompt.partition("The other members")[2]
            assert [text in others for text in texts] == [other != seat for other in range(3)]
        assert not any(name in prompt.lower() for *_, prompt in members.prompts for name in NAMES)
        firsts.add(re.search(r"Answer A\n\n\| (.*)", members.of("rank")[0][1])[1])
        assert [member.ranking for member in decision.rounds[0][:2]] == [[1, 2], [0, 2]]
        ((_, chair),) = members.of("chair")
        assert "## Answer C\n\n| beta three" in chair
        assert "The answers A, B agree" in chair
        assert decision.final_answer == "The merged answer."
    assert firsts == {"alpha two", "beta three"}


def test_a_split_gets_a_second_round_that_may_settle_it():
    members = Members(["sqlite a"], ["files b", "sqlite after all"], ["redis c"])
    decision = decide(members)
    assert (len(decision.rounds), decision.consensus_score, decision.reached) == (2, 0.67, True)
    assert "redis c" in members.of("answer")[3][1]


def test_a_lasting_split_is_no_decision():
    members = Members(["sqlite a"], ["sqlite b"], ["redis c"])
    assert not decide(members, threshold=1).reached
    assert "nothing is decided" in members.of("chair")[0][1]


@pytest.mark.parametrize("ballot", ["no idea", "RANKING: A, B\nAGREE: none, though B is close", "AGREE: Z"])
def test_ballots_that_parse_are_no_agreement_but_equal_choices_are(ballot):
    assert decide(Members(["x a"], ["y b"], ["z c"], ballot=ballot)).consensus_score == 0.33
    same = Members(["x\nCHOICE: SQLite"], ["y\n**CHOICE:** sqlite."], ["z\nCHOICE: files"], ballot=ballot)
    assert decide(same).consensus_score == 0.67


def test_agreement_must_be_mutual():
    def ask(seat, role, prompt):
        return f"view {seat}" if role == "answer" else f"AGREE: {'A, B' if seat == 0 else 'none'}"

    assert decide(ask).consensus_score == 0.33
