"""The usual ways in which a log goes wrong, each with the change that undoes it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, pairwise, permutations
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from irl.demos.check.columns import LAGS, Columns, Steps, column_names

DEGREES = 180 / np.pi
FACTORS = 2, 3, 4, 5, 7, 10, 14, 20, 30, 40, DEGREES, 100, 1000
COLUMN_FACTORS = 2, 3, 5, 10, DEGREES, 100
RATES = 2, 3, 4, 5, 7, 10
MOST_COLUMNS = 64  # that are tried one by one
MOST_PAIRED = 12  # beyond this, only neighbours are swapped

Change = Callable[[np.ndarray], np.ndarray]


class Mend(NamedTuple):
    cause: str
    fit: str  # ends the sentence "The steps fit ..."
    apply: Callable[[Steps], Steps]
    of_degree: bool = False
    shrinks: float | np.ndarray = 1.0  # what it divides each column's moves by


def action_mends(columns: Columns, steps: Steps) -> Iterator[Mend]:
    """Of what an action means and how long it lasts. The likelier come first."""
    yield from _shifts()
    yield from _other_choices(columns)
    yield from _other_meanings(columns, steps.actions)
    yield from _other_units(columns)
    if not columns.is_finite:
        yield from (other_rate(rate) for rate in _both_ways(RATES))


def other_rate(factor: float) -> Mend:
    return Mend(
        "The demos look to be recorded at another rate, or thinned out",
        f"if each lasts {factor:.2g} times as long as a step of the env",
        lambda steps: steps._replace(after=steps.before + steps.moves / factor),
        of_degree=True,
        shrinks=factor,
    )


def other_unit(factor: float, column: int | None = None, name: str = "") -> Mend:
    how = f"multiplied by {factor:.3g}" if factor > 1 else f"divided by {1 / factor:.3g}"
    change = _in(slice(None) if column is None else column, lambda values: factor * values)
    which = "the actions are" if column is None else f"action {name} is"
    cause = "The actions look to be in another unit"
    return Mend(cause, f"once {which} {how}, so do that", _of_actions(change), of_degree=True)


def _shifts() -> Iterator[Mend]:
    def shift(place: int) -> Callable[[Steps], Steps]:
        return lambda steps: steps._replace(actions=steps.nearby[:, place])

    for place, lag in enumerate(LAGS):
        if abs(lag) == 1:
            size, source = "one step", f"the {'next' if lag > 0 else 'previous'} row's action"
        elif lag:
            size, source = f"{abs(lag)} steps", f"the action {abs(lag)} rows {'on' if lag > 0 else 'back'}"
        else:
            continue
        cure = "Each row must hold the action that was taken from its observation"
        yield Mend(f"The actions look shifted by {size}", f"with {source}. {cure}", shift(place))


def _other_choices(columns: Columns) -> Iterator[Mend]:
    def instead(logged: int, meant: int) -> Change:
        def change(actions: np.ndarray) -> np.ndarray:
            changed = actions.copy()
            changed[:, meant], changed[:, logged] = actions[:, meant] + actions[:, logged], 0
            return changed

        return change

    choices = [block.options for block in columns.spaces.coding.blocks for _ in range(block.count)]
    starts = np.cumsum([0, *np.maximum(choices, 1)])
    for entry, (start, options) in enumerate(zip(starts, choices[:MOST_COLUMNS], strict=False)):
        whose = f" of action {entry}" if len(choices) > 1 else ""
        cause = f"The choices{whose} look to be numbered in another way"
        names = {start + option: str(option) for option in range(min(options, 2 * MOST_PAIRED))}
        yield from _other_orders(cause, "choices", names)
        for logged, meant in permutations(names, 2):
            fit = f"once choice {names[logged]} is taken as choice {names[meant]}"
            yield Mend(cause, fit, _of_actions(instead(logged, meant)))


def _other_meanings(columns: Columns, actions: np.ndarray) -> Iterator[Mend]:
    numbers, coding = _numbers(columns), columns.spaces.coding
    centre = np.where(coding.unbounded, 0, coding.centre)
    cause = "An action looks to have the opposite sign or meaning"
    if len(numbers) > 1:
        change = _in([*numbers], lambda values: 2 * centre[[*numbers]] - values)
        yield Mend(cause, "once every action is inverted", _of_actions(change))
    for column, name in numbers.items():
        # A gripper's command may run from 0 to 1, or have the wrong sign for bounds that lie on one side.
        for pivot in dict.fromkeys(
            [2 * centre[column], actions[:, column].min() + actions[:, column].max(), 0]
        ):
            change = _in(column, partial(np.subtract, pivot))
            yield Mend(cause, f"once action {name} is inverted", _of_actions(change))

    yield from _other_orders("The actions look to be in another order", "actions", numbers)


def _other_orders(cause: str, things: str, names: dict[int, str]) -> Iterator[Mend]:
    for first, second in _pairs([*names]):
        fit = f"once {things} {names[first]} and {names[second]} are swapped"
        yield Mend(cause, fit, _of_actions(_in([first, second], np.fliplr)))
    if len(names) > 2:
        yield Mend(cause, "once their order is reversed", _of_actions(_in([*names], np.fliplr)))
        for by, fit in [(1, "once the last comes first"), (-1, "once the first comes last")]:
            yield Mend(cause, fit, _of_actions(_in([*names], partial(np.roll, shift=by, axis=1))))


def _other_units(columns: Columns) -> Iterator[Mend]:
    numbers, coding = _numbers(columns), columns.spaces.coding
    if columns.spaces.continuous:
        centre, reach = coding.centre, coding.scale
        if not coding.any_unbounded and (centre.any() or (reach != 1).any()):
            ways: dict[str, Change] = {
                "from [-1, 1] to the env's bounds": lambda actions: centre + reach * actions
            }
        else:
            ways = {}
        if not coding.any_unbounded:
            ways["from [0, 1] to the env's bounds"] = lambda actions: centre + reach * (2 * actions - 1)
        for way, change in ways.items():
            fit = f"once the actions are mapped {way}, so do that"
            yield Mend("The actions look to be in another unit", fit, _of_actions(change), of_degree=True)
        yield from (other_unit(factor) for factor in _both_ways(FACTORS))
    if coding.dimensions > 1:
        for column, name in numbers.items():
            yield from (other_unit(factor, column, name) for factor in _both_ways(COLUMN_FACTORS))


def observation_mends(columns: Columns) -> Iterator[Mend]:
    def of_observations(change: Change) -> Callable[[Steps], Steps]:
        return lambda steps: steps._replace(before=change(steps.before), after=change(steps.after))

    names = columns.names[:MOST_COLUMNS]
    for first, second in _pairs([*range(len(names))]):
        fit = f"once columns {names[first]} and {names[second]} are swapped"
        swap = of_observations(_in([first, second], np.fliplr))
        yield Mend("The observations look to be in another order", fit, swap)
    for column, name in enumerate(names):
        negation = of_observations(_in(column, np.negative))
        yield Mend(
            "An observation looks to have the opposite sign", f"once column {name} is negated", negation
        )


def _numbers(columns: Columns) -> dict[int, str]:
    """The names of an action's continuous columns, by their places."""
    boxes = [part for part in columns.spaces.coding.parts if isinstance(part.space, Box)]
    named = [pair for part in boxes for pair in enumerate(column_names(part), part.columns.start)]
    return dict(named[:MOST_COLUMNS])


def _pairs(places: list[int]) -> Iterator[tuple[int, int]]:
    return combinations(places, 2) if len(places) <= MOST_PAIRED else pairwise(places)


def _both_ways(factors: tuple[float, ...]) -> list[float]:
    return [*factors, *(1 / factor for factor in factors)]


def _in(columns: int | slice | list[int], change: Change) -> Change:
    def changed(values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[:, columns] = change(values[:, columns])
        return values

    return changed


def _of_actions(change: Change) -> Callable[[Steps], Steps]:
    return lambda steps: steps._replace(actions=change(steps.actions))
