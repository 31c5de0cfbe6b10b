"""Cloning's error on held-out episodes. A second actor measures it, so that the run's uses every demo."""

import numpy as np
import torch

from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.runtime import seeded_torch
from irl.core.seeding import stream
from irl.methods.bc import Cloning
from irl.nets.actor import Actor

HELD_OUT_SHARE, MOST_ROWS = 0.2, 4096


def validation_error(context: Context[ImitationConfig]) -> float | None:
    """In the units of cloning's loss. None where the demos are too few to split."""
    assert context.expert_data
    config, table, folds = context.config.cloning, context.expert_data.table, context.expert_data.folds
    if len(known := np.unique(folds)) < 2:
        return None
    rng, device = stream(context.config.seed, "validation"), context.backend.device
    held_out = np.isin(folds, rng.permutation(known)[: max(round(HELD_OUT_SHARE * len(known)), 1)])
    training, testing = (rng.permutation(np.flatnonzero(side)) for side in (~held_out, held_out))

    with seeded_torch(context.config.seed, "validation"):
        cloning = Cloning(Actor(context.spaces, context.actor.config, context.actor.encoding)).to(device)
    cloning.actor.normalizer.observe(context.unpack(torch.from_numpy(table[training[:MOST_ROWS]])).obs)
    step, lr = context.compile(cloning, "cloning", config.steps), torch.tensor(config.lr)
    for _ in range(config.steps):
        step(torch.from_numpy(table[training[rng.integers(len(training), size=config.batch_size)]]), lr)
    with torch.no_grad():
        return float(cloning.actor.cloning_loss(torch.from_numpy(table[testing[:MOST_ROWS]]).to(device)))
