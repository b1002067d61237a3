"""Lets several agents decide a step together, as a council.

Each member answers alone, and then judges the other answers without knowing whose they are. A chair merges
the answers. A ranking shows which answer is liked best, but not whether the members agree. So the consensus
score is the share of members in the largest group that agrees pair by pair. Two members agree if both name
the same choice, or if each says so of the other.

Stored recordings are replayed against these prompts, and so against the order of the shuffles too.
"""

import random
import re
from collections.abc import Callable, Sequence
from itertools import combinations
from string import ascii_uppercase
from typing import Literal

from runner.results import Record
from runner.text import tail

CouncilRole = Literal["answer", "rank", "chair"]
# Sends a prompt to a fresh process of the member with this index, or of the chair if the index is None.
# Returns the reply, which is empty if the process failed.
AskMember = Callable[[int | None, CouncilRole, str], str]

_MAX_ROUNDS = 2
_MAX_ANSWER_LENGTH = 8000
# This matches a list of answers' letters, as in `B, A`, `Answers A and B` or `1. B 2. A`.
_LIST_OF_LETTERS = re.compile(r"(?:[\s,>&*`\[\]]|and\b|[Aa]nswers?\b|\d+[.)]|[A-Z]\b)+")

_ANSWER_PROMPT = """{preamble}

# Council: your answer

You are one member of a council that settles this step. Work on your own. You may read the workspace, but \
your edits are thrown away. Give your recommendation and its reasons, and do not say who you are. End with a \
line that starts with `CHOICE:` and names your choice in a few words.
"""
_RECONSIDER_PROMPT = """
The council did not agree at first. Weigh its answers, then keep or change your view.

{answers}
"""
_RANK_PROMPT = """{preamble}

# Council: your ballot

Your own answer was:

{own}

The other members answered:

{answers}

End with two lines. The first starts with `RANKING:` and lists their letters, the best answer first. The \
second starts with `AGREE:` and lists those that reach the same conclusion as yours, or says none.
"""
_CHAIR_PROMPT = """{preamble}

# Council: the chair's summary

These are the members' answers, the best ranked first. Your edits are thrown away.

{answers}

{instruction}
"""
_CHAIR_IF_AGREED = (
    "The answers {letters} agree. Merge them into one decision, with its reasons and any dissent."
)
_CHAIR_IF_DIVIDED = (
    "Too few agree, so nothing is decided. Say where they differ, and what evidence would settle it."
)


class MemberResponse(Record):
    """Records what one member answered in one round, and how it judged the other answers."""

    backend: str
    # This is empty if the member's process failed.
    answer: str = ""
    # This is the text of the answer's `CHOICE:` line.
    choice: str = ""
    # These two hold the indexes of other members, counted from 0.
    ranking: list[int] = []
    agrees_with: list[int] = []


class CouncilDecision(Record):
    """Records how the council decided one step, with every member's response in each round."""

    query: str
    final_answer: str
    consensus_score: float
    threshold: float
    reached: bool
    chairman: str
    rounds: list[list[MemberResponse]]


