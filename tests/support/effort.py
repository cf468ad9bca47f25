"""How much a run does. `pytest` takes short cuts where `pytest --exhaustive` and the benchmarks take none."""

import random

# tests/conftest.py sets this before any test is collected.
is_exhaustive = True


def rounds(usual, exhaustive):
    return exhaustive if is_exhaustive else usual


def spread(items, count, seed):
    """All the items, or in a usual run `count` of them: one from each stretch, and the same ones each time."""
    items = list(items)
    if is_exhaustive or len(items) <= count:
        return items
    rng = random.Random(seed)
    return [rng.choice(items[len(items) * n // count : len(items) * (n + 1) // count]) for n in range(count)]
