"""The processes that `torchrun` starts for one run. The first leads, and the others do as it says."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from irl.errors import InputError, TrainingError

# The others wait through the leader's evaluations, for which gloo's own 30 minutes may be too few. A process
# that dies is noticed at once, by its closed connection.
PATIENCE = timedelta(days=20)


class Order(IntEnum):
    ROUND, STATE, FINISH, FAIL = range(4)


class Team:
    """It talks over gloo on any device, since the weights are small and are sent once a round."""

    def __init__(self) -> None:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        self.group = dist.new_group(backend="gloo", timeout=PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.in_round = False  # in which the others take no orders

    def own_device(self, name: str) -> str:
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name

    def order(self, order: Order = Order.FAIL) -> Order:
        """The leader gives it, and the others wait for it."""
        with _talking():
            dist.broadcast(message := torch.tensor(int(order)), 0, self.group)
        return Order(int(message))

    @torch.no_grad()
    def agree(self, tensors: list[Tensor], average: bool) -> None:
        """Make these equal in all processes: to their mean, or else to the leader's."""
        flat = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
        with _talking():
            if average:
                dist.all_reduce(flat.div_(self.size), group=self.group)
            else:
                dist.broadcast(flat, 0, self.group)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def gather(self, value: Any) -> list[Any]:
        """Each process's value, for the leader."""
        values = [None] * self.size
        with _talking():
            dist.gather_object(value, None if self.rank else values, 0, self.group)
        return values

    def all_give(self, value: Any) -> bool:
        values = [None] * self.size
        with _talking():
            dist.all_gather_object(values, value, self.group)
        return all(other == value for other in values)


@contextmanager
def team_for(folder: str | os.PathLike[str]) -> Iterator[Team | None]:
    """None for a lone process, and for those that were given different folders, each of which has its run."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
        yield None
        return
    team, ending = Team(), Order.FAIL
    together = team.all_give(os.path.normpath(folder))
    try:
        yield team if together else None
        ending = Order.FINISH
    finally:
        if together and team.rank == 0 and not team.in_round:
            try:
                team.order(ending)
            except TrainingError:  # they are gone, and the first error says more
                if ending is Order.FINISH:
                    raise
        dist.destroy_process_group(team.group)


def follows(team: Team | None) -> bool:
    """Whether this process leaves the run's folder to another."""
    return bool(team and team.rank)


def require_size(team: Team | None, processes: int) -> None:
    if processes != (found := team.size if team else 1):
        raise InputError(
            f"The run holds the envs and replays of {processes} processes, and is resumed in {found}. "
            "Start as many as before, with torchrun if they were several."
        )


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError("Another process of this run has stopped, or cannot be reached.") from error
