import json
import random

import pytest

from dsml_lift.turn import twin_index
from dsml_lift.turn.twin_index import Candidate, Twin, pair


def call(arguments, name="a", is_unsent=True):
    return Candidate(name, arguments, json.dumps(arguments), is_unsent)


def each_with_each(natives, lifted):
    """The rule, written plainly."""
    twins, free = {}, dict(enumerate(natives))
    for exact in (True, False):
        for number, one in enumerate(lifted):
            for position, native in free.items() if number not in twins else ():
                if native.arguments is None:
                    has_all, is_part = False, one.text.startswith(native.text)
                else:
                    has_all = one.arguments.items() <= native.arguments.items()
                    is_part = native.arguments.items() <= one.arguments.items()
                fits = has_all and is_part if exact else has_all or (is_part and (native.is_unsent or native.arguments))
                if fits and native.name == one.name:
                    twins[number] = Twin(position, has_all)
                    del free[position]
                    break
    return twins


def test_the_indexes_give_what_comparing_each_with_each_would():
    rng = random.Random(1)

    def any_call():
        keys = rng.sample("xyz", rng.randint(0, 3))
        return call({key: rng.choice([1, "1", [1], {"k": 1}]) for key in keys}, rng.choice("ab"), rng.random() < 0.5)

    def broken(one):
        return one._replace(arguments=None, text=one.text[: rng.randrange(1, len(one.text))])

    for _ in range(2000):
        natives = [broken(any_call()) if rng.random() < 0.2 else any_call() for _ in range(rng.randint(0, 6))]
        lifted = [any_call() for _ in range(rng.randint(0, 6))]
        assert pair(natives, lifted) == each_with_each(natives, lifted)


@pytest.mark.parametrize(
    ("native", "twins"),
    [
        (lambda n: {"cwd": "/", "n": n}, 500),
        (lambda n: {"cwd": "/", "n": -n - 1}, 0),
        (lambda n: {"cwd": "/", "n": n, f"key{n}": 1}, 500),
        (lambda n: {}, 500),
    ],
)
def test_the_number_of_comparisons_is_linear(monkeypatch, native, twins):
    compared = []

    class Facts(frozenset):
        def issubset(self, other):
            return compared.append(other) or super().issubset(other)

        def issuperset(self, other):
            return compared.append(other) or super().issuperset(other)

    facts = twin_index._facts
    monkeypatch.setattr(twin_index, "_facts", lambda each: Facts(facts(each)))
    natives = [call(native(n)) for n in reversed(range(500))]
    assert len(pair(natives, [call({"cwd": "/", "n": n}) for n in range(500)])) == twins
    assert len(compared) <= 1000
