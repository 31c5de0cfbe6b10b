"""The comparison that ends a run: its policies play fresh episodes from the same seeds, in rounds.

The budget is counted in env steps, so that a seed gives the same verdict. The clock only lowers it, where the
env has proved slow.
"""

import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import msgspec
import numpy as np

from irl.compile.backend import Backend
from irl.config.schema import ImitationConfig
from irl.core.children import Fork, outlast_stop_signals
from irl.core.origin import References
from irl.envs.opening import open_env
from irl.errors import EnvError
from irl.evaluation.comparison import FINAL, RETURN, SCORE, SUCCESS, SUCCESS_ONCE, Comparison, Trial
from irl.evaluation.intervals import Sample
from irl.evaluation.match import POINTS
from irl.evaluation.rollouts import Episode, ever_succeeded, outcome, play, successes, true_return
from irl.io.progress import progress_bar
from irl.policies.kinds import load_trained
from irl.policies.planning import PlanningPolicy
from irl.policies.trained import TrainedPolicy
from irl.runs.background import suits_background
from irl.runs.evaluator import Evaluator
from irl.runs.logs import Row

log = logging.getLogger(__name__)

# Of the steps that the run has taken. One that learns costs several times as much as one that only acts,
# unless the env or a planner takes most of the time.
SHARE, DEAR_SHARE = 0.5, 0.1
TIME_SHARE, FREE_SECONDS = 0.1, 30  # it may always take the longer of these
STEPS_PER_UPDATE = 2  # what an update on the demos counts as
LEAST_EPISODES = 20  # fewer would add little to the run's own evaluations
FIRST_ROUND = 30  # episodes; each later round doubles the total
MOST_EVALUATIONS = 48  # a policy plays at most this many evaluations' worth
LARGEST_GROUP = 5  # episodes that are pooled for one value of match


