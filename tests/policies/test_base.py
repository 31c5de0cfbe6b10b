"""A correction to a frozen base: how it starts, what it stores, and every kind of base."""

import logging
import shutil
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import irl
from irl.config.default import PolicyConfig
from irl.config.layers import merge
from irl.core.batch import Batch
from irl.errors import InputError
from irl.nets.heads import new_actor
from irl.runs.settling import Given
from irl.runs.setup import set_up_imitation
from tests.support import envs
from tests.support.runs import assert_resumes_exactly, box_spaces, flags, tiny, tiny_expert

NAME = "tests.support.envs:stop_short"
PLACES = np.linspace(-1, 1, 7, dtype=np.float32)[:, None]
CORRECTING = tiny(cloning={"steps": 0})


class StopShort(torch.nn.Module):
    def forward(self, obs):
        return (3 * (0.68 - obs)).clamp(-1, 1)


@pytest.fixture(scope="module")
def demos():
    return irl.record(envs.go_home, "Homing-v0", episodes=4)


@pytest.fixture(scope="module")
def run(demos, tmp_path_factory):
    return irl.train(demos, base=NAME, out=tmp_path_factory.mktemp("base") / "run", **CORRECTING)


@pytest.fixture(scope="module")
def chunked(demos, tmp_path_factory):
    settings = tiny(
        method="bc", steps=50, policy={"head": "flow", "chunk": 3, "frames": 2}, cloning={"steps": 0}
    )
    return irl.train(demos, "none", out=tmp_path_factory.mktemp("chunked") / "run", **settings)


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    """With a fixed batch of one, and an input of another name, as other programs export them."""
    import onnx.parser

    file = tmp_path_factory.mktemp("onnx") / "base.onnx"
    text = """<ir_version: 8, opset_import: ["": 13]> short (float[1, 1] obs) => (float[1, 1] out)
    <float home = {0.68}, float gain = {3}, float low = {-1}, float high = {1}>
    { way = Sub(home, obs)  push = Mul(gain, way)  out = Clip(push, low, high) }"""
    onnx.save(onnx.parser.parse_model(text), file)
    return file


def actions_of(policy):
    return policy.predict(PLACES, deterministic=True)[0]


def test_the_correction_starts_at_nothing_and_keeps_to_its_bound():
    actor = new_actor(box_spaces(3, 2), PolicyConfig(correction=0.125)).requires_grad_(False)
    obs = torch.cat([torch.rand(50, 2) * 2 - 1, torch.randn(50, 3)], 1)
    assert torch.equal(actor.act(obs), obs[:, :2])
    wild = actor.act(obs, 100 * torch.randn(50, 2))
    assert (wild - obs[:, :2]).abs().max() == pytest.approx(0.25)
    assert wild.abs().max() == 1


def test_a_run_starts_as_its_base_and_compares_itself_with_it(run):
    start = irl.load_policy(run.path / "checkpoint/clone.safetensors", base=NAME)
    np.testing.assert_allclose(actions_of(start), envs.stop_short(PLACES), atol=1e-6)
    assert not np.allclose(actions_of(irl.load_policy(run, base=NAME)), envs.stop_short(PLACES), atol=1e-4)
    assert "The base alone reached" in run.verdict


def test_the_base_is_asked_once_for_each_state_and_its_answers_are_stored(demos):
    calls = []

    def counted(obs):
        calls.append(obs)
        return envs.stop_short(obs)

    trainer = set_up_imitation(demos, None, CORRECTING, Given(base=counted)).build()
    assert len(calls) == demos.steps + demos.episodes
    calls.clear()
    list(trainer.rounds())
    assert len(calls) == 96 + 4  # with the start of each episode
    context = trainer.context
    for rows in (context.replay.latest(96), context.demos.latest(demos.steps)):
        batch = Batch.unpack(rows, context.spaces)
        for obs in (batch.obs, batch.next_obs):
            np.testing.assert_allclose(obs[:, :1], envs.stop_short(obs[:, 1:].numpy()), atol=1e-6)


@pytest.mark.parametrize(("episodes", "subsample", "lessons"), [(1, 1, 1), (2, 1, 2), (3, 5, 1.5)])
def test_the_anchor_fades_only_as_far_as_the_demos_warrant(demos, episodes, subsample, lessons, tmp_path):
    """Each demo has 25 steps."""
    settings = merge(CORRECTING, {"cloning": {"anchor_episodes": 0.01}, "subsample": subsample})
    run = irl.train(demos, base=NAME, episodes=episodes, out=tmp_path / "run", **settings)
    assert run.metrics[-1]["anchor/weight"] == pytest.approx(100 * np.exp(-lessons), rel=1e-3)


