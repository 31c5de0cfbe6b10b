"""Drives a training to its end: evaluates it, logs it, and saves it so that it can go on after a stop."""

import logging
import math
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from irl.config.schema import ImitationConfig
from irl.config.usage import will_distill
from irl.context import passes_multiple
from irl.core.protocols import State
from irl.core.signals import Abandoned, deferred_signals, unhurried
from irl.envs.gate import ALLOW
from irl.errors import EnvError, Interrupted, TrainingError
from irl.io.progress import progress_bar
from irl.policies.given_rewards import frozen_state
from irl.policies.trained import POLICY_FORMAT
from irl.rewards.saved import REWARD_FILE, save_reward
from irl.runs import folder as runs
from irl.runs.advice import resume_command
from irl.runs.background import BackgroundEvaluation, suits_background
from irl.runs.candidates import Candidates
from irl.runs.evaluator import Evaluator
from irl.runs.logs import Callback, MetricsFile, Row, json_safe, open_trackers
from irl.runs.setup import Setup
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

# Timed checkpoints are spaced out as replay grows, so that writing takes at most this share of a run.
CHECKPOINT_TIME_SHARE = 0.02

SHOWN = {
    "success_rate": "success",
    "eval_return": "return",
    "match": "match",
    "score": "score",
    "test_success_rate": "test success",
    "test_return": "test return",
}


class Ledger(msgspec.Struct):
    """The monitor's own part of a checkpoint."""

    run_id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    rows: int = 0
    seconds: float = 0.0
    eval_seconds: float = 0.0
    checkpoint_seconds: float = 0.0
    best: float | None = None
    matched: int = 0  # evaluations in a row that reached stop.match
    stopped: bool = False  # before its budget, and as finished
    checkpoint_step: int = 0
    owes_evaluation: bool = False  # of the checkpoint's step, in which the env failed
    held_row: Row | None = None  # the last one, which waits for the final comparison


