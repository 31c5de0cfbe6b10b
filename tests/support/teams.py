"""A small PettingZoo env. Its module is named as `pettingzoo:tests.support.teams`."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Homing(ParallelEnv):
    """Each agent steers its own point to zero. Agent 1 may be `discrete`, or `leave` after some steps."""

    metadata = {"name": "homing"}  # noqa: RUF012

    def __init__(self, discrete=False, leave=None, max_cycles=10):
        self.possible_agents, self.discrete = [0, 1], discrete
        self.leave, self.max_cycles = leave, max_cycles

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return Discrete(3, start=-1) if agent and self.discrete else Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.time = [0, 1], 0
        self.points = np.random.default_rng(seed).uniform([-1, -1], [1, 2])[:, None].astype(np.float32)
        return dict(enumerate(self.points.copy())), {0: {}, 1: {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        results = {}
        for agent, action in actions.items():
            self.points[agent] += 0.3 * action
            distance, left = abs(self.points[agent].item()), agent == 1 and self.time == self.leave
            flags = left, self.time == self.max_cycles
            results[agent] = self.points[agent].copy(), -distance, *flags, {"is_success": distance < 0.2}
        self.agents = [agent for agent in actions if not any(results[agent][2:4])]
        return tuple({agent: result[item] for agent, result in results.items()} for item in range(5))


parallel_env = Homing


def go_home(obs):
    return {agent: (-own / 0.3).clip(-1, 1) for agent, own in obs.items()}
