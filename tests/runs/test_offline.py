"""Runs that have no env, and what can be done with their policies."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import irl
from irl.core.trees import named_leaves
from irl.demos.inferring import inferred_spaces
from irl.runs.setup import set_up_imitation
from irl.tasks import homing, plants
from irl.tasks.simplex import Simplex
from tests.support import oracle
from tests.support.experts import homing_pilot
from tests.support.runs import flags, learned_arrays, tiny, tiny_expert, untimed, write_sweep

DOCK = "irl/Dock-v0"


@pytest.fixture(scope="module")
def log():
    """Its actions span less than the env's."""
    demos = irl.record(lambda obs: plants.driver(0)(obs).clip(-2, 5), DOCK, episodes=10)
    return replace(demos, env_id=None)


@pytest.fixture(scope="module")
def clone(log, tmp_path_factory):
    return irl.train(log, method="bc", steps=300, out=tmp_path_factory.mktemp("clone"))


@pytest.mark.parametrize(
    ("actions", "kind", "space"),
    [
        ([[0.5, 10], [-1.5, 30]], None, Box(np.float32([-1.5, 10]), np.float32([0.5, 30]))),
        ([1, 3], None, Discrete(3, start=1)),
        ([[1.0], [3.0]], "continuous", Box(1, 3, (1,))),
        ([0, 100], None, Box(0, 100, (1,))),
        ([0, 100], "discrete", Discrete(101)),
        ([[0, 2], [1, 0]], None, MultiDiscrete([2, 3])),
        ([[0.333, 0.666], [1, 0]], None, Simplex(2)),
    ],
)
def test_the_action_space_comes_from_the_demos(actions, kind, space):
    found = inferred_spaces(irl.Demos.from_arrays(np.eye(2), actions=actions), kind).action
    assert found == space and type(found) is type(space)


@pytest.mark.curves
def test_the_command_needs_no_env_and_plots_the_actions(log, cli, tmp_path):
    irl.convert_demos(log, out=tmp_path / "log.h5")
    run = tmp_path / "run"
    code, printed, _ = cli("train", "--demos", tmp_path / "log.h5", *flags(tiny(method="bc", out=run)))
    assert code == 0 and "held-out episodes" in printed and "irl export" in printed
    assert all((run / name).read_bytes().startswith(b"\x89PNG") for name in ("actions.png", "curves.png"))
    code, _, errors = cli("eval", run)
    assert code == 2 and "--env" in errors


def test_whole_episodes_are_held_out_and_never_drawn(log):
    trainer = set_up_imitation(log, None, tiny(method="bc", validation={"share": 0.3})).build()
    held_out = {row.tobytes() for row in trainer.early_stopping.batch.obs.numpy()}
    drawn = {row.tobytes() for row in trainer.context.sample_demos(20_000)[:, :2].numpy()}
    episodes = np.array([row.tobytes() in held_out for row in log.observations]).reshape(10, 60)
    assert episodes.all(1).sum() == episodes.any(1).sum() == 3
    assert len(drawn) == 7 * 60 and not drawn & held_out


def test_cloning_stops_when_it_only_memorises_and_keeps_its_best_weights(tmp_path, trainers):
    rng = np.random.default_rng(0)
    obs, noise = rng.normal(size=(2, 100, 3))
    actions = obs + 2 * noise
    demos = irl.Demos.from_arrays(obs, actions=actions, next_observations=obs + 1, episode_ends=[50, 100])
    pace = {"validation": {"every": 50, "patience": 4, "share": 0.3}, "log": {"every": 50}}
    run = irl.train(demos, method="bc", out=tmp_path, compile="never", **pace)
    errors = [row["validation_error"] for row in run.metrics]
    assert run.finished and run.metrics[-1]["stopped"] and len(errors) < 8 and errors[-1] > 1.1 * min(errors)

    policy = irl.load_policy(run)
    misses = policy.spaces.encode_action(policy.predict(obs, deterministic=True)[0])
    held_out = trainers[0].context.expert_data.held_out(100)
    saved = np.square(misses - policy.spaces.encode_action(actions))[held_out].mean()
    kept = [error for error in errors if error <= 0.85 * min(errors) + 0.15 * errors[0] + 1e-6][-1]
    assert saved == pytest.approx(kept, rel=1e-4) and saved < errors[-1]