class Monitor:
    def __init__(self, folder: Path, setup: Setup, trainer: Trainer) -> None:
        self.folder, self.trainer = folder, trainer
        self.config, self.env, self.target = setup.config, setup.env, setup.target
        self.given_reward, self.base = setup.reward.reward, setup.base
        self.candidates = Candidates(folder, setup)
        self.evaluator = Evaluator(setup, trainer)
        self.metrics = MetricsFile(folder / runs.METRICS_FILE)
        self.ledger = Ledger()
        self.trackers: list[Callback] = []
        self._background: BackgroundEvaluation | None = None
        self._may_fork = suits_background(self.config, *filter(None, [setup.env, setup.test_env]))
        self._has_evaluated = False  # and so holds all that a fork would otherwise have to make anew
        self._headline: dict[str, str] = {}
        self._signals: list[int] = []
        self._clock_zero = time.monotonic()
        self._next_checkpoint = time.monotonic() + setup.config.checkpoint.seconds

    @property
    def finished(self) -> bool:
        at_budget = self.trainer.warmed_up and self.trainer.step == self.config.budget
        return (at_budget or self.ledger.stopped) and not self._owes_row

    @property
    def _owes_row(self) -> bool:
        return self.ledger.owes_evaluation or self.ledger.held_row is not None

    def train(self, started: float, callback: Callback | None) -> None:
        """Run to the budget. `started` is when this command began, on the monotonic clock."""
        self._clock_zero = started - self.ledger.seconds
        if self.target and self.config.has_env and self.config.gated:
            log.info("There is no score or match, since the env is sent no random actions. %s", ALLOW)
        try:
            self.metrics.keep_first(self.ledger.rows)
            first_new_step = self.trainer.step + (self.trainer.warmed_up and not self._owes_row)
            with open_trackers(self.config, self.folder, self.ledger.run_id, first_new_step) as self.trackers:
                try:
                    self._run_rounds(callback)
                except EnvError:
                    with suppress(EnvError):  # the fork's env may have failed too
                        self._catch_up()
                    self.save_checkpoint()
                    raise
                except TrainingError:
                    self._catch_up()  # the last rows may show the cause
                    raise
                finally:
                    if self._background:
                        self._background.close()
        except (TrainingError, OSError) as error:
            cause = error if isinstance(error, TrainingError) else f"Reading or writing failed: {error}."
            raise TrainingError(f"{cause}\n{self._kept()}".rstrip()) from error
        except Abandoned as stop:
            message = f"Stopped without saving. {self._kept()}".rstrip()
            raise Interrupted(stop.signal_number, message) from stop

    @unhurried()
    def save_checkpoint(self) -> None:
        self._catch_up()
        began = time.monotonic()
        self.trainer.require_finite_weights()
        ledger = msgspec.structs.replace(
            self.ledger, seconds=self._seconds(), checkpoint_step=self.trainer.step
        )
        state = {
            "ledger": ledger,
            "spaces": self.env.spaces.state(),
            "target": self.target.state() if self.target else None,
            "reward": frozen_state(self.given_reward),
            "base": self.base.state() if self.base else None,
            "training": self.trainer.state(),
        }
        runs.CHECKPOINT_FORMAT.write(self.folder / runs.CHECKPOINT_FILE, state)
        took = time.monotonic() - began
        self.ledger = msgspec.structs.replace(ledger, checkpoint_seconds=ledger.checkpoint_seconds + took)
        self._next_checkpoint = time.monotonic() + max(
            self.config.checkpoint.seconds, took / CHECKPOINT_TIME_SHARE
        )

    def restore(self, state: State) -> None:
        self.ledger = msgspec.convert(state["ledger"], Ledger)
        self.trainer.restore(state["training"])

    def _run_rounds(self, callback: Callback | None) -> None:
        config, trainer, total = self.config, self.trainer, self.config.budget
        bar = progress_bar("training", total, "step", done=trainer.step)
        # An untrained policy's actions are as good as random.
        plays_at_start = config.has_start or not (config.gated and config.has_env)

        def must_save() -> bool:
            return bool(self._signals) or time.monotonic() >= self._next_checkpoint

        with bar, deferred_signals() as self._signals, closing(trainer.rounds(pause=must_save)) as rounds:
            if self.ledger.owes_evaluation:
                self._log(self._evaluate(), callback)
                self.save_checkpoint()
            elif held := self.ledger.held_row:
                self.ledger.held_row = None
                self._log(
                    {key: value for key, value in held.items() if key not in ("seconds", "stopped")}, callback
                )
                self.save_checkpoint()
            while not self.finished:
                steps = next(rounds)
                bar.update(steps.stop - bar.n)
                if trainer.converged and not self.finished:
                    log.info("Stopping, since the error on the held-out steps no longer falls.")
                    self.ledger.stopped = True
                is_due = plays_at_start if steps.stop == 0 else passes_multiple(steps, config.eval.every)
                evaluating = self.finished or is_due
                if evaluating or passes_multiple(steps, config.log.every):
                    self._report(evaluating, callback)
                    bar.set_postfix(self._headline, refresh=False)
                if self.finished or must_save() or passes_multiple(steps, config.checkpoint.every):
                    self.save_checkpoint()
                    self._stop_if_asked()
        if total:
            backend = trainer.context.backend
            aside = {"acting"} if config.counts_updates else {"acting", "cloning"}
            compiled = "partly compiled" if backend.declined else "compiled"
            log.info("Updates ran %s.", compiled if backend.accelerated - aside else "eagerly")

    def _stop_if_asked(self) -> None:
        """For when the checkpoint is up to date."""
        if self._signals:
            command = resume_command(self.folder, self.config, self.env.driven)
            raise Interrupted(self._signals[0], f"Saved step {self.trainer.step}. Go on with: {command}")

    def _report(self, evaluating: bool, callback: Callback | None) -> None:
        """A callback may end the run at any row, so with one nothing is put off."""
        if self._background and (evaluating or self._background.ready):
            self._catch_up()
        if self._background:
            self._background.rows.append(self._row(self.trainer.take_metrics()))
        elif evaluating and self._may_fork and self._has_evaluated and not (callback or self.finished):
            with self._evaluating():
                self.trainer.require_finite_weights()
                row = self._row(self.trainer.take_metrics())
                self._background = BackgroundEvaluation(self.evaluator.measure, row)
            self._save_models()
        else:
            self._log(self._evaluate() if evaluating else {}, callback)

    def _catch_up(self) -> None:
        """Wait for any evaluation in the background, and log the rows that it has held up."""
        background, self._background = self._background, None
        if not background:
            return
        try:
            with closing(background), self._evaluating():
                measures = background.result()
            background.rows[0] |= json_safe(self._judge(measures, background.rows[0]["step"]))
        except EnvError:
            self.ledger.owes_evaluation = True  # training has moved on, so a later step's stands in
            raise
        finally:
            for row in background.rows:
                self._append(row)
                self._track(row)

    def _evaluate(self) -> Row:
        with self._evaluating():
            self.trainer.require_finite_weights()
            self.ledger.owes_evaluation = True
            measures = self.evaluator.measure()
            self.ledger.owes_evaluation, self._has_evaluated = False, True
        self._save_models()
        return self._judge(measures, self.trainer.step)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.ledger.eval_seconds += time.monotonic() - began

    def _save_models(self) -> None:
        POLICY_FORMAT.write(self.folder / runs.POLICY_FILE, self.evaluator.policy.contents())
        reward = self.trainer.signal.saved
        if reward is None:
            return
        kept_apart = [runs.DISCRIMINATOR_FILE] if will_distill(self.config, self.env.traits) else []
        for name in (*kept_apart, REWARD_FILE):
            save_reward(reward, self.env.id, self.folder / name, self.config.policy.action_repeat)

    def _judge(self, measures: Row, step: int) -> Row:
        """Act on the measures of the policy that was saved last, and give the entries of its row."""
        known = {key: value for key, value in measures.items() if value is not None}
        shown = [f"   {label} {known[key]:8.2f}" for key, label in SHOWN.items() if key in known]
        if self.config.counts_updates and self.trainer.validation_error is not None:
            shown.append(f"   validation error {self.trainer.validation_error:.4g}")
        log.info("step %9d%s", step, "".join(shown))
        headline = [key for key in ("success_rate", "score", "match") if key in known]
        self._headline = {SHOWN[key]: f"{known[key]:.2f}" for key in headline}

        merit = self.candidates.merit(measures | {"step": step})
        if math.isfinite(merit) and (self.ledger.best is None or merit >= self.ledger.best):
            self.ledger.best = merit
            self.candidates.keep_as_favourite()
        if step == 0 and self.config.has_start and self.config.budget:
            self.candidates.keep_as_clone()
        if isinstance(self.config, ImitationConfig) and (stop := self.config.stop).match:
            self.ledger.matched = self.ledger.matched + 1 if (measures["match"] or 0) >= stop.match else 0
            self.ledger.stopped |= self.ledger.matched >= stop.evaluations and not self.finished
        return measures | {
            "eval_seconds": self.ledger.eval_seconds,
            "checkpoint_seconds": self.ledger.checkpoint_seconds,
        }

    def _log(self, measures: Row, callback: Callback | None) -> None:
        row = self._write(self.trainer.take_metrics() | measures)
        self._track(row)
        answer = callback(dict(row)) if callback else None
        if (answer is False or answer is np.False_) and not self.finished:
            # The run ends with an evaluation, which joins the row that the callback saw.
            self.ledger.stopped = True
            final = {} if measures else json_safe(self._evaluate())
            self.ledger.rows -= 1
            self.metrics.keep_first(self.ledger.rows)
            row = self._write(row | final)
            if final:
                self._track({"step": row["step"], **final})

    def _row(self, values: Row) -> Row:
        stopped = {"stopped": 1} if self.ledger.stopped else {}
        return json_safe({"step": self.trainer.step, "seconds": self._seconds(), **values, **stopped})

    def _write(self, values: Row) -> Row:
        row = self._row(values)
        if self.finished:  # before the last row, which marks the run as finished
            self._compare(row)
            self._plot(row)
        self._append(row)
        return row

    def _compare(self, last_row: Row) -> None:
        if not self.config.has_env or self.config.skills:
            return
        rows = [*runs.Run(self.folder).metrics, last_row]
        finals = self.candidates.finals(self.evaluator, rows)
        comparison = finals.so_far
        if finals.plays:
            self.ledger.held_row = last_row
            self.save_checkpoint()
            with self._evaluating():
                comparison = finals.play(self.candidates.files, between_episodes=self._stop_if_asked)
            self.ledger.held_row = None
            last_row |= {"seconds": self._seconds(), "eval_seconds": self.ledger.eval_seconds}
        self.candidates.settle(comparison)

    def _append(self, row: Row) -> None:
        self.metrics.append(row)
        self.ledger.rows += 1

    def _track(self, row: Row) -> None:
        for tracker in self.trackers:
            tracker(dict(row))

    def _plot(self, last_row: Row) -> None:
        from irl.evaluation.plots import plot_actions, plot_curves  # matplotlib would delay the first update

        title = f"{self.env.name}: {runs.method_label(self.config)}, seed {self.config.seed}"
        unit = "updates" if self.config.counts_updates else "env steps"
        run = runs.Run(self.folder)
        rows = [*run.metrics, last_row]
        plot_curves(rows, title, self.folder / runs.CURVES_FILE, unit, runs.stored_comparison(run, rows))
        if self.target and self.config.counts_updates:
            plot_actions(self.trainer.policy, self.target.expert, title, self.folder / runs.ACTIONS_FILE)

    def _kept(self) -> str:
        step = self.ledger.checkpoint_step
        if not step:
            return ""
        command = resume_command(self.folder, self.config, self.env.driven)
        return f"The last good checkpoint, of step {step}, is kept. Go on with: {command}"

    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero
