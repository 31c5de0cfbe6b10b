"""One of the processes of a run: torchrun -m tests.support.teammate FOLDER"""

import hashlib
import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
from torch.distributed import distributed_c10d

import irl
from irl.errors import InputError
from irl.io.saving import tensors_of
from irl.rewards.novelty import Novelty
from irl.runs.monitor import Monitor
from irl.training.distributed import DistributedTrainer
from tests.support import envs
from tests.support.runs import NO_CLONING, tiny, tiny_expert

rounds, play_round = [], DistributedTrainer._round


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def watched_round(self, *arguments):
    steps, replay = play_round(self, *arguments), self.context.replay
    weights = digest(tensor.numpy(force=True) for tensor in tensors_of(self.modules).values())
    rounds.append({"weights": weights, "replay": digest([replay.gather(replay.newest(len(steps)))])})
    return steps


def explore(folder, rank):
    """A run with a novelty bonus, whose leader takes longer between two rounds than torch would wait."""
    visited, update = [], Novelty.update

    def watched_update(novelty, newest, *arguments):
        if visited:
            apart = (novelty.memory[:, None] - torch.cat(visited)).norm(dim=-1).amin(1)
            (folder / f"strangest-memory-{rank}.txt").write_text(str(float(apart.max())))
        visited.append(novelty.embed(newest.next_obs))
        return update(novelty, newest, *arguments)

    def dawdle(row):
        time.sleep(2.5 if row["step"] == 24 else 0)

    distributed_c10d.default_pg_timeout, Novelty.update = timedelta(seconds=2), watched_update
    settings = tiny_expert(steps=48, novelty={"weight": 1, "memory": 8})
    irl.train_expert("StayAlive-v0", out=folder / "novelty", callback=dawdle, **settings)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), os.environ["RANK"]
    DistributedTrainer._round, Monitor._plot = watched_round, lambda self, last_row: None
    demos = irl.record(envs.balance, "StayAlive-v0", episodes=4)
    for agent in ("sac", "ppo"):
        settings = tiny(agent=agent, **{agent: {"lr_schedule": "constant"}})
        irl.train(demos, out=folder / f"{agent}-whole", **settings)
        irl.resume(irl.train(demos, out=folder / f"{agent}-broken", **settings | {"steps": 48}), steps=96)
    explore(folder, rank)
    try:
        irl.train(demos, out=folder / "recurrent", **tiny(agent="ppo", policy={"memory": 4}, **NO_CLONING))
    except InputError as error:
        (folder / f"refusal-{rank}.txt").write_text(str(error))
    (folder / f"rounds-{rank}.json").write_text(json.dumps(rounds))
