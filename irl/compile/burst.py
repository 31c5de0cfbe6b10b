"""Many calls of compiled steps as one native call, which leaves Python free to do something else."""

import operator
from collections.abc import Callable
from typing import Self

from torch import Tensor

from irl.compile.backend import ByShape
from irl.compile.native.program import Program
from irl.core.protocols import Metrics

MOST_WAITING_NUMBERS = 2**22  # in the inputs
MOST_WAITING_CALLS = 100  # since native code takes no signals


class Burst:
    """Its calls are made in order, and at the latest when it ends.

    Until then their results are not ready, and nothing else may touch their inputs or what they change.
    """

    def __init__(self, run: Callable[[Callable[[], None]], None] = operator.call) -> None:
        """`run` is given the native call, and returns when that has."""
        self._run = run
        self._waiting: list[tuple[Program, tuple[Tensor, ...]]] = []
        self._numbers = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if not failure:
            self.catch_up()

    def call(self, step: Callable[..., Metrics], *inputs: Tensor) -> Metrics:
        program = step.built_for(inputs) if isinstance(step, ByShape) else None
        if not (isinstance(program, Program) and program.takes_in_turn(inputs)):
            self.catch_up()
            return step(*inputs)
        self._waiting.append((program, inputs))
        self._numbers += program.input_size
        if self._numbers > MOST_WAITING_NUMBERS or len(self._waiting) == MOST_WAITING_CALLS:
            self.catch_up()
        return program.results

    def catch_up(self) -> None:
        """Make the calls so far."""
        waiting, self._waiting, self._numbers = self._waiting, [], 0
        if waiting:
            self._run(Program.in_turn(waiting))
