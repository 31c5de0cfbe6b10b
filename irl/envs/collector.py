"""Steps several envs with a policy and turns what happens into transitions."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from irl.core.protocols import Policy, State
from irl.core.seeding import draw_seed, stream
from irl.core.trees import all_finite
from irl.envs.cluster import EpisodeLost
from irl.envs.guard import require_finite
from irl.envs.stepping import FlatEnv, Outcome
from irl.errors import EnvError, InputError, TrainingError
from irl.tasks.family import seed_for_task

log = logging.getLogger(__name__)

RECENT_EPISODES = 200

# From an episode's seed and the lengths of the recent ones that terminated, its most steps.
StepLimit = Callable[[int, list[int]], int | None]


@dataclass
class Episode:
    """An episode in flight. Simulators cannot be saved, but a seed and the actions since can be replayed."""

    seed: int
    obs: np.ndarray
    actions: list[np.ndarray] = field(default_factory=list)
    true_return: float = 0.0
    limit: int | None = None  # the step at which it is cut, as by a time-out

    def advance(self, action: np.ndarray, outcome: Outcome) -> None:
        self.obs = outcome.next_obs
        self.actions.append(action)
        self.true_return += outcome.reward

    def limited(self, outcome: Outcome) -> Outcome:
        """That of its next step."""
        is_cut = len(self.actions) + 1 == self.limit and not outcome.terminated
        return outcome._replace(truncated=True) if is_cut else outcome


class Collector:
    """Opens its envs on first use, so that building a run starts no simulator.

    The envs of a family keep to a task each, in turn. With `tasks` at 1, each episode's task is random.
    """

    def __init__(
        self,
        open_env: Callable[[], FlatEnv],
        n_envs: int,
        policy: Policy,
        seed: int,
        tasks: int = 1,
        step_limit: StepLimit | None = None,
    ) -> None:
        self.open_env, self.n_envs, self.tasks, self.step_limit = open_env, n_envs, tasks, step_limit
        self.recent: list[int] = []  # for each of the last episodes, its length if it terminated, or else 0
        self.episode_seeds, self.exploration = stream(seed, "episodes"), stream(seed, "exploration")
        self.envs: list[FlatEnv] = []
        self.episodes: list[Episode] = []
        self.has_stepped = False  # after which values that do not fit are a fault, and not a wrong env
        self.finished_returns: list[float] = []
        self.cut_short: list[int] = []  # the envs whose episodes turned out to end before the last step
        self.policy, self.carry = policy, np.zeros((n_envs, policy.carry_size), np.float32)

    def step(self) -> np.ndarray:
        """One step of every env, as rows in the order of `Batch.pack`, after any entry of the info.

        A failure changes no state.
        """
        streams = self.episode_seeds.bit_generator, self.exploration.bit_generator
        before = [generator.state for generator in streams]
        self.cut_short = []
        try:
            if not self.envs:
                self._open()
            obs = np.array([episode.obs for episode in self.episodes])
            actions, carry = self.policy.act(obs, self.carry, self.exploration)
            outcomes = self._step_envs(actions, carry)
            fresh = {
                index: self._new_episode(index) for index, outcome in enumerate(outcomes) if outcome.ends
            }
        except (EnvError, InputError) as error:
            streams[0].state, streams[1].state = before
            if isinstance(error, InputError) and self.has_stepped:  # as with a short packet from a sensor
                raise EnvError(str(error)) from error
            raise
        self.has_stepped = True
        self.carry, rows = carry, []
        for episode, action, outcome in zip(self.episodes, actions, outcomes, strict=True):
            rows.append(np.concatenate([outcome.entry, episode.obs, action, outcome.next_obs, outcome[1:4]]))
            episode.advance(action, outcome)
        for index, episode in fresh.items():
            self._note_end(self.episodes[index], outcomes[index])
            self.episodes[index], self.carry[index] = episode, 0
        return np.array(rows, np.float32)

    def cut(self) -> None:
        """Give up the episodes in flight."""
        self.close()
        self.episodes, self.carry = [], np.zeros_like(self.carry)

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()

    def state(self) -> State:
        return {
            "episode_seeds": self.episode_seeds.bit_generator.state,
            "exploration": self.exploration.bit_generator.state,
            "episodes": [vars(e) | {"actions": np.array(e.actions, np.float32)} for e in self.episodes],
            "carry": self.carry,
            "finished_returns": self.finished_returns,
            "recent": self.recent,
        }

    def restore(self, state: State) -> None:
        self.episode_seeds.bit_generator.state = state["episode_seeds"]
        self.exploration.bit_generator.state = state["exploration"]
        self.episodes = [
            Episode(**saved | {"actions": list(saved["actions"])}) for saved in state.get("episodes", ())
        ]
        self.carry, self.finished_returns = state.get("carry", self.carry), state["finished_returns"]
        self.recent = state.get("recent", [])

    def _open(self) -> None:
        for _ in range(self.n_envs):  # one at a time, so that `close` finds those that opened
            self.envs.append(self.open_env())
        if not self.episodes:
            self.episodes = [self._new_episode(index) for index in range(self.n_envs)]
        elif lost := [index for index in range(self.n_envs) if not self._replay(index)]:
            log.warning(
                "The env did not repeat its steps from the same seed and actions, so %d of %d episodes in "
                "flight start again. From here on the run differs from an unbroken one.",
                len(lost),
                self.n_envs,
            )
            for index in lost:
                self.episodes[index], self.carry[index] = self._new_episode(index), 0

    def _step_envs(self, actions: np.ndarray, carry: np.ndarray) -> list[Outcome]:
        if not all_finite(actions):
            raise TrainingError("Training diverged: the actor gave a non-finite action.")
        for env, action in zip(self.envs, actions, strict=True):
            env.begin_step(action)
        outcomes = [self._end_step(index, actions, carry) for index in range(self.n_envs)]
        for outcome in outcomes:
            require_finite(outcome.next_obs)
        return [*map(Episode.limited, self.episodes, outcomes)]

    def _note_end(self, episode: Episode, last: Outcome) -> None:
        self.recent = [*self.recent, len(episode.actions) if last.terminated else 0][-RECENT_EPISODES:]
        if not episode.limit:  # to count those that ended before their limit would favour falls
            self.finished_returns.append(episode.true_return)

    def _end_step(self, index: int, actions: np.ndarray, carry: np.ndarray) -> Outcome:
        """If the episode was lost with its worker, the first step of a new one takes this step's place."""
        while True:
            try:
                return self.envs[index].end_step()
            except EpisodeLost:
                if self.episodes[index].actions:
                    self.cut_short.append(index)
                self.episodes[index], self.carry[index] = self._new_episode(index), 0
                obs = np.array([episode.obs for episode in self.episodes])
                anew = self.policy.act(obs, self.carry, self.exploration)
                actions[index], carry[index] = anew[0][index], anew[1][index]
                self.envs[index].begin_step(actions[index])

    def _new_episode(self, index: int) -> Episode:
        seed = seed_for_task(draw_seed(self.episode_seeds), index, self.tasks)
        falls = [length for length in self.recent if length]
        limit = self.step_limit(seed, falls) if self.step_limit else None
        return Episode(seed, require_finite(self.envs[index].reset(seed)), limit=limit)

    def _replay(self, index: int) -> bool:
        """Bring a fresh env to where a restored episode was, and say whether it got there."""
        env, saved = self.envs[index], self.episodes[index]
        again = Episode(saved.seed, env.reset(saved.seed))
        for action in saved.actions:
            env.begin_step(action)
            again.advance(action, outcome := env.end_step())
            if outcome.ends:
                return False
        same_return = np.array_equal(again.true_return, saved.true_return, equal_nan=True)
        return same_return and np.array_equal(again.obs, saved.obs)
