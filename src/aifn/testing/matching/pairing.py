"""Pairing the items that a case expects with those of a list, in order or in any order."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from aifn.common.wording import JsonPath

Fits = Callable[[int, int], bool]
"""Says whether the expected item at one index matches the actual item at another."""

_FURTHEST_LOOK = 12


def misfits_in_order(wanted: int, got: int, fits: Fits) -> Iterator[tuple[int | None, int]]:
    """Yield the indexes of the pairs that differ, realigning after an insertion or a deletion.

    An item that was not expected is paired with `None`, and one that is missing with -1.
    """

    def are_aligned(left: int, right: int) -> bool:
        if left < wanted and right < got:
            return fits(left, right)
        return (left, right) == (wanted, got)

    left = right = 0
    while left < wanted or right < got:
        if are_aligned(left, right):
            left, right = left + 1, right + 1
            continue
        lost, new = min(1, wanted - left), min(1, got - right)
        for skips in _skips(wanted - left, got - right):
            if are_aligned(left + skips[0], right + skips[1]):
                lost, new = skips
                break
        for step in range(max(lost, new)):
            yield left + step if step < lost else None, right + step if step < new else -1
        left, right = left + lost, right + new


def _skips(wanted: int, got: int) -> list[tuple[int, int]]:
    """List how many items might be passed over on each side, the fewest changes first."""
    near = [(a, b) for a in range(_FURTHEST_LOOK) for b in range(_FURTHEST_LOOK) if a or b]
    block = [(max(wanted - got, 0), max(got - wanted, 0))] if wanted != got else []
    return sorted(near + block, key=lambda s: max(s) + abs((wanted - s[0]) - (got - s[1])))


def in_any_order(
    candidates: list[Sequence[int]], got: int, fits: Fits
) -> tuple[list[int], list[int]]:
    """Give as many expected items as possible an item of their own, from among their candidates.

    Return the indexes of the expected items that are left over, and those of the actual ones.
    """
    owners: dict[int, int] = {}
    places: dict[int, int] = {}
    reached: dict[int, int] = {}
    """For each taken item that a search has met, the expected one that could have it instead."""

    def free_place(start: int) -> tuple[int, int] | None:
        queue = deque([start])
        while queue:
            wanted = queue.popleft()
            for at in candidates[wanted]:
                if at not in owners and fits(wanted, at):
                    return wanted, at
            for taken in (at for at in candidates[wanted] if at in owners and at not in reached):
                if fits(wanted, taken):
                    reached[taken] = wanted
                    queue.append(owners[taken])
        return None

    for start in range(len(candidates)):
        move = free_place(start)
        if move is None:  # What this search met stays out of reach of the later ones.
            continue
        while move:
            wanted, at = move
            move = (reached[places[wanted]], places[wanted]) if wanted in places else None
            owners[at], places[wanted] = wanted, at
        reached.clear()
    unplaced = [wanted for wanted in range(len(candidates)) if wanted not in places]
    return unplaced, [at for at in range(got) if at not in owners]


class Index:
    """Finds the few items of a long list that could match, by the scalars that they hold."""

    def __init__(self, items: list[Any], is_exact: Callable[[JsonPath, Any], bool]) -> None:
        self._is_exact = is_exact
        self._all = range(len(items))
        self._holders: dict[tuple[JsonPath, Any], list[int]] = defaultdict(list)
        for at, item in enumerate(items):
            for scalar in _scalars(item, ()):
                self._holders[scalar].append(at)

    def candidates(self, expected: Any) -> Sequence[int]:
        """Return the indexes of the items that share this one's rarest scalar."""
        exact = (scalar for scalar in _scalars(expected, ()) if self._is_exact(*scalar))
        return min((self._holders[scalar] for scalar in exact), key=len, default=self._all)


def _scalars(value: Any, keys: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _scalars(item, (*keys, key))
    elif isinstance(value, str | None) or (isinstance(value, int | float) and abs(value) < 2**53):
        yield keys, value  # A larger float may not hash as the integer with its digits does.