def test_cloning_keeps_its_last_weights_if_the_held_out_error_never_falls(tmp_path):
    obs = np.tile(np.linspace(-1, 1, 20), 6)[:, None]
    demos = irl.Demos.from_arrays(obs, actions=obs, episode_ends=np.arange(20, 121, 20))
    settings = {"method": "bc", "validation": {"every": 50, "patience": 3, "share": 0.5}, "compile": "never"}
    held_out = set_up_imitation(demos, None, settings).target.expert.cloned.held_out(120)
    contrary = obs.copy()
    contrary[held_out] *= -1
    run = irl.train(replace(demos, actions=contrary), out=tmp_path, **settings)
    assert np.abs(irl.load_policy(run).predict(obs, deterministic=True)[0] - obs).mean() < 0.1


@pytest.mark.parametrize(
    ("method", "policy"),
    [("bc", {"head": "flow", "chunk": 2}), ("marwil", {"head": "mixture"}), ("iql", {"frames": 2})],
)
def test_a_stopped_run_ends_as_an_unbroken_one_even_from_a_long_log(
    method, policy, log, tmp_path, monkeypatch
):
    settings = tiny(
        method=method, policy=policy, steps=100, validation={"every": 50}, checkpoint={"every": 50}
    )
    unbroken = irl.train(log, out=tmp_path / "unbroken", **settings)

    def fail(row):
        if row["step"] == 100:
            raise ZeroDivisionError

    monkeypatch.setattr("irl.demos.expert.MOST_PACKED_BYTES", 0)
    with pytest.raises(ZeroDivisionError):
        irl.train(log, out=tmp_path / "broken", callback=fail, **settings)
    resumed = irl.resume(tmp_path / "broken")
    assert learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    assert irl.resume(resumed, steps=110).metrics[-1]["step"] == 110


def test_an_env_gives_the_policy_a_score_unless_it_does_not_fit(clone):
    assert irl.evaluate(clone, DOCK, episodes=3)["score"] > 0.5
    with pytest.raises(irl.InputError, match=r"learned from demos with the observation space Box\(2,\)"):
        irl.evaluate(clone, "Pendulum-v1")


def test_an_online_run_starts_from_the_same_actions_within_the_envs_wider_bounds(log, clone, tmp_path):
    run = irl.train(log, DOCK, start={"actor": clone}, steps=0, eval={"episodes": 1}, out=tmp_path)
    offline, online = (
        irl.load_policy(own).predict(log.observations, deterministic=True)[0] for own in (clone, run)
    )
    assert irl.load_policy(run).spaces.action == Box(-10, 10, (1,))
    assert np.abs(online - offline).mean() < 0.1 * offline.std()


@pytest.mark.parametrize(
    ("policy", "cause"), [({"head": "flow"}, "the flow head"), ({"chunk": 3}, "chunks of 3 actions")]
)
def test_online_training_names_the_policies_that_it_cannot_take(policy, cause, log, tmp_path):
    offline = irl.train(log, out=tmp_path / "offline", **tiny(method="bc", policy=policy))
    with pytest.raises(irl.InputError, match=f"{cause} is learned only offline"):
        irl.train(log, DOCK, start={"actor": offline}, out=tmp_path / "online")
    with pytest.raises(irl.InputError, match=f"{cause} is learned only offline"):
        irl.train_expert(DOCK, out=tmp_path / "online", **tiny_expert(policy=policy))