class Finals:
    def __init__(self, evaluator: Evaluator, entrants: dict[str, Row], rows: list[Row]) -> None:
        """`entrants` has the evaluation of each policy that is compared, and `rows` all of the run's."""
        self.evaluator, self.config, self.env = evaluator, evaluator.config, evaluator.env
        self.entrants, self.tasks = entrants, evaluator.env.spaces.tasks
        self.references = evaluator.policy.origin.references
        target = evaluator.target
        demos = {SUCCESS: target.success_rate, RETURN: target.mean_return} if target else {}
        episodes = self.config.eval.episodes * self.tasks
        self.so_far = Comparison(
            {name: Trial.of_row(row, episodes, self.references) for name, row in entrants.items()},
            {measure: level for measure, level in demos.items() if level is not None},
            self.references,
            demo_returns=target.returns if target else None,
        )
        self._budget = self._affordable_steps(rows)
        asked, usual = self.config.eval.final_episodes, MOST_EVALUATIONS * self.config.eval.episodes
        self._most = math.ceil(usual / self.tasks) if asked is None else asked  # for each task

    @property
    def plays(self) -> bool:
        """Whether there are to be fresh episodes. If not, the run's evaluations stand in."""
        asked = self.config.eval.final_episodes is not None
        episodes = self._next_round(self.entrants, played=0, spent=0) * self.tasks
        return bool(self.so_far.measures) and episodes >= (1 if asked else LEAST_EPISODES)

    def play(self, files: dict[str, Path], between_episodes: Callable[[], None]) -> Comparison:
        """If the env fails, the rounds before that count. The training is done, and must not depend on it."""
        comparison = self.so_far
        try:
            with self.evaluator.blaming_the_env(), open_env(self.env, self.config.workers) as world:
                for comparison in self._rounds(world, files, between_episodes):
                    log.debug("Compared %d episodes.", comparison.final.episodes)
        except EnvError as error:
            log.warning("The final comparison was cut short, so it rests on fewer episodes. %s", error)
        return comparison

    def _rounds(
        self, world: gym.Env, files: dict[str, Path], between_episodes: Callable[[], None]
    ) -> Iterator[Comparison]:
        policies = {name: self._load(files[name]) for name in self.entrants}
        tallies = {name: _Tally(self.evaluator, self._likeness()) for name in self.entrants}
        playing, played, spent = list(self.entrants), 0, 0.0
        while count := self._next_round(playing, played, spent):
            episodes = self._round(
                {name: policies[name] for name in playing}, world, range(played, played + count)
            )
            with (
                closing(episodes),
                progress_bar("comparing", len(playing) * count * self.tasks, "episode") as bar,
            ):
                for name, episode in episodes:
                    tallies[name].add(episode)
                    spent += len(episode)
                    bar.update()
                    between_episodes()
            played += count
            trials = {
                name: tally.trial(self.entrants[name]["step"], self.references)
                for name, tally in tallies.items()
            }
            comparison = msgspec.structs.replace(self.so_far, trials=trials, seeds=[*tallies[FINAL].seeds])
            if comparison.measures:  # a few episodes may not give a single match
                yield comparison
            undecided = comparison.undecided()
            playing = [name for name in playing if name in undecided]

    def _round(
        self, policies: dict[str, TrainedPolicy], world: gym.Env, numbers: range
    ) -> Generator[tuple[str, Episode], None, None]:
        """Where the run may fork, all play at once. What a fork fails to give is played here."""
        may_fork = suits_background(self.config, self.env) and not self.env.spaces.images
        with ExitStack() as stack:
            forks = {}
            for name in list(policies)[1:] if may_fork else ():
                with suppress(OSError):
                    fork = Fork(partial(self._played_apart, policies[name], numbers))
                    forks[name] = stack.enter_context(closing(fork))
            for name, policy in policies.items():
                episodes: Iterable[Episode] = self._episodes(policy, world, numbers)
                with suppress(ChildProcessError):
                    episodes = forks[name].result() if name in forks else episodes
                yield from ((name, episode) for episode in episodes)

    def _played_apart(self, policy: TrainedPolicy, numbers: range) -> list[Episode]:
        outlast_stop_signals()
        with open_env(self.env, self.config.workers) as world:
            episodes = list(self._episodes(policy, world, numbers))
        return episodes

    def _episodes(self, policy: TrainedPolicy, world: gym.Env, numbers: range) -> Iterator[Episode]:
        """Numbers decide seeds. A vector env holds all that it plays at once, and images are large."""
        at_once = self.config.eval.episodes if self.env.spaces.images else len(numbers)
        for first in numbers[::at_once]:
            count, purpose = min(at_once, numbers.stop - first), f"comparison from {first}"
            yield from play(policy, world, count, self.config.seed, purpose, info_key=self.env.info_key)

    def _next_round(self, playing: Iterable[str], played: int, spent: float) -> int:
        """Its episodes for each policy and task. One that is cut to a few would be a look for nothing."""
        cost = sum(self._length(self.entrants[name]) for name in playing) * self.tasks
        if not cost:
            return 0
        wanted = played or math.ceil(max(FIRST_ROUND, self.config.eval.episodes) / self.tasks)
        count = int(max(min(wanted, self._most - played, (self._budget - spent) / cost), 0))
        return count if count >= played / 10 else 0

    def _affordable_steps(self, rows: list[Row]) -> float:
        config, env = self.config, self.env
        if config.eval.final_episodes is not None:
            return math.inf
        training = rows[-1]["step"] / config.n_envs  # envs that step together take little longer than one
        updates = config.cloning.steps if isinstance(config, ImitationConfig) else 0
        if config.counts_updates:
            training, updates = 0, rows[-1]["step"]
        evaluating = sum(map(self._length, rows)) * config.eval.episodes * self.tasks
        if env.shared and not env.vector:  # it may run in real time, beside which updates take none
            return DEAR_SHARE * (training + evaluating)
        is_dear = config.has_planner or config.base or config.workers.enabled or config.workers.scheduler
        steps = (DEAR_SHARE if is_dear else SHARE) * (training + evaluating + STEPS_PER_UPDATE * updates)
        pace = rows[-1]["eval_seconds"] / evaluating
        seconds = max(TIME_SHARE * rows[-1]["seconds"], FREE_SECONDS)
        return steps if steps * pace <= seconds else seconds / pace

    def _length(self, row: Row) -> float:
        return row.get("eval_length") or self.env.time_limit

    def _likeness(self) -> str | None:
        """The measure of likeness to the demos, if a claim rests on one. It costs as much as the episodes."""
        used = [*self.so_far.measures, *(claim.measure for claim in self.so_far.beside_demos())]
        return next((name for name in used if name not in (SUCCESS, SCORE, RETURN)), None)

    def _load(self, file: Path) -> TrainedPolicy:
        """From its file, so that what is measured is what the user gets."""
        live = self.evaluator.policy
        policy = load_trained(file, self.evaluator.encoder, self.evaluator.trainer.context.base)
        if isinstance(policy, PlanningPolicy) and isinstance(live, PlanningPolicy) and policy.awaited:
            reward, row_reward = live.planning.reward, live.planning.row_reward
            planning = replace(policy.planning, reward=reward, row_reward=row_reward)
            return PlanningPolicy(policy.actor, policy.origin, planning)
        if type(policy) is not TrainedPolicy:
            return policy
        calls = min(self._budget / len(self.entrants), self._most * self.env.time_limit)
        backend = Backend(policy.actor.device, self.config.compile)
        return TrainedPolicy(policy.actor, policy.origin, backend, calls)


class _Tally:
    """One policy's outcomes. Observations are let go once they are measured, since they may be images."""

    def __init__(self, evaluator: Evaluator, likeness: str | None) -> None:
        self.evaluator, self.likeness = evaluator, likeness
        self.seeds: list[int | None] = []
        self.returns: list[float] = []
        self.outcomes: list[bool | None] = []
        self.succeeded_once: list[bool] = []
        self.likenesses: list[float | None] = []
        # Likeness is that of a set of states, so each value takes a few short episodes, and every task.
        env = evaluator.env
        self._group_size = max(min(math.ceil(POINTS / env.time_limit), LARGEST_GROUP), env.spaces.tasks)
        self._group: list[Episode] = []

    def add(self, episode: Episode) -> None:
        self.seeds.append(episode.seed)
        self.returns.append(true_return(episode))
        self.outcomes.append(outcome(episode))
        self.succeeded_once.append(ever_succeeded(episode))
        if self.likeness:
            self._group.append(episode)
            if len(self._group) == self._group_size:
                self.likenesses.append(self.evaluator.likeness(self.likeness, self._group))
                self._group = []

    def trial(self, step: int, references: References | None) -> Trial:
        values: dict[str, list] = {RETURN: self.returns}
        if references:
            values[SCORE] = [references.score(each) for each in self.returns]
        if self.likeness:
            values[self.likeness] = self.likenesses
        samples = {
            name: Sample.of(own)
            for name, own in values.items()
            if own and np.isfinite(np.array(own, float)).all()
        }
        marks = successes(self.outcomes)
        if marks:
            samples[SUCCESS] = marks
            samples[SUCCESS_ONCE] = Sample.of(self.succeeded_once, binary=True)
        return Trial(step, len(self.returns), samples)
