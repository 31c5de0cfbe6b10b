"""What `irl distill` takes, refuses and shows. Whether its reward teaches is in test_teaching.py."""

import dataclasses
import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.cli import summaries
from irl.recovery import retraining
from irl.rewards.saved import FrozenReward
from irl.runs.target import Target
from irl.tasks import reach
from tests.support import envs
from tests.support.experts import homing_pilot
from tests.support.runs import NO_CLONING, ROOT, flags, learned_arrays, tiny, tiny_expert


def test_the_file_serves_every_reader_of_rewards(homing_run, cli, tmp_path):
    file = tmp_path / "reward.safetensors"
    code, out, _ = cli("distill", homing_run.path, "--out", file, "--json")
    assert (code, json.loads(out)["columns"]) == (0, [1])

    reward = irl.load_reward(file)
    env = irl.LearnedReward(gym.make("Homing-v0"), reward)
    obs, _ = env.reset(seed=0)
    assert env.step(np.float32([1]))[1] == reward(obs, None, obs)

    expert = ["expert", "--env", "Homing-v0", "--reward", file, "--out"]
    assert cli(*expert, tmp_path / "whole", *flags(tiny_expert()))[0] == 0
    assert cli(*expert, tmp_path / "resumed", *flags(tiny_expert(steps=48)))[0] == 0
    file.rename(moved := tmp_path / "moved.safetensors")
    irl.resume(tmp_path / "resumed", steps=96)
    assert learned_arrays(tmp_path / "resumed") == learned_arrays(tmp_path / "whole")

    page = tmp_path / "recovery.html"
    code, out, _ = cli("recovery", homing_run.path, "--reward", moved, "--out", page)
    assert code == 0
    assert "column 0" in out
    assert "The curve of each term" in page.read_text()
    assert json.loads(page.with_suffix(".json").read_text())["spearman"] > 0.9


def test_a_seed_gives_one_reward(homing_run, tmp_path):
    found = [
        irl.distill_reward(homing_run.path, out=tmp_path / "r.safetensors", seed=seed, force=True)["terms"]
        for seed in (0, 0, 1)
    ]
    assert found[0] == found[1] != found[2]


def test_names_from_the_demos_are_shown_as_text(cli, tmp_path):
    demos = irl.record("Pendulum-v1", episodes=2)
    names = ["<b>cos</b>", "$sin\\oops$", "rate"]
    table = np.column_stack([np.repeat([0, 1], 200), demos.observations, demos.actions])
    header = ",".join(["episode", *names, "torque"])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header=header, comments="")
    read = {"observations": names, "actions": ["torque"]}
    run = irl.train(tmp_path / "log.csv", "Pendulum-v1", out=tmp_path / "run", **tiny(read=read))

    assert "<b>cos</b>" in cli("distill", run.path, "--out", run.path / "distilled.safetensors")[1]
    irl.report(run.path, out=tmp_path / "report.html")
    irl.ask_preferences(run.path, out=tmp_path / "ask.html", pairs=2)
    for page in ("report.html", "ask.html"):
        assert "&lt;b&gt;cos" in (text := (tmp_path / page).read_text())
        assert "<b>cos" not in text


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"agent": "dqn"}),
        ("Homing-v0", {"agent": "ppo", "policy": {"memory": 4}, **NO_CLONING}),
        ("Homing-v0", {"method": "bc", "steps": 0}),
        ("Homing-v0", {"agent": "mpc"}),
        ("Homing-v0", {"policy": {"frames": 2, "action_repeat": 2}, "subsample": 2}),
        ("irl/GoalReach-v0", {"sac": {"n_envs": 2}}),
        ("irl/PointTasks-v0", {}),
    ],
    ids=str,
)
def test_any_kind_of_run_can_be_distilled(env, settings, tmp_path):
    with gym.make(env) as world:
        steady = np.ones(world.action_space.shape, np.float32)
    policy = {"CartPole-v1": env, "Homing-v0": envs.go_home}.get(env, lambda obs: steady)
    demos = dataclasses.replace(irl.record(policy, env, episodes=6), success=None)  # a steady action fails
    run = irl.train(demos, out=tmp_path / "run", **tiny(**settings))
    result = irl.distill_reward(run.path, out=tmp_path / "r.safetensors", rounds=1, round_steps=30)
    assert sum(result["columns"]) == pytest.approx(1)
    assert len(result["columns"]) == len(result["names"]) == irl.load_reward(result["file"]).spaces.obs_size
    assert len(result["round_matches"]) == 1


