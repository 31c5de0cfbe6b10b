"""DAgger (Ross et al., 2011): an expert labels the policy's own states, and the policy clones them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from irl.cloning.prior import CloningStep
from irl.config.schema import Config, ImitationConfig
from irl.context import Context
from irl.core.actions import as_action
from irl.core.optim import scheduled
from irl.core.protocols import Metrics, Policy
from irl.interfaces import Agent, Collection, Learner, Method, Signal, sampling_actor


class DAgger(Method, Agent):
    """It has no reward, and so is its own agent."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal(learners=[Labelling(context)])

    def collection(self, config: Config) -> Collection:
        assert isinstance(config, ImitationConfig)
        return Collection(config.dagger.round_steps, burst_steps=None, warmup=0, replay_size=config.steps)

    def learners(self, context: Context[ImitationConfig], signal: Signal) -> Sequence[Learner]:
        return [AggregatedCloning(context)]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        return sampling_actor(context, calm_share=1)


class Labelling(Learner):
    """The expert's actions take the place of the policy's in the replay, so a checkpoint holds them."""

    name = "labels"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context = context
        # A first question finds a faulty expert before the run begins.
        _, state = self.ask(context.unpack(context.demos.latest(1)).obs[0].numpy(), None)
        self.remembers = state is not None

    def ask(self, obs: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        spaces, expert = self.context.spaces, self.context.expert
        assert expert
        action, state = expert.predict(spaces.decode_obs(obs[-spaces.obs_size :]), state, state is None, True)
        return spaces.encode_action(as_action(action, spaces.action)), state

    def update(self, steps: range) -> Metrics:
        replay, first, state = self.context.replay, steps.start, None
        # An expert's state is not saved, so it sees the episode again from its start.
        while self.remembers and first and not replay.ends_episode(np.array(first - 1)):
            first -= 1
        rows = replay[positions := np.arange(first, steps.stop)]
        batch = self.context.unpack(torch.from_numpy(rows))
        taken = batch.action.clone()
        for obs, label, ended in zip(
            batch.obs.numpy(), batch.action.numpy(), replay.ends_episode(positions), strict=True
        ):
            label[:], state = self.ask(obs, state)
            state = None if ended else state
        replay[positions] = rows
        return {"disagreement": (batch.action - taken)[-len(steps) :].square().mean()}


class AggregatedCloning(Learner):
    """Even samples of the demos and the labelled states together."""

    name = "dagger"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context, self.per_step = context, context.config.dagger.updates_per_step
        cloning = CloningStep(context.actor)
        self.modules = {self.name: cloning}
        self.step = context.compile(cloning, self.name, self.per_step * context.budget)

    def update(self, steps: range) -> Metrics:
        context, config = self.context, self.context.config.cloning
        # One demo can be so narrow that its statistics would clip all else that the policy meets.
        context.actor.normalizer.observe(context.latest(len(steps)).obs)
        metrics, due = {}, len(context.updates_due(steps, self.per_step))
        labelled_share = steps.stop / (steps.stop + len(context.cloned))
        for number in range(due):
            # Each round ends in a settled fit, since that is the policy that plays the next.
            lr = torch.tensor(scheduled(config.lr, "linear", number, due))
            count = max(context.rng.binomial(config.batch_size, labelled_share), 1)
            labelled = context.sample_replay(count)  # on the GPU, where the env's tensors are
            rows = torch.cat([labelled, context.sample_cloned(config.batch_size - count).to(labelled)])
            metrics = self.step(rows, lr)
        return metrics
