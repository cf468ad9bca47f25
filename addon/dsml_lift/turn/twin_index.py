"""Finds the lifted calls that repeat a native one. Indexes keep it from comparing each with each."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from dsml_lift.common import in_steps
from dsml_lift.common.jsontext import Json

# A call's name, and each of its arguments with that name. One call contains another if its facts do.
_Facts = frozenset[Hashable]


class Candidate(NamedTuple):
    name: str
    # None if `text` is not JSON.
    arguments: Json | None
    text: str
    is_unsent: bool = False


class Twin(NamedTuple):
    native: int
    # The native call has all that the lifted one has.
    has_all: bool


def pair(natives: list[Candidate], lifted: list[Candidate]) -> dict[int, Twin]:
    """By position, each lifted call's twin: the first free native that it contains, or that contains it."""
    facts = list(map(_facts, lifted))
    free = _FreeNatives(natives, Counter(fact for each in facts for fact in each))
    twins = {}
    # Equal calls pair first, so that a fuller one does not take another's twin.
    for find in (free.equal, free.overlapping):
        for number, call in enumerate(lifted):
            if number in twins:
                continue
            if found := min(find(call, facts[number]), default=None):
                twins[number] = found
                free.taken.add(found.native)
    return twins


class _FreeNatives:
    """The native calls that have no twin yet."""

    def __init__(self, natives: list[Candidate], frequency: Counter[Hashable]) -> None:
        self.taken: set[int] = set()
        self._facts = list(map(_facts, natives))
        self._equal: dict[Hashable, deque[int]] = defaultdict(deque)
        self._by_each_fact: dict[Hashable, deque[int]] = defaultdict(deque)
        self._by_rarest_fact: dict[Hashable, deque[int]] = defaultdict(deque)
        self._broken: dict[Hashable, deque[int]] = defaultdict(deque)
        self._broken_lengths: set[int] = set()
        for number, (native, facts) in enumerate(zip(natives, self._facts, strict=True)):
            if native.arguments is not None:
                self._equal[facts].append(number)
                for fact in facts:
                    self._by_each_fact[fact].append(number)
                # An empty call that is already sent can't be filled in, and is of no use: the lifted one goes too.
                if native.arguments or native.is_unsent:
                    self._by_rarest_fact[min(facts, key=frequency.__getitem__)].append(number)
            elif native.is_unsent:
                text = _squashed(native)
                self._broken[native.name, text].append(number)
                self._broken_lengths.add(len(text))

    def equal(self, call: Candidate, facts: _Facts) -> Iterator[Twin]:
        return self._first(self._equal[facts], True)

    def overlapping(self, call: Candidate, facts: _Facts) -> Iterator[Twin]:
        holders = min((self._by_each_fact[fact] for fact in facts), key=len)
        yield from self._first(holders, True, facts.issubset)
        for fact in facts:
            yield from self._first(self._by_rarest_fact[fact], False, facts.issuperset)
        text = _squashed(call)
        for length in self._broken_lengths:
            yield from self._first(self._broken.get((call.name, text[:length]), deque()), False)

    def _first(self, numbers: deque[int], has_all: bool, fits: Callable[[_Facts], bool] = bool) -> Iterator[Twin]:
        while numbers and numbers[0] in self.taken:
            numbers.popleft()
        for number in numbers:
            if number not in self.taken and fits(self._facts[number]):
                yield Twin(number, has_all)
                return


def _facts(call: Candidate) -> _Facts:
    arguments = call.arguments or {}
    return frozenset([call.name, *((call.name, key, _comparable(value)) for key, value in arguments.items())])


def _comparable(value: object) -> Hashable:
    return (json.dumps(value, sort_keys=True),) if isinstance(value, dict | list) else value


def _squashed(call: Candidate) -> str:
    return in_steps.without_spaces(call.text)
