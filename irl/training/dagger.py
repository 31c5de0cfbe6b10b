"""DAgger (Ross et al., 2011): an expert labels the learner's own states, and the learner clones them all."""

from typing import Any

import numpy as np
import torch

from irl.agents.cloning import Cloning
from irl.config.schema import ImitationConfig
from irl.core.batch import Batch
from irl.core.optim import scheduled
from irl.core.protocols import Controller, Metrics
from irl.core.spaces import as_action
from irl.training.steps import CloningStep
from irl.training.supplies import Supplies, Update


def labelling(expert: Controller, supplies: Supplies) -> Update:
    """The expert's actions take the place of the learner's in replay, so a checkpoint holds them."""
    replay, spaces = supplies.replay, supplies.spaces
    assert supplies.demos

    def ask(obs: np.ndarray, state: Any) -> tuple[Any, Any]:
        return expert.predict(spaces.decode_obs(obs[-spaces.obs_size :]), state, state is None, True)

    # A first question finds a faulty expert before the run begins.
    action, state = ask(Batch.unpack(supplies.demos.latest(1), spaces).obs[0].numpy(), None)
    as_action(action, spaces.action)
    remembers = state is not None

    def update(covered: range) -> Metrics:
        first = covered.start
        # An expert's state is not saved, so it sees the episode again from its start.
        while remembers and first and not replay.ends_episode(np.array(first - 1)):
            first -= 1
        positions, state = np.arange(first, covered.stop), None
        rows = replay[positions]
        batch = Batch.unpack(torch.from_numpy(rows), spaces)
        played = batch.action.clone()
        for obs, label, ended in zip(
            batch.obs.numpy(), batch.action.numpy(), replay.ends_episode(positions), strict=True
        ):
            action, state = ask(obs, state)
            label[:], state = spaces.encode_action(as_action(action, spaces.action)), None if ended else state
        replay[positions] = rows
        return {"disagreement": (batch.action - played)[-len(covered) :].square().mean()}

    return update


def aggregated_cloning(learner: Cloning, config: ImitationConfig, supplies: Supplies) -> Update:
    """Even samples of the demos and the labelled states together."""
    per_step, size = config.dagger.updates_per_step, config.cloning.batch_size
    step = supplies.backend.prepare(CloningStep(learner), "dagger", per_step * supplies.budget)
    shown = len(supplies.demos or ())

    def update(covered: range) -> Metrics:
        # One demo can be so narrow that its statistics would clip all else that the learner meets.
        learner.actor.normalizer.observe(supplies.latest(len(covered)).obs)
        metrics, due = {}, supplies.updates_due(covered, per_step)
        for number in range(len(due)):
            # Each round ends in a settled fit, since that is the policy that plays the next.
            lr = torch.tensor(scheduled(config.cloning.lr, "linear", number, len(due)))
            own = max(supplies.rng.binomial(size, covered.stop / (covered.stop + shown)), 1)
            metrics = step(torch.cat([supplies.own_rows(own), supplies.demo_rows(size - own)]), lr)
        return metrics

    return update
