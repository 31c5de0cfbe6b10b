"""EPIC, DARD and STARC between a run's reward and the true one, on the run's own env."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from irl.core.seeding import draw_seed, stream
from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.envs.finite import FiniteMDP
from irl.envs.knowledge import RewardFormula, successor
from irl.evaluation import reward_distances as distances
from irl.evaluation.reward_distances import Branches, RewardAt, Transitions
from irl.rewards.formula import row_count
from irl.rewards.saved import RewardFunction

EPIC_TRANSITIONS, EPIC_DRAWS = 1024, 256
DARD_SHARE, DARD_ACTIONS = 0.04, 8  # of the played steps; tried at each
CHUNK = 2**14


class Branching(gym.Wrapper):
    """At some steps, notes where each of a fixed set of actions would have led, before and after."""

    def __init__(self, env: gym.Env, spare: gym.Env, seed: int) -> None:
        super().__init__(env)
        self.spare, self.rng = spare, stream(seed, "branching")
        space = copy.deepcopy(env.action_space)
        space.seed(draw_seed(self.rng))
        self.actions = [space.sample() for _ in range(DARD_ACTIONS)]
        if isinstance(space, gym.spaces.Discrete) and space.n <= DARD_ACTIONS:
            self.actions = list(space.start + np.arange(space.n))
        self.taken: list[Any] = []
        self.observed: list[Tree] = []  # for each action taken: obs, next_obs, and both sets of branches
        self.failure: str | None = None
        spare.reset(seed=0)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._obs = map_leaves(np.array, obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        chosen = self.rng.random() < DARD_SHARE
        before = self._branches([action, *self.actions]) if chosen else []
        result = self.env.step(copy.deepcopy(action))
        obs, self._obs = self._obs, map_leaves(np.array, result[0])
        if before and not _alike(before[0], self._obs):
            self.failure = "a copy of the env does not repeat its step"
        if before and not result[2] and (after := self._branches(self.actions)):
            self.taken.append(action)
            self.observed += [obs, self._obs, *before[1:], *after]
        return result

    def _branches(self, actions: list[Any]) -> list[Tree]:
        if self.failure:
            return []
        try:
            return [successor(self.env, self.spare, copy.deepcopy(action)) for action in actions]
        except Exception as error:  # copying a user's env may raise anything
            self.failure = f"the env cannot be copied ({error})"
            return []


def measure_distances(
    learned: RewardFunction,
    true: RewardFormula | None,
    coverage: Transitions,
    branching: Branching | None,
    mdp: FiniteMDP | None,
    seed: int,
    notes: list[str],
) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(["epic", "epic_interval", "dard", "dard_interval", "starc"])
    if true is None:
        notes.append(
            "EPIC, DARD and STARC need the true reward as a function, also of transitions that never "
            "happened, and this env only logs it. Give one with --true-reward module:callable."
        )
        return found
    rng, rewards = stream(seed, "distances"), (learned, true)
    if mdp:
        found |= _exact(learned, true, mdp)
    else:
        draws = rng.choice(row_count(coverage.action), (2, EPIC_DRAWS))
        terms = [_epic_terms(reward, coverage, draws, learned.gamma) for reward in rewards]
        found |= _sampled("epic", terms, rng)
        notes.append("STARC needs a finite MDP.")
    if branching is None:
        notes.append("DARD tries other actions in copies of the env, so it is left out for a device.")
    elif branching.failure or len(branching.taken) < 2:
        notes.append(f"DARD needs to try other actions, and {branching.failure or 'episodes end too soon'}.")
    else:
        terms = [_dard_terms(reward, branching, learned.gamma) for reward in rewards]
        found |= _sampled("dard", terms, rng)
    if found["epic"] is None:
        notes.append("One reward is constant up to shaping, so no distance is defined.")
    return found


def reward_table(reward: RewardFormula, mdp: FiniteMDP) -> np.ndarray:
    """[state, action, next state]."""
    states, actions, _ = map(np.arange, mdp.transitions.shape)
    return _by_number(reward, states, actions)(states[:, None, None], actions[:, None], states)


def _exact(learned: RewardFunction, true: RewardFormula, mdp: FiniteMDP) -> dict[str, Any]:
    tables = reward_table(learned, mdp), reward_table(true, mdp)
    expected_learned, expected_true = ((table * mdp.transitions).sum(-1) for table in tables)
    states = torch.from_numpy(learned.spaces.encode_obs(np.arange(len(mdp.transitions))))
    end_values = np.asarray(learned.net.end_value(states)).reshape(-1, 1)
    expected_learned += end_values * (mdp.transitions - mdp.continuing).sum(-1)
    return {
        "epic": distances.exact_epic(*tables, mdp.transitions, learned.gamma),
        "starc": distances.starc(expected_learned, expected_true, mdp.continuing, learned.gamma),
    }


def _epic_terms(reward: RewardFormula, coverage: Transitions, draws: np.ndarray, gamma: float) -> np.ndarray:
    rows = np.arange(row_count(coverage.action))
    observed = map_leaves(lambda *ends: np.concatenate(ends), coverage.obs, coverage.next_obs)
    sample = Transitions(rows, rows, len(rows) + rows)
    reward_at = _by_number(reward, observed, coverage.action)
    return distances.epic_terms(reward_at, sample, draws[0], draws[1], gamma)


def _dard_terms(reward: RewardFormula, branching: Branching, gamma: float) -> np.ndarray:
    count, tried = len(branching.taken), len(branching.actions)
    observed = map_leaves(lambda *leaves: np.stack(leaves), *branching.observed)
    actions = map_leaves(lambda *leaves: np.stack(leaves), *branching.taken, *branching.actions)
    numbers = np.arange(len(branching.observed)).reshape(count, -1)
    sample = Transitions(numbers[:, 0], np.arange(count), numbers[:, 1])
    branches = Branches(count + np.arange(tried), *np.split(numbers[:, 2:], 2, axis=1))
    return distances.dard_terms(_by_number(reward, observed, actions), sample, branches, gamma)


def _by_number(reward: RewardFormula, observations: Tree, actions: Tree) -> RewardAt:
    """The reward of row numbers, which broadcast where nested observations would not."""

    def at(obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        numbers = np.array(np.broadcast_arrays(obs, action, next_obs))
        chunks = np.array_split(numbers.reshape(3, -1), -(-numbers[0].size // CHUNK), axis=1)
        values = [
            reward(take(observations, s), take(actions, a), take(observations, t)) for s, a, t in chunks
        ]
        return np.concatenate(values, dtype=float).reshape(numbers.shape[1:])

    return at


def _sampled(name: str, terms: list[np.ndarray], rng: np.random.Generator) -> dict[str, Any]:
    estimate = distances.sampled_distance(terms[0], terms[1], rng)
    if estimate is None:
        return {}
    return {name: estimate.value, f"{name}_interval": [estimate.low, estimate.high]}


def _alike(first: Tree, second: Tree) -> bool:
    pairs = zip(named_leaves(first, ""), named_leaves(second, ""), strict=True)
    return all(np.allclose(ours, theirs, atol=1e-3, rtol=1e-3) for (_, ours), (_, theirs) in pairs)