def test_a_run_without_an_env_can_be_reported(clone, tmp_path):
    assert "offline" in irl.report([clone], out=tmp_path / "report.html")[0].read_text()


@pytest.mark.slow
def test_runs_without_an_env_can_be_swept(log, tmp_path):
    irl.convert_demos(log, out=tmp_path / "log.h5")
    file = write_sweep(tmp_path / "sweep.toml", tiny(method="bc", demos=str(tmp_path / "log.h5")))
    assert len(irl.sweep(file, out=tmp_path / "runs", jobs=1)["finished"]) >= 1


@pytest.mark.parametrize(
    ("actions", "policy"),
    [
        ("simplex", {"head": "mixture", "chunk": 2}),
        ("unbounded", {"head": "flow", "chunk": 3, "frames": 2, "flow_steps": 2}),
        ("dict", {"chunk": 2}),
        pytest.param("multi-binary", {}, marks=pytest.mark.slow),
    ],
)
def test_the_export_acts_as_predict_does(actions, policy, tmp_path):
    demos = irl.record(homing_pilot(actions), "irl/Homing-v0", env_kwargs={"actions": actions}, episodes=2)
    loaded = irl.load_policy(irl.train(demos, out=tmp_path / "run", **tiny(method="bc", policy=policy)))
    oracle.scramble(loaded.actor)
    session = onnxruntime.InferenceSession(irl.export(loaded, out=tmp_path / "policy.onnx"))
    state, kept = None, {own.name: np.zeros((9, own.shape[1]), "f4") for own in session.get_inputs()[1:]}
    for obs in np.random.default_rng(0).normal(size=(4, 9, 2)).astype("f4"):
        expected, state = loaded.predict(obs, state, deterministic=True)
        names, leaves = zip(*named_leaves(expected, "action"), strict=True)
        outputs = [*(name.replace("/", ".") for name in names), *(f"next_{name}" for name in kept)]
        found = session.run(outputs, {"observation": obs, **kept})
        for ours, theirs in zip(leaves, found, strict=False):
            np.testing.assert_allclose(theirs, ours, atol=1e-5, rtol=1e-4)
            assert len(np.unique(ours)) > 1
        kept = dict.fromkeys(kept, found[-1])


@pytest.mark.parametrize("actions", homing.CONTROLS)
def test_each_kind_of_action_goes_through_a_file_and_adversarial_training(actions, tmp_path):
    env = gym.make("irl/Homing-v0", actions=actions)
    irl.record(
        homing_pilot(actions), env.spec.id, env_kwargs=env.spec.kwargs, episodes=3, out=tmp_path / "d.h5"
    )
    offline = irl.train(tmp_path / "d.h5", "none", out=tmp_path / "offline", **tiny(method="iql", steps=5))
    run = irl.train(tmp_path / "d.h5", out=tmp_path / "run", **tiny(method="airl", steps=48))
    obs, _ = env.reset(seed=0)
    for own in (offline, run):
        assert env.action_space.contains(action := irl.load_policy(own).predict(obs)[0])
    assert np.isfinite(irl.load_reward(run)(obs, action, obs))
    if run.config.agent == "ppo":
        with pytest.raises(irl.InputError, match=r"sac cannot learn actions that hold several choices.*ppo"):
            irl.train(tmp_path / "d.h5", out=tmp_path / "sac", agent="sac")


@pytest.mark.parametrize("trusted", [False, True])
def test_ends_at_one_step_are_time_outs_to_a_critic_unless_they_are_trusted(trusted, tmp_path, trainers):
    rows = np.arange(60.0)[:, None]
    log = {"obs": rows, "next_obs": rows + 1, "actions": np.sin(rows), "rewards": np.ones(60)}
    log["terminals"] = np.arange(60) % 20 == 19
    irl.train(log, method="iql", steps=1, trust_demos=trusted, out=tmp_path)
    context = trainers[0].context
    assert (context.unpack(context.demos.latest(60)).terminated == 1).any() == trusted
