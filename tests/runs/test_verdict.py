"""The final comparison, and what is said of it."""

import json
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from matplotlib.figure import Figure

import irl
from irl.core.origin import References
from irl.errors import Interrupted
from irl.evaluation.axes import set_progress_axis, set_value_axis
from irl.evaluation.comparison import Comparison, Trial
from irl.evaluation.intervals import Sample
from irl.evaluation.yardsticks import demo_return, demo_success
from irl.runs.advice import can_distill, can_recover
from irl.runs.monitor import Monitor
from irl.runs.verdict import Options, verdict, verdict_without_env
from tests.support.runs import NO_CLONING, ROOT, learned_arrays, tiny, untimed


class Dart(gym.Env):
    """Two throws at a target. `resets` holds the seed of each episode."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))
    resets: list[int] = []  # noqa: RUF012
    on_reset = None

    def __init__(self, paid=True):
        self.paid = paid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Dart.resets.append(seed)
        if Dart.on_reset:
            Dart.on_reset()
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        miss = abs(float(action[0] - self.target[0]))
        return (
            self.target.copy(),
            -miss * self.paid,
            False,
            False,
            {"is_success": miss < 0.2} if self.paid else {},
        )


gym.register("Dart-v0", Dart, max_episode_steps=2)
COMPARED = tiny(eval={"episodes": 2, "every": 48, "final_episodes": 40}, sac={"lr": 0.03})


@pytest.fixture(autouse=True)
def fresh_board(monkeypatch):
    monkeypatch.setattr(Dart, "resets", [])
    monkeypatch.setattr(Dart, "on_reset", None)


@pytest.fixture(scope="module")
def demos():
    return irl.record(lambda obs: obs, "Dart-v0", episodes=20)


@pytest.fixture(scope="module")
def run(demos, tmp_path_factory):
    return irl.train(demos, out=tmp_path_factory.mktemp("dart"), **COMPARED)


def stored(run):
    return json.loads((run.path / "comparison.json").read_text())


def trial(wins, count=200, score=None, step=0):
    samples = {"success_rate": Sample.of(np.arange(count) < wins, binary=True)}
    if score is not None:
        samples["score"] = Sample.of(score + 0.05 * (-1) ** np.arange(count))
    return Trial(step, count, samples)


def said(demos=None, best=None, **trials):
    return verdict(Comparison(trials, demos or {}, seeds=[0], best=best), Options())


@pytest.mark.parametrize(
    ("final", "words"),
    [(138, "improved on it"), (60, "lost ground"), (100, "kept that level")],
)
def test_success_decides_what_training_did_whatever_the_score_says(final, words):
    assert words in said(final=trial(final, score=0.8), clone=trial(100, score=0.95))


def test_a_few_episodes_are_too_close_to_tell():
    assert "difference is too close to tell" in said(final=trial(7, 10), clone=trial(5, 10))


@pytest.mark.parametrize(
    ("final", "marks", "words"),
    [
        (trial(102, score=0.99), None, "It often fails"),
        (trial(102, score=0.99), 1.0, "falls short of the demos, of which 100% succeed"),
        (trial(102, score=0.99), 0.4, "only 40% of those succeed"),
        (trial(200, score=0.7), None, "score falls short"),
        (trial(10, 10, score=0.99), None, "too close to tell"),
        (trial(198, score=0.99), None, "about as well as the demos"),
    ],
)
def test_only_a_policy_that_succeeds_does_as_well_as_the_demos(final, marks, words):
    text = said({} if marks is None else {"success_rate": marks}, final=final)
    assert words in text and ("as well as the demos" in text) == ("as well" in words)


@pytest.mark.parametrize(
    ("demos", "references", "words"),
    [
        (Sample(-9.5, 2.0, 10), None, "too close to tell"),
        (Sample(-9.5, 0.1, 10), None, "falls short"),
        (Sample(-20.0, 0.1, 10), References(-15, -20), "as well as the demos"),
    ],
    ids=["few and varied", "steady", "worse than random"],
)
def test_a_return_is_held_against_what_the_demos_show(demos, references, words):
    returns = -10 + 0.5 * (-1) ** np.arange(200)
    samples = {"eval_return": Sample.of(returns), "score": Sample.of((returns + 15) / -5)}
    final = Trial(0, 200, samples if references else {"eval_return": samples["eval_return"]})
    comparison = Comparison({"final": final}, {"eval_return": demos.mean}, references, demo_returns=demos)
    assert words in verdict(comparison, Options())


def test_zeros_in_place_of_rewards_are_no_level_to_reach():
    final = Trial(0, 40, {"eval_return": Sample.of(np.arange(40))})
    assert "as well" not in said({"eval_return": 0}, final=final)


def test_a_device_is_judged_by_its_return_beside_the_demos_or_else_by_its_distance():
    def on_device(measure, values):
        return Trial(0, len(values), {measure: Sample.of(values)})

    text = said({"eval_return": -5}, final=on_device("eval_return", [-9, -10, -11]))
    assert "where the demos have -5.00" in text and "return falls short" in text
    near, far = (on_device("demo_distance", np.add(level, [0, 0.1, 0.2])) for level in (1, 2))
    assert "improved on it" in said(final=near, clone=far)


@pytest.mark.parametrize(("wins", "winner"), [(60, "final"), (101, "final"), (150, "favourite")])
def test_an_earlier_policy_is_the_best_only_if_it_beats_the_final_one(wins, winner):
    trials = {"final": trial(100), "favourite": trial(wins, step=7)}
    assert Comparison(trials).winner("favourite") == winner
    assert ("try best.safetensors" in said(best=winner, **trials)) == (winner == "favourite")


def test_looking_after_each_round_adds_few_false_claims():
    rng, false = np.random.default_rng(0), 0
    for _ in range(300):
        draws = {name: rng.random(480) < 0.6 for name in ("final", "clone")}
        for count in (30, 60, 120, 240, 480):
            samples = {name: {"success_rate": Sample.of(own[:count], True)} for name, own in draws.items()}
            comparison = Comparison({name: Trial(0, count, own) for name, own in samples.items()})
            if "clone" not in comparison.undecided():
                break
        false += comparison.between("final", "clone")[0].finding in ("better", "worse")
    assert false / 300 < 0.08


@pytest.mark.parametrize(
    ("errors", "words"),
    [([1, 3, 2], "learned nothing"), ([3, 1, 2], "is 1. Only"), ([3, 2, 1], "still falling")],
)
def test_without_an_env_the_untrained_networks_error_is_never_the_least(errors, words):
    assert words in verdict_without_env([{"step": n, "validation_error": x} for n, x in enumerate(errors)])


def test_the_stored_episodes_are_fresh_paired_and_give_the_headline(run):
    record, env = stored(run), gym.make("Dart-v0")
    for name, file in {"final": "policy.safetensors", "clone": "checkpoint/clone.safetensors"}.items():
        policy, values = (
            irl.load_policy(run.path / file),
            record["trials"][name]["samples"]["eval_return"]["values"],
        )
        starts = np.array([env.reset(seed=seed)[0] for seed in record["seeds"][: len(values)]])
        misses = abs(policy.predict(starts, deterministic=True)[0] - starts)[:, 0]
        assert len(values) >= 30 and values == pytest.approx(-2 * misses, abs=1e-5)
    final = record["trials"]["final"]["samples"]
    assert (run.success_rate, run.score) == (final["success_rate"]["mean"], final["score"]["mean"])
    assert f"success rate is {run.success_rate:.0%} [" in run.verdict


def test_the_best_file_gives_way_to_a_better_final_policy(demos, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.runs.candidates.Candidates.merit", lambda self, row: -row["step"])
    learning = {"method": "bc", "steps": 200, "validation": {"share": 0.2}, "cloning": {"lr": 0.03}}
    run = irl.train(
        demos, out=tmp_path, eval={"episodes": 2, "every": 200}, policy={"hidden": [8]}, **learning
    )
    assert stored(run)["trials"]["favourite"]["step"] == 0 and run.success_rate > 0.8
    assert (tmp_path / "best.safetensors").read_bytes() == (tmp_path / "policy.safetensors").read_bytes()


def test_a_stop_during_the_comparison_loses_nothing(demos, run, tmp_path):
    def interrupt():
        if Dart.resets[-1] == stored(run)["seeds"][5]:
            signal.raise_signal(signal.SIGINT)

    Dart.on_reset = interrupt
    with pytest.raises(Interrupted, match="Saved step 96"):
        irl.train(demos, out=tmp_path, **COMPARED)
    assert not irl.Run(tmp_path).finished
    Dart.on_reset = None
    resumed = irl.resume(tmp_path)
    assert resumed.finished and stored(resumed) == stored(run)
    assert untimed(resumed.metrics) == untimed(run.metrics) and learned_arrays(resumed) == learned_arrays(run)


def test_an_extended_run_is_compared_as_an_unbroken_one(demos, run, tmp_path):
    constant = {"sac": COMPARED["sac"] | {"lr_schedule": "constant"}, "method": "sqil"}
    whole = irl.train(demos, out=tmp_path / "whole", **COMPARED | constant)
    half = irl.train(demos, out=tmp_path / "half", **COMPARED | constant | {"steps": 48})
    assert stored(irl.resume(half, steps=96)) == stored(whole)


def test_an_env_that_fails_in_the_comparison_does_not_keep_the_run_from_finishing(
    demos, run, tmp_path, caplog
):
    Dart.on_reset = lambda: 1 / (Dart.resets[-1] != stored(run)["seeds"][5])
    cut = irl.train(demos, out=tmp_path, **COMPARED)
    assert cut.finished and "cut short" in caplog.text and "Over 2 episodes" in cut.verdict


@pytest.mark.parametrize(("single_env", "share"), [(False, 0.5), (True, 0.1)])
def test_the_comparison_keeps_to_its_share_of_the_steps(single_env, share, demos, tmp_path):
    settings = tiny(steps=1000, single_env=single_env, eval={"episodes": 10}, sac={"updates_per_step": 0.02})
    run = irl.train(demos, out=tmp_path, **settings | {"method": "sqil"})
    steps = 2 * sum(own["episodes"] for own in stored(run)["trials"].values())
    assert "fresh" in run.verdict and steps <= share * (1000 + 2 * 20 + 2 * 10)


def test_a_slow_env_cuts_the_comparison_to_its_share_of_the_time(demos, tmp_path, monkeypatch):
    row = Monitor._row
    slow = {"seconds": 4000.0, "eval_seconds": 200.0}  # 5 for each step of the two evaluations
    monkeypatch.setattr(Monitor, "_row", lambda self, values: row(self, values) | slow)
    settings = tiny(steps=1000, method="sqil", eval={"episodes": 10}, sac={"updates_per_step": 0.02})
    trials = stored(irl.train(demos, out=tmp_path, **settings))["trials"]
    assert 5 * 2 * sum(own["episodes"] for own in trials.values()) == 400


def test_without_rewards_the_match_gets_an_interval(tmp_path):
    demos = irl.record(lambda obs: obs, "Dart-v0", env_kwargs={"paid": False}, episodes=20)
    run = irl.train(demos, "Dart-v0", out=tmp_path, **COMPARED | {"random_actions": False})
    assert "distance from the demos is" in run.verdict and "95% intervals" in run.verdict


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/released").glob("v*/sac")), ids=lambda f: f.parent.name
)
def test_a_run_of_an_earlier_release_claims_no_more_than_its_episodes_show(folder):
    text = irl.Run(folder).verdict
    assert "too close to tell" in text and "fresh" not in text and "best.safetensors" not in text


def test_eval_gives_intervals_and_lists_the_seeds_that_fail(run, cli):
    result = json.loads(cli("eval", run.path, "--episodes", 30, "--list", "--json")[1])
    for figure, (low, high) in (
        ("success_rate", result["success_interval"]),
        ("score", result["score_interval"]),
    ):
        assert low <= result[figure] <= high and low < high
    failed, env = next(row for row in result["list"] if not row["success"]), gym.make("Dart-v0")
    action = irl.load_policy(run).predict(env.reset(seed=failed["seed"])[0], deterministic=True)[0]
    assert not env.step(action)[4]["is_success"] and failed["length"] == 2
    printed = cli("eval", run.path, "--episodes", 30, "--list")[1]
    assert printed.startswith("success rate") and str(failed["seed"]) in printed


def test_eval_sends_a_device_no_random_actions_even_by_a_bare_file(demos, tmp_path):
    run = irl.train(demos, out=tmp_path / "run", **tiny(method="bc", single_env=True))
    bare = shutil.copy(run.path / "policy.safetensors", tmp_path / "copy.safetensors")
    Dart.resets.clear()
    assert irl.evaluate(bare, demos=demos, episodes=3)["match"] is None
    closed, Dart.resets = len(Dart.resets), []
    assert irl.evaluate(bare, demos=demos, episodes=3, random_actions=True)["score"] is not None
    assert len(Dart.resets) >= closed + 20


def test_a_report_leads_with_success_and_knows_an_env_under_both_names(demos, run, tmp_path):
    irl.convert_demos(demos, out=tmp_path / "demos.h5")
    for seed, env in enumerate(["Dart-v0", f"{__name__}:Dart-v0"]):
        irl.train(tmp_path / "demos.h5", env, seed=seed, out=tmp_path / f"runs/{seed}", **tiny(method="bc"))
    page, _, summary, _ = irl.report(tmp_path / "runs", out=tmp_path / "report.html")
    assert len(summary.read_text().splitlines()) == 2 and "success_low" in summary.read_text()
    assert page.read_text().index("Success rate") < page.read_text().index(">IQM<")
    assert irl.report(tmp_path / "runs", out=page, force=True)


@pytest.mark.parametrize(("metric", "xs"), [("score", [0]), ("eval_return", [0, 0.04])])
def test_a_flat_curve_and_a_single_point_get_plain_axes(metric, xs):
    axes = (figure := Figure()).add_subplot()
    axes.plot(xs, 1.0014 + 1e-5 * np.arange(len(xs)))
    set_progress_axis(axes)
    set_value_axis(axes, metric)
    figure.draw_without_rendering()
    assert not axes.yaxis.get_offset_text().get_text()
    assert not any(label.get_text().endswith("m") for label in axes.get_xticklabels())


@pytest.mark.parametrize(
    ("lengths", "falls", "expected"),
    [
        ([100, 100, 5, 70, 9], [], 100),
        ([100, 20, 9], [1], 60),
        ([100, 90, 80, 70, 10], [], 85),  # as people record
        ([10, 20], [], None),
    ],
)
def test_fragments_do_not_count_in_the_demos_return(lengths, falls, expected):
    ends, rows = np.cumsum(lengths) - 1, np.arange(sum(lengths))
    marks = {"terminated": np.isin(rows, ends[falls]), "truncated": np.isin(rows, ends)}
    demos = irl.Demos.from_arrays(rows[:, None], rewards=np.ones(len(rows)), **marks)
    everything = [np.arange(len(lengths))]
    returns = demo_return(demos, everything, 100)
    assert (returns and returns.mean) == expected and demo_success(demos, everything, 100) is None


def test_only_commands_that_take_the_run_are_suggested(run, tmp_path):
    demos = irl.record(lambda obs: obs[2:], "Pendulum-v1", env_kwargs={"max_episode_steps": 9}, episodes=2)
    motion = irl.train(
        demos, out=tmp_path, **tiny(method="amp", agent="sac", discriminator={"frames": 2}, **NO_CLONING)
    )
    assert can_distill(run) and can_recover(run) and not (can_distill(motion) or can_recover(motion))


def test_an_external_run_is_told_how_it_can_go_on(demos, tmp_path):
    with pytest.raises(irl.TrainingError, match=r"of a new irl\.ExternalEnv"):  # noqa: SIM117
        with irl.ExternalEnv(Dart.observation_space, Dart.action_space, time_limit=2) as outside:
            outside.train(demos, out=tmp_path, **tiny())
            for step in range(100):
                outside.act(np.float32([0.5]))
                outside.report(np.float32([np.nan if step == 50 else 0.5]), 0.0)