def relations_beside(base, episodes, steps=1600):
    demos = irl.record(envs.fetch, "Fetch-v0", episodes=episodes)
    setup = set_up_imitation(demos, None, CORRECTING | {"steps": steps}, Given(base=base))
    return setup.target.expert.relations


def ties(relations):
    return sorted(sorted(group.units) for group in relations.groups)


def test_a_base_shows_the_relations_that_one_demo_cannot():
    assert ties(relations_beside(envs.fetch, episodes=1)) == [[0, 2, 4], [1, 3, 5]]
    assert relations_beside(envs.fetch, episodes=1, steps=1599) is None  # ten episodes have 400


def test_a_base_that_never_reaches_the_goal_neither_damps_nor_unties_it():
    def only_grasps(obs):
        return envs.fetch(np.r_[obs[:4], obs[2:4]])

    relations = relations_beside(only_grasps, episodes=1)
    assert ties(relations) == [[0, 2], [1, 3]] and relations.weights[4:].tolist() == [1, 1]
    assert ties(relations_beside(only_grasps, episodes=4)) == [[0, 2, 4], [1, 3, 5]]


def test_the_reward_needs_no_base(run):
    assert irl.load_reward(run)(PLACES, PLACES, PLACES).shape == (7,)


def test_every_command_takes_the_base_again(run, cli, tmp_path):
    shutil.copytree(run, folder := tmp_path / "run")
    commands = [
        ["eval", "--episodes", 1],
        ["record", "--episodes", 1, "--out", tmp_path / "more.h5"],
        ["resume", "--add-demos", tmp_path / "more.h5", "--steps", 120],
        ["distill", "--out", tmp_path / "reward.safetensors"],
        ["recovery", "--retrain-steps", 30, "--no-controls"],
    ]
    for command, *others in commands:
        code, _, error = cli(command, folder, *others)
        assert code == 2 and f"--base {NAME}" in error
        assert cli(command, folder, *others, "--base", NAME)[0] == 0


def test_a_policy_of_our_own_is_stored_whole_with_its_state(demos, chunked, tmp_path):
    shutil.copytree(chunked, base := tmp_path / "base")
    job = partial(irl.train, demos, base=base)
    run = assert_resumes_exactly(job, tmp_path, meanwhile=partial(shutil.rmtree, base), **CORRECTING)
    returns = [
        irl.evaluate(own, "Homing-v0", episodes=2)["returns"]
        for own in (chunked, run.path / "checkpoint/clone.safetensors")
    ]
    assert returns[0] == pytest.approx(returns[1], abs=1e-4)

    policy, state = irl.load_policy(run), None
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    exported = np.zeros((7, session.get_inputs()[-1].shape[1]), np.float32)
    for step in range(4):
        wanted, state = policy.predict(PLACES + step / 9, state, deterministic=True)
        found, exported = session.run(None, {"observation": PLACES + step / 9, "state": exported})
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_an_onnx_base_is_found_again_and_joins_the_export(demos, run, onnx_file, tmp_path):
    shutil.copy(onnx_file, base := tmp_path / "base.onnx")
    own = irl.train(demos, base=base, out=tmp_path / "run", **CORRECTING)
    wanted = actions_of(irl.load_policy(run, base=NAME))
    np.testing.assert_allclose(actions_of(irl.load_policy(own)), wanted, atol=1e-3)
    with pytest.raises(InputError, match="input"):
        irl.export(own, out=base, force=True)
    exported = irl.load_policy(irl.export(own, out=tmp_path / "policy.onnx"))
    np.testing.assert_allclose([exported.predict(place)[0] for place in PLACES], wanted, atol=1e-3)

    base.write_bytes(base.read_bytes() + b"\x32\x01x")  # a field of text
    with pytest.raises(InputError, match="has changed since"):
        irl.load_policy(own)
    base.unlink()
    with pytest.raises(InputError, match="is gone"):
        irl.load_policy(own)