def test_a_reward_that_may_read_actions_finds_what_no_state_shows(train, record, tmp_path):
    demos = record(lambda obs: np.float32([0.5, -1]), "Anything-v0", episodes=60)
    run = train(demos, **tiny(cloning={"steps": 300}, compile="never"))
    result = irl.distill_reward(run.path, out=tmp_path / "r.safetensors", inputs="state-action")
    assert {term["name"] for term in result["terms"][:2]} == {"action 0", "action 1"}
    assert sum(result["columns"]) in (0, pytest.approx(1))


@pytest.mark.parametrize(("inputs", "scale"), [("state", 0.3), ("state-action", 0)])
def test_a_fresh_agent_is_as_gentle_as_the_demos_where_the_reward_cannot_ask_it(inputs, scale, tmp_path):
    demos = irl.record(lambda obs: 0.3 * np.sign(envs.go_home(obs)), "Homing-v0", episodes=4)
    run = irl.train(demos, out=tmp_path / "run", **tiny())
    file = irl.distill_reward(run, out=tmp_path / "reward.safetensors", inputs=inputs)["file"]
    agent = irl.train_expert("Homing-v0", reward=file, out=tmp_path / "agent", steps=0)
    assert agent.config.sac.prior_std == pytest.approx(scale)
    correcting = irl.train_expert("Homing-v0", reward=file, base=run, out=tmp_path / "correcting", steps=0)
    assert correcting.config.sac.prior_std == 0