class Council:
    """Decides a step by asking its members and its chair. A member is known by its index in `members`."""

    def __init__(
        self, ask: AskMember, members: Sequence[str], chair: str, threshold: float, seed: str
    ) -> None:
        self._ask = ask
        self._members = members
        self._chair = chair
        self._threshold = threshold
        # The shuffles are seeded so that a replay sends the same prompts.
        self._random = random.Random(seed)

    def decide(self, query: str, preamble: str) -> CouncilDecision:
        """Holds a round, and a second if too few members agree. `preamble` opens each prompt."""
        rounds: list[list[MemberResponse]] = []
        responses: list[MemberResponse] = []
        for _ in range(_MAX_ROUNDS):
            responses = self._collect_answers(preamble, previous_round=responses)
            self._collect_ballots(preamble, responses)
            rounds.append(responses)
            group = _largest_agreeing_group(responses)
            # Two of three is 0.67 to anyone who writes a threshold.
            score = round(len(group) / len(responses), 2)
            anyone_answered = bool(group)
            reached = anyone_answered and score >= round(self._threshold, 2)
            if reached or not anyone_answered:
                break
        final_answer = ""
        if anyone_answered:
            final_answer = self._ask_chair(preamble, responses, majority=group if reached else [])
        return CouncilDecision(
            query=query,
            final_answer=final_answer,
            consensus_score=score,
            threshold=self._threshold,
            reached=reached,
            chairman=self._chair,
            rounds=rounds,
        )

    def _collect_answers(self, preamble: str, previous_round: list[MemberResponse]) -> list[MemberResponse]:
        responses = []
        for member, backend in enumerate(self._members):
            prompt = _ANSWER_PROMPT.format(preamble=preamble)
            if previous_round:
                order = self._shuffled_authors(previous_round)
                prompt += _RECONSIDER_PROMPT.format(answers=_format_answers(previous_round, order))
            answer = tail(self._ask(member, "answer", prompt), _MAX_ANSWER_LENGTH)
            responses.append(MemberResponse(backend=backend, answer=answer, choice=_field("CHOICE", answer)))
        return responses

    def _collect_ballots(self, preamble: str, responses: list[MemberResponse]) -> None:
        """Has each member that answered judge the other answers, and adds that to its response."""
        for member, response in enumerate(responses):
            others = [other for other in self._shuffled_authors(responses) if other != member]
            if response.answer and others:
                prompt = _RANK_PROMPT.format(
                    preamble=preamble,
                    own=_quoted(response.answer),
                    answers=_format_answers(responses, others),
                )
                ballot = self._ask(member, "rank", prompt)
                response.ranking = _members_named(_field("RANKING", ballot), others)
                response.agrees_with = _members_named(_field("AGREE", ballot), others)

    def _ask_chair(self, preamble: str, responses: list[MemberResponse], majority: list[int]) -> str:
        """Returns the chair's summary. If the chair fails, it returns the majority's best answer, or all."""
        best_first = sorted(
            self._shuffled_authors(responses), key=lambda member: _points(member, responses), reverse=True
        )
        if majority:
            letters = [
                ascii_uppercase[place] for place, member in enumerate(best_first) if member in majority
            ]
            instruction = _CHAIR_IF_AGREED.format(letters=", ".join(letters))
        else:
            instruction = _CHAIR_IF_DIVIDED
        answers = _format_answers(responses, best_first)
        prompt = _CHAIR_PROMPT.format(preamble=preamble, answers=answers, instruction=instruction)
        if summary := self._ask(None, "chair", prompt):
            return summary
        return next((responses[member].answer for member in best_first if member in majority), answers)

    def _shuffled_authors(self, responses: list[MemberResponse]) -> list[int]:
        authors = _authors(responses)
        return self._random.sample(authors, len(authors))


def _authors(responses: list[MemberResponse]) -> list[int]:
    """Returns the members that gave an answer."""
    return [member for member, response in enumerate(responses) if response.answer]


def _points(member: int, responses: list[MemberResponse]) -> int:
    """Scores a member's answer. Each ballot gives it the more points, the higher it ranks the answer."""
    rankings = [response.ranking for response in responses if member in response.ranking]
    return sum(len(responses) - ranking.index(member) for ranking in rankings)


def _largest_agreeing_group(responses: list[MemberResponse]) -> list[int]:
    """Returns the most members that all agree with each other. A member with no answer is in no group."""

    def agree(first: int, second: int) -> bool:
        is_mutual = second in responses[first].agrees_with and first in responses[second].agrees_with
        return is_mutual or _normalised_choice(responses[first]) == _normalised_choice(responses[second])

    authors = _authors(responses)
    for size in range(len(authors), 0, -1):
        for group in combinations(authors, size):
            if all(agree(first, second) for first, second in combinations(group, 2)):
                return list(group)
    return []


def _normalised_choice(response: MemberResponse) -> str:
    words = (response.choice or response.answer).casefold().split()
    return " ".join(words).strip(" .*`")


def _field(name: str, reply: str) -> str:
    """Returns the rest of the last line that starts with `NAME:`, which may have Markdown around it."""
    values: list[str] = re.findall(rf"(?im)^[ \t*_#-]*{name}[*_]*:[*_]*(.*)$", reply)
    return values[-1].strip() if values else ""


def _members_named(ballot_line: str, order_shown: list[int]) -> list[int]:
    """Returns the members whose answers' letters open the line. `none, though B is close` names nobody."""
    letter_list = _LIST_OF_LETTERS.match(ballot_line)
    if not letter_list:
        return []
    member_by_letter = dict(zip(ascii_uppercase, order_shown, strict=False))
    letters = dict.fromkeys(re.findall(r"\b[A-Z]\b", letter_list[0]))
    return [member_by_letter[letter] for letter in letters if letter in member_by_letter]


def _format_answers(responses: list[MemberResponse], order: list[int]) -> str:
    """Shows the answers of these members under the letters A, B, C, which hide who wrote them."""
    sections = [
        f"## Answer {letter}\n\n{_quoted(responses[member].answer)}"
        for letter, member in zip(ascii_uppercase, order, strict=False)
    ]
    return "\n\n".join(sections)


def _quoted(answer: str) -> str:
    """Marks each line as quoted, so that no line of an answer passes for a line of a ballot."""
    return "\n".join(f"| {line}" for line in answer.splitlines())
