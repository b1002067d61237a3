"""Tests how the loop's council reaches a decision, with members that answer from a list."""

import re

import pytest

from runner.plugins.loop.council import Council

BACKENDS = ["claude", "codex", "gemini"]
# The first two agree, since they start with the same word.
ANSWERS = ["alpha one", "alpha two", "beta three"]
BALLOTS_THAT_NAME_NO_AGREEMENT = ["no idea", "RANKING: A, B\nAGREE: none, though B is close", "AGREE: Z"]


class ScriptedMembers:
    """Plays all members of a council, and its chair.

    Each member gives its answer from `first_round`, and then from `second_round` if there is one. Unless a
    `ballot` is given, it ranks the other answers by their first word, and agrees with those that start with
    the same word as its own.
    """

    def __init__(self, first_round, second_round=None, ballot=None):
        self._answers = iter([*first_round, *(second_round or first_round)])
        self._ballot = ballot
        self.prompts = {"answer": [], "rank": [], "chair": []}

    def __call__(self, member, role, prompt):
        self.prompts[role].append(prompt)
        if role == "chair":
            return "The merged answer."
        if role == "answer":
            return next(self._answers)
        return self._ballot or honest_ballot(prompt)


def honest_ballot(prompt):
    own_word = re.search(r"answer was:\n\n\| (\w+)", prompt)[1]
    word_by_letter = dict(re.findall(r"## Answer (\w)\n\n\| (\w+)", prompt))
    ranking = ", ".join(sorted(word_by_letter, key=word_by_letter.get))
    agreeing = ", ".join(letter for letter, word in word_by_letter.items() if word == own_word)
    return f"RANKING: {ranking}\nAGREE: {agreeing or 'none'}"


def decide(ask, threshold=0.67, seed="1"):
    return Council(ask, BACKENDS, "claude", threshold, seed).decide("Which store?", "The preamble.")


def prompts_for(answers, seed="1"):
    """Returns the prompts that a council sends, by role."""
    members = ScriptedMembers(answers)
    decide(members, seed=seed)
    return members.prompts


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
def test_the_score_is_the_share_of_members_that_agree(answers, score, reached):
    decision = decide(ScriptedMembers(answers))
    assert (decision.consensus_score, decision.reached) == (score, reached)


def test_members_first_answer_without_seeing_each_other():
    all_prompts = "".join(prompts_for(ANSWERS)["answer"])
    assert [answer for answer in ANSWERS if answer in all_prompts] == []


def test_a_member_ranks_every_answer_but_its_own():
    for own_answer, prompt in zip(ANSWERS, prompts_for(ANSWERS)["rank"], strict=True):
        to_rank = prompt.partition("The other members")[2]
        assert {answer for answer in ANSWERS if answer in to_rank} == set(ANSWERS) - {own_answer}


def test_no_prompt_says_which_backend_wrote_an_answer():
    all_prompts = str(prompts_for(ANSWERS)).lower()
    assert [backend for backend in BACKENDS if backend in all_prompts] == []


def test_the_answers_are_shown_in_shuffled_order():
    shown_first = set()
    for seed in range(12):
        ballot_prompt = prompts_for(ANSWERS, seed=str(seed))["rank"][0]
        shown_first.add(re.search(r"Answer A\n\n\| (.*)", ballot_prompt)[1])
    assert shown_first == {"alpha two", "beta three"}


def test_a_ranking_is_stored_by_member_whatever_order_was_shown():
    for seed in range(12):
        responses = decide(ScriptedMembers(ANSWERS), seed=str(seed)).rounds[0]
        assert [response.ranking for response in responses[:2]] == [[1, 2], [0, 2]]


def test_the_chair_sees_the_best_answers_first_and_is_told_which_agree():
    for seed in range(12):
        (prompt,) = prompts_for(ANSWERS, seed=str(seed))["chair"]
        assert "## Answer C\n\n| beta three" in prompt
        assert "The answers A, B agree" in prompt


def test_the_chairs_summary_is_the_final_answer():
    assert decide(ScriptedMembers(ANSWERS)).final_answer == "The merged answer."


def test_a_second_round_shows_the_first_answers_and_may_bring_agreement():
    members = ScriptedMembers(["sqlite a", "files b", "redis c"], ["sqlite a", "sqlite after all", "redis c"])
    decision = decide(members)
    assert (len(decision.rounds), decision.consensus_score, decision.reached) == (2, 0.67, True)
    assert "redis c" in members.prompts["answer"][3]


def test_nothing_is_decided_if_too_few_agree_in_both_rounds():
    members = ScriptedMembers(ANSWERS)
    assert not decide(members, threshold=1).reached
    assert "nothing is decided" in members.prompts["chair"][0]


@pytest.mark.parametrize("ballot", BALLOTS_THAT_NAME_NO_AGREEMENT)
def test_a_ballot_that_names_nobody_is_no_agreement(ballot):
    assert decide(ScriptedMembers(["x a", "y b", "z c"], ballot=ballot)).consensus_score == 0.33


@pytest.mark.parametrize("ballot", BALLOTS_THAT_NAME_NO_AGREEMENT)
def test_members_with_the_same_choice_agree_whatever_their_ballots_say(ballot):
    answers = ["x\nCHOICE: SQLite", "y\n**CHOICE:** sqlite.", "z\nCHOICE: files"]
    assert decide(ScriptedMembers(answers, ballot=ballot)).consensus_score == 0.67


def test_agreement_must_be_mutual():
    def ask(member, role, prompt):
        if role == "answer":
            return f"view {member}"
        return "AGREE: A, B" if member == 0 else "AGREE: none"

    assert decide(ask).consensus_score == 0.33