def test_a_function_stays_outside_the_export(run, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        session = onnxruntime.InferenceSession(irl.export(run, base=NAME, out=tmp_path / "policy.onnx"))
    assert "base_action" in caplog.text
    (found,) = session.run(None, {"observation": PLACES, "base_action": envs.stop_short(PLACES)})
    np.testing.assert_allclose(found, actions_of(irl.load_policy(run, base=NAME)), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_runs_only_on_the_users_word(tmp_path):
    torch.jit.script(StopShort()).save(base := tmp_path / "base.pt")
    run = irl.train_expert("Homing-v0", base=base, out=tmp_path / "run", **tiny_expert())
    assert actions_of(irl.load_policy(run, base=base)).shape == (7, 1)
    from_config = partial(irl.train_expert, config=run.path / "config.json", out=tmp_path / "again")
    for load in (partial(irl.load_policy, run), from_config):
        with pytest.raises(InputError, match=r"TorchScript.*name it yourself"):
            load()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base": "Pendulum-v1"}, "base does not fit the env"),
        ({"base": lambda obs: [0, 0]}, r"base gave no action.*shape \(2,\)"),
        ({"base": lambda obs: obs[5]}, "base gave no action.*IndexError"),
        ({"base": lambda obs: obs * np.nan}, "base gave no action.*nan"),
        ({"agent": "ppo"}, "--agent sac"),
        ({"policy": {"frames": 2}}, "cannot be combined with policy.frames"),
        ({"cloning": {"steps": 5}}, "cannot be combined with start.actor or cloning.steps"),
        ({"base": None, "policy": {"correction": 0.2}}, "none is given"),
    ],
)
def test_what_cannot_be_corrected_is_refused_before_anything_is_written(demos, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        irl.train(demos, out=tmp_path / "run", **CORRECTING | {"base": NAME} | changes)
    assert not (tmp_path / "run").exists()


def test_a_folder_that_cannot_be_made_is_refused_before_the_base_plays(demos, tmp_path):
    calls = []
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match=r"Cannot make the folder .*notes is not a folder"):
        irl.train(demos, base=calls.append, out=tmp_path / "notes/runs/first", **CORRECTING)
    assert not calls


def test_a_damaged_or_unfit_onnx_file_is_named(demos, onnx_file, tmp_path):
    (damaged := tmp_path / "damaged.onnx").write_bytes(onnx_file.read_bytes()[:60])
    with pytest.raises(InputError, match=r"damaged\.onnx is cut off"):
        irl.train(demos, base=damaged, out=tmp_path / "run", **CORRECTING)
    with pytest.raises(InputError, match=r"base\.onnx does not take this observation"):
        irl.evaluate(onnx_file, "Pendulum-v1")


def test_a_device_gets_the_bases_action_with_little_noise(demos, tmp_path):
    gaps = []

    class Device(gym.Wrapper):
        def step(self, action):
            gaps.append(abs(action[0] - envs.stop_short(self.unwrapped.x)))
            return super().step(action)

    settings = CORRECTING | {"sac": {"warmup_steps": 95}, "gate": {"noise": 0.02, "margin": 1}}
    irl.train(demos, Device(gym.make("Homing-v0")), base=NAME, single_env=True, out=tmp_path, **settings)
    assert 0.01 < max(gaps) < 0.06


def test_a_base_is_corrected_from_images_and_from_the_command_line(cli, tmp_path):
    irl.record(envs.point_at_lamp, "Lamp-v0", episodes=3, out=tmp_path / "demos.h5")
    inputs = "--demos", tmp_path / "demos.h5", "--base", "tests.support.envs:point_at_lamp"
    code, printed, _ = cli("train", *inputs, "--out", tmp_path / "run", *flags(CORRECTING))
    assert code == 0 and "--base tests.support.envs:point_at_lamp" in printed


def test_a_run_that_falls_behind_its_base_ends_as_the_base(tmp_path):
    astray = irl.record(partial(envs.go_home, home=0.2), "Homing-v0", episodes=4)
    settings = merge(CORRECTING, {"steps": 400, "cloning": {"anchor_weight": 0, "weight": 100}})
    settings["eval"] = {"episodes": 5, "every": 10**6, "final_episodes": 10}
    run = irl.train(replace(astray, rewards=None), base=envs.go_home, out=tmp_path / "run", **settings)
    first, last = run.metrics[0]["eval_return"], run.metrics[-1]["eval_return"]
    assert last < first - 1 and run.eval_return > (first + last) / 2
    assert "the run's policy is the base, uncorrected" in run.verdict
    np.testing.assert_allclose(
        actions_of(irl.load_policy(run, base=envs.go_home)), envs.go_home(PLACES), 1e-6
    )
