"""Maximum causal entropy IRL (Ziebart, 2010), computed exactly on a finite MDP."""

from functools import partial

import torch
from torch import Tensor, nn

from irl.cloning.prior import pretrain
from irl.config.methods import MaxEntConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, scheduled
from irl.core.protocols import Metrics
from irl.core.table import Table
from irl.envs.finite import FiniteMDP
from irl.interfaces import Learner, Method, Signal
from irl.replay.buffer import Replay
from irl.rewards.network import RewardNet

# Policy iteration is Newton's method here, so it needs only a few.
MOST_ITERATIONS, TOLERANCE = 100, 1e-9


def soft_log_policy(reward: Tensor, continuing: Tensor, gamma: float, start: Tensor | None = None) -> Tensor:
    """log pi(a|s) = Q - V of the soft-optimal policy at temperature 1, for rewards [S, A].

    The value of an optimal policy does not change with the policy, so differentiating the last
    evaluation alone gives the exact gradient.
    """

    def improved(log_policy: Tensor) -> Tensor:
        policy = log_policy.exp()
        flow = torch.eye(len(reward)).to(reward) - gamma * torch.einsum("sa,sat->st", policy, continuing)
        value = torch.linalg.solve(flow, (policy * (reward - log_policy)).sum(-1))
        return (reward + gamma * continuing @ value).log_softmax(-1)

    with torch.no_grad():
        log_policy = (reward if start is None else start).log_softmax(-1)
        for _ in range(MOST_ITERATIONS):
            before, log_policy = log_policy, improved(log_policy)
            if (log_policy - before).abs().max() < TOLERANCE:
                break
    return improved(log_policy)


class ExactMaxEnt(Method):
    """The reward first. The actor then clones that reward's soft-optimal policy, in every state."""

    warm_starts = False

    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = LikelihoodLearner(context)
        likelihood = learner.likelihood
        return Signal(learners=[learner, Distilling(context, likelihood)], saved=likelihood.net)


class LikelihoodLearner(Learner):
    """Each update solves the MDP, which reads values and so cannot be compiled."""

    name = "maxent"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        assert context.env.mdp and context.expert_data
        self.config = config = context.config
        net = RewardNet(
            context.spaces, config.discriminator, config.gamma, context.actor.encoding, context.plugins
        )
        expert = context.unpack(context.expert_data.rows)
        self.likelihood = Likelihood(net, context.env.mdp, expert, config.maxent)
        self.modules = {self.name: self.likelihood}

    def warm_start(self) -> Metrics:
        lr, iterations = self.config.discriminator.lr, self.config.maxent.iterations
        for number in range(iterations):
            metrics = self.likelihood.update(torch.tensor(scheduled(lr, "linear", number, iterations)))
        return metrics


class Distilling(Learner):
    name = "cloning"

    def __init__(self, context: Context[ImitationConfig], likelihood: "Likelihood") -> None:
        self.context, self.likelihood, self.modules = context, likelihood, {}

    def warm_start(self) -> Metrics:
        context = self.context
        if context.config.start.actor and not context.config.start.cloning:
            return {}
        states = Replay.holding(Table.holding(self.likelihood.teaching().pack().numpy()))
        sample = partial(states.sample, rng=context.rng)
        return pretrain(context, context.actor, sample, context.config.cloning)


class Likelihood(nn.Module):
    """Makes the demos' actions likely under the soft-optimal policy of the reward.

    The gradient is E_policy[r] - E_demos[r], with the policy starting where the demos' rows do. That
    holds for any choice of rows, so episodes may be cut short or thinned out.
    """

    log_policy: Tensor

    def __init__(self, net: RewardNet, mdp: FiniteMDP, expert: Batch, config: MaxEntConfig) -> None:
        super().__init__()
        self.net, self.config, self.optimizer = net, config, Adam(net)
        self.mdp, self.counts = mdp, (expert.obs.T @ expert.action).double()
        self.register_buffer("log_policy", torch.zeros_like(self.counts))

    def expected_rewards(self) -> Tensor:
        """[S, A], from the transitions that can happen."""
        possible, device = self.mdp.transitions.nonzero(), self.log_policy.device
        batch = Batch(*(field.to(device) for field in self.mdp.batch(*possible)))
        weighted = self.net(batch) * torch.from_numpy(self.mdp.transitions[possible]).to(device)
        places = tuple(torch.from_numpy(index).to(device) for index in possible[:2])
        return torch.zeros_like(self.log_policy).index_put(places, weighted, accumulate=True)

    def loss(self) -> tuple[Tensor, Tensor]:
        """The negative log likelihood for each demo row, and the policy that it is of."""
        reward = self.expected_rewards()
        continuing, counts = torch.from_numpy(self.mdp.continuing).to(reward), self.counts.to(reward)
        log_policy = soft_log_policy(reward, continuing, self.net.gamma, self.log_policy)
        return -(counts * log_policy).sum() / counts.sum(), log_policy.detach()

    def update(self, lr: Tensor) -> Metrics:
        loss, log_policy = self.loss()
        squares = sum(weight.square().sum() for weight in self.net.parameters())
        self.optimizer.minimize(loss + squares / (2 * self.config.prior_std**2 * self.counts.sum()), lr)
        self.log_policy.copy_(log_policy)
        return {"loss": loss.detach()}

    def teaching(self) -> Batch:
        """A row for each state, whose action is the policy's whole distribution."""
        states, unused = torch.eye(len(self.counts)), torch.zeros(len(self.counts))
        return Batch(states, self.log_policy.exp().float().cpu(), states, unused, unused, unused)