def test_a_run_whose_demos_have_gone_holds_enough(homing_run, tmp_path):
    shutil.copy(homing_run.config.demos, tmp_path / "demos.h5")
    run = irl.train(tmp_path / "demos.h5", out=tmp_path / "run", **tiny())
    (tmp_path / "demos.h5").unlink()
    assert irl.distill_reward(run.path, out=tmp_path / "r.safetensors")["columns"] == [1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rounds", -1], "rounds"),
        (["--round-steps", 10], "needs --rounds"),
        (["--clips", "clips.h5"], "needs --preferences"),
        (["--inputs", "action"], "Unknown inputs"),
        (["--preferences", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_arguments_are_named(homing_run, cli, tmp_path, arguments, cause):
    code, _, error = cli("distill", homing_run.path, "--out", tmp_path / "r.safetensors", *arguments)
    assert (code, cause in error) == (2, True)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(homing_run, tmp_path):
    with pytest.raises(irl.InputError, match="run's own files"):
        irl.distill_reward(homing_run.path, out=homing_run.path / "reward.safetensors", force=True)
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(irl.InputError):
        irl.distill_reward(homing_run.path, out=notes, force=True)
    assert notes.read_text() == "mine"


def test_runs_without_columns_or_demos_are_refused(tmp_path):
    expert = irl.train_expert("Homing-v0", out=tmp_path / "expert", **tiny_expert())
    lamp = irl.train(irl.record(envs.point_at_lamp, "Lamp-v0", episodes=2), out=tmp_path / "lamp", **tiny())
    for run, cause in ((expert, "did not learn from episodes"), (lamp, "cannot read images")):
        with pytest.raises(irl.InputError, match=cause):
            irl.distill_reward(run.path, out=tmp_path / "r.safetensors")


def test_actions_that_the_demos_lack_are_not_fitted(homing_run, tmp_path):
    demos = dataclasses.replace(irl.load_demos(homing_run.config.demos), actions=None)
    run = irl.train(demos, out=tmp_path / "run", **tiny(**NO_CLONING))
    with pytest.raises(irl.InputError, match="hold no actions"):
        irl.distill_reward(run.path, out=tmp_path / "r.safetensors", inputs="state-action")


def test_a_named_goal_needs_only_one_demo(tmp_path):
    demos = irl.record(reach.go_to_goal, "irl/GoalReach-v0", episodes=1)
    run = irl.train(demos, out=tmp_path / "run", **tiny())
    terms = irl.distill_reward(run.path, out=tmp_path / "r.safetensors")["terms"]
    differences = {term["name"] for term in terms if len(term["columns"]) == 2}
    assert differences
    assert differences <= {f"achieved_goal[{axis}] - desired_goal[{axis}]" for axis in range(4)}


def test_an_earlier_releases_run_keeps_its_wanted_ending(tmp_path, monkeypatch):
    state, newer = Target.state, ("episodes", "ends", "end_share")
    monkeypatch.setattr(Target, "state", lambda self: state(self) | dict.fromkeys(newer))
    demos = irl.record(envs.run_right, "FinishFast-v0", episodes=4)
    run = irl.train(demos, out=tmp_path / "run", **tiny(subsample=3))
    assert irl.distill_reward(run.path, out=tmp_path / "r.safetensors")["endings"]["wanted"] == 0


@pytest.mark.parametrize("name", ["family", "planner"])
def test_released_runs_can_be_distilled(name, tmp_path):
    result = irl.distill_reward(ROOT / "tests/released/v4" / name, out=tmp_path / "r.safetensors")
    assert sum(result["columns"]) == pytest.approx(1)


def test_a_column_far_from_zero_is_read_and_retrained_on_as_it_is(tmp_path, monkeypatch):
    def far():
        space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        return gym.wrappers.TransformObservation(
            gym.make("Homing-v0"), lambda obs: obs + np.array([5e6]), space
        )

    demos = irl.record(lambda obs: envs.go_home(obs - 5e6), far, episodes=4)
    run = irl.train(demos, far, out=tmp_path / "run", **tiny())
    result = irl.distill_reward(run.path, far, out=tmp_path / "r.safetensors")
    assert "5000000.80" in summaries.distill(result, {"run": run.path})

    seen, forward = [], FrozenReward.forward
    monkeypatch.setattr(FrozenReward, "forward", lambda *given: seen.append(forward(*given)) or seen[-1])
    irl.measure_recovery(run.path, far, reward=result["file"], retrain_steps=1020, controls=False)
    assert seen[-1].std() > 0.05


@pytest.mark.parametrize("actions", ["multi-discrete", "dict", "unbounded", "simplex"])
def test_any_kind_of_action_can_be_spoiled(actions, tmp_path):
    env = {"env": "irl/Homing-v0", "env_kwargs": {"actions": actions}}
    demos = irl.record(homing_pilot(actions), episodes=4, **env)
    run = irl.train(demos, out=tmp_path / "run", **tiny(method="bc"))
    assert sum(irl.distill_reward(run.path, out=tmp_path / "r.safetensors")["columns"]) == pytest.approx(1)


def test_an_offline_run_needs_an_env_to_play_in(homing_run, tmp_path):
    offline = tiny(method="iql", policy={"head": "mixture", "chunk": 3}, select=[1, 2])
    run = irl.train(homing_run.config.demos, out=tmp_path / "run", **offline)
    assert irl.distill_reward(run.path, out=tmp_path / "r.safetensors")["columns"] == [1]
    run = irl.train(homing_run.config.demos, "none", out=tmp_path / "alone", **offline)
    with pytest.raises(irl.InputError, match="without an env"):
        irl.distill_reward(run.path, out=tmp_path / "s.safetensors")


def test_an_interrupted_round_keeps_the_reward_before_it_and_replaces_no_whole_one(
    homing_run, tmp_path, monkeypatch
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    irl.distill_reward(homing_run, out=(out := tmp_path / "r.safetensors"), seed=1)
    irl.distill_reward(homing_run, out=(expected := tmp_path / "expected.safetensors"))
    whole = out.read_bytes()
    monkeypatch.setattr("irl.recovery.distilling.fresh_agent", interrupt)
    with pytest.raises(KeyboardInterrupt):
        irl.distill_reward(homing_run, out=out, rounds=1, force=True)
    assert out.read_bytes() == whole
    assert (tmp_path / "r-partial-1.safetensors").read_bytes() == expected.read_bytes()


def test_a_method_without_demos_is_named_as_the_cause(tmp_path):
    run = irl.train(env="irl/GoalReach-v0", method="tdm", out=tmp_path / "run", steps=10, eval=tiny()["eval"])
    with pytest.raises(irl.InputError, match="did not learn from episodes"):
        irl.distill_reward(run, out=tmp_path / "r.safetensors")


def test_failures_that_offline_rl_learned_from_are_not_taken_for_the_goal(tmp_path):
    good = irl.record(envs.go_home, "Homing-v0", episodes=2)
    bad = irl.record(lambda obs: envs.go_home(obs, home=-0.5), "Homing-v0", episodes=4)
    demos = [
        dataclasses.replace(own, success=np.full(own.episodes, float(own is good))) for own in (good, bad)
    ]
    run = irl.train(demos, out=tmp_path / "run", **tiny(method="iql", steps=5))
    [term] = irl.distill_reward(run, out=tmp_path / "r.safetensors")["terms"]
    assert term["values"][np.argmax(term["rewards"])] == pytest.approx(0.8, abs=0.05)


class OneWay(gym.Env):
    """Each step forbids the move that was just made."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Dict(
        place=gym.spaces.Box(-9, 9, (1,)), action_mask=gym.spaces.MultiBinary(3)
    )

    def reset(self, *, seed=None, options=None):
        self.steps, self.obs = 0, {"place": np.float32([0]), "action_mask": np.int8([1, 1, 1])}
        return self.obs, {}

    def step(self, action):
        assert self.obs["action_mask"][action]
        self.steps += 1
        self.obs = {
            "place": self.obs["place"] + int(action) - 1,
            "action_mask": np.int8(np.arange(3) != action),
        }
        return self.obs, 0.0, False, self.steps == 8, {}


def test_no_spoiled_policy_takes_a_forbidden_action(tmp_path):
    demos = irl.record(lambda obs: 2 if obs["action_mask"][2] else 1, OneWay, episodes=2)
    run = irl.train(demos, OneWay, out=tmp_path / "run", **tiny(method="bc", steps=0))
    assert irl.distill_reward(run, OneWay, out=tmp_path / "r.safetensors")["terms"][0]["name"] == "place"


@pytest.mark.parametrize(("fps", "gamma"), [(None, 0.99), (4, 0.98), (40, 0.988), (500, 0.995)])
def test_a_fresh_agent_looks_two_seconds_ahead_within_limits(fps, gamma, homing_run, monkeypatch, tmp_path):
    monkeypatch.setattr(envs.Homing, "metadata", envs.Homing.metadata | {"render_fps": fps})
    file = irl.distill_reward(homing_run, out=tmp_path / "reward.safetensors")["file"]
    agent = irl.train_expert("Homing-v0", reward=file, out=tmp_path / "agent", steps=0)
    assert agent.config.gamma == irl.load_reward(file).gamma == gamma


def test_the_control_on_the_true_reward_does_not_get_the_demos_prior(homing_run, monkeypatch, tmp_path):
    priors, train = [], retraining.fresh_agent

    def watched(label, env, config, *more):
        priors.append(config.sac.prior_std)
        return train(label, env, config, *more)

    monkeypatch.setattr(retraining, "fresh_agent", watched)
    file = irl.distill_reward(homing_run, out=tmp_path / "reward.safetensors")["file"]
    irl.measure_recovery(homing_run, reward=file, out=tmp_path / "recovery.html", retrain_steps=20)
    learned, true, constant = priors
    assert learned == constant > true == 0
