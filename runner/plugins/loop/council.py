"""The council: members answer alone, judge each other's answers unnamed, and a chair merges them.

A ranking shows which answer is liked best, not whether they agree. So the score is the largest share of the
seats whose answers agree pair by pair: both name the same choice, or each says so of the other.
"""

import random
import re
from collections.abc import Callable, Sequence
from itertools import combinations
from string import ascii_uppercase
from typing import Literal

from runner.results import Record
from runner.text import tail

Role = Literal["answer", "rank", "chair"]
# Runs a fresh process in a seat, or with None in the chair. Returns its own words, or nothing if it failed.
Ask = Callable[[int | None, Role, str], str]
_ROUNDS = 2
_ANSWER_CHARACTERS = 8000

_ANSWER = """{brief}

# Council: your answer

You are one member of a council that settles this step. Work on your own. You may read the workspace, but \
your edits are thrown away. Give your recommendation and its reasons, and do not say who you are. End with a \
line that starts with `CHOICE:` and names your choice in a few words.
"""
_RECONSIDER = """
The council did not agree at first. Weigh its answers, then keep or change your view.

{answers}
"""
_RANK = """{brief}

# Council: your ballot

Your own answer was:

{own}

The other members answered:

{answers}

End with two lines. The first starts with `RANKING:` and lists their letters, the best answer first. The \
second starts with `AGREE:` and lists those that reach the same conclusion as yours, or says none.
"""
_CHAIR = """{brief}

# Council: the chair's summary

These are the members' answers, the best ranked first. Your edits are thrown away.

{answers}

{charge}
"""
_MERGE = "The answers {labels} agree. Merge them into one decision, with its reasons and any dissent."
_SPLIT = "Too few agree, so nothing is decided. Say where they differ, and what evidence would settle it."


class Member(Record):
    backend: str
    answer: str = ""
    choice: str = ""
    # By seat, counted from 0.
    ranking: list[int] = []
    agrees_with: list[int] = []


class Decision(Record):
    query: str
    final_answer: str
    consensus_score: float
    threshold: float
    reached: bool
    chairman: str
    rounds: list[list[Member]]


class Council:
    def __init__(self, ask: Ask, members: Sequence[str], chair: str, threshold: float, seed: str) -> None:
        self._ask, self._backends, self._chair, self._threshold = ask, members, chair, threshold
        # Seeded, so that a replay sends the same prompts.
        self._random = random.Random(seed)

    def decide(self, query: str, brief: str) -> Decision:
        """`brief` opens each prompt."""
        rounds: list[list[Member]] = []
        while len(rounds) < _ROUNDS:
            members = self._answer(brief, rounds[-1] if rounds else [])
            self._vote(brief, members)
            rounds.append(members)
            camp = largest_camp(members)
            # Two of three is 0.67 to anyone who writes a threshold.
            score = round(len(camp) / len(members), 2)
            if score >= round(self._threshold, 2) or not camp:
                break
        reached = bool(camp) and score >= round(self._threshold, 2)
        return Decision(
            query=query,
            final_answer=self._merge(brief, members, camp if reached else []) if camp else "",
            consensus_score=score,
            threshold=self._threshold,
            reached=reached,
            chairman=self._chair,
            rounds=rounds,
        )

    def _answer(self, brief: str, before: list[Member]) -> list[Member]:
        members = []
        for seat, backend in enumerate(self._backends):
            prompt = _ANSWER.format(brief=brief)
            if before:
                prompt += _RECONSIDER.format(answers=_listed(before, self._shuffled(before)))
            answer = tail(self._ask(seat, "answer", prompt), _ANSWER_CHARACTERS)
            members.append(Member(backend=backend, answer=answer, choice=_field("CHOICE", answer)))
        return members

    def _vote(self, brief: str, members: list[Member]) -> None:
        for seat, member in enumerate(members):
            others = [other for other in self._shuffled(members) if other != seat]
            if member.answer and others:
                prompt = _RANK.format(
                    brief=brief, own=_quoted(member.answer), answers=_listed(members, others)
                )
                ballot = self._ask(seat, "rank", prompt)
                member.ranking = _seats(_field("RANKING", ballot), others)
                member.agrees_with = _seats(_field("AGREE", ballot), others)

    def _merge(self, brief: str, members: list[Member], camp: list[int]) -> str:
        def points(seat: int) -> int:
            return sum(len(members) - each.ranking.index(seat) for each in members if seat in each.ranking)

        order = sorted(self._shuffled(members), key=points, reverse=True)
        labels = ", ".join(ascii_uppercase[place] for place, seat in enumerate(order) if seat in camp)
        charge = _MERGE.format(labels=labels) if camp else _SPLIT
        listed = _listed(members, order)
        merged = self._ask(None, "chair", _CHAIR.format(brief=brief, answers=listed, charge=charge))
        return merged or next((members[seat].answer for seat in order if seat in camp), listed)

    def _shuffled(self, members: list[Member]) -> list[int]:
        seats = [seat for seat, member in enumerate(members) if member.answer]
        return self._random.sample(seats, len(seats))


def largest_camp(members: Sequence[Member]) -> list[int]:
    """The most seats that all agree with each other. A member with no answer is in none."""

    def agree(one: int, other: int) -> bool:
        gist = [_gist(members[seat]) for seat in (one, other)]
        is_mutual = other in members[one].agrees_with and one in members[other].agrees_with
        return is_mutual or gist[0] == gist[1]

    seats = [seat for seat, member in enumerate(members) if member.answer]
    camps = (camp for size in range(len(seats), 0, -1) for camp in combinations(seats, size))
    return list(next((camp for camp in camps if all(agree(*pair) for pair in combinations(camp, 2))), ()))


def _gist(member: Member) -> str:
    return " ".join((member.choice or member.answer).casefold().split()).strip(" .*`")


def _field(name: str, text: str) -> str:
    found = re.findall(rf"(?im)^[ \t*_#-]*{name}[*_]*:[*_]*(.*)$", text)
    return str(found[-1]).strip() if found else ""


def _seats(letters: str, shown: list[int]) -> list[int]:
    """Only the list that opens the line counts: `none, though B is close` names no one."""
    listed = re.match(r"(?:[\s,>&*`\[\]]|and\b|[Aa]nswers?\b|\d+[.)]|[A-Z]\b)*", letters)
    places = (
        ascii_uppercase.index(letter) for letter in re.findall(r"\b[A-Z]\b", listed[0] if listed else "")
    )
    return [shown[place] for place in dict.fromkeys(places) if place < len(shown)]


def _listed(members: list[Member], seats: list[int]) -> str:
    labelled = zip(ascii_uppercase, seats, strict=False)
    return "\n\n".join(f"## Answer {label}\n\n{_quoted(members[seat].answer)}" for label, seat in labelled)


def _quoted(text: str) -> str:
    """So that no line of an answer passes for a line of a ballot."""
    return "\n".join(f"| {line}" for line in text.splitlines())
