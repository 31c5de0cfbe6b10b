"""Files as other projects saved them. They are kept beside the project, and not in it."""

import pytest

import irl
from irl.runs.setup import set_up_imitation
from tests.support.runs import ROOT

DATA = ROOT.parent / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the third-party files are not at ../shared/data")


@pytest.mark.parametrize(
    ("name", "read", "episodes", "steps", "mean_return"),
    [
        ("imitation_pendulum.npz", {}, 56, 11200, -189.401),
        ("imitation_cartpole.pkl", {}, 57, 26964, 473.053),
        ("stable_baselines_pendulum.npz", {}, 100, 20000, -149.873),
        ("cs285_hopper.pkl", {}, 2, 2000, 3717.513),
        ("cs285_ant.pkl", {}, 2, 2000, 4681.892),
        ("flat_fetch_push.hdf5", {}, 3, 150, -11.667),
        ("flat_maze2d.hdf5", {}, 137, 10000, 0),
        ("padded_reacher.pt", {}, 50, 2500, -4.344),
        ("buffer_reacher.pth", {"horizon": 50}, 100, 5000, -4.355),
        ("buffer_reacher.pth", {"split_at_jumps": True}, 100, 5000, -4.355),
        ("two_csv_cartpole", {"split_at_jumps": True}, 20, 3997, None),
        *((f"minari_hopper/{kind}-v0", {}, 12, 600, 85.198) for kind in ("hdf5", "arrow", "parquet")),
    ],
)
def test_episodes_steps_and_return(name, read, episodes, steps, mean_return):
    found = irl.inspect_demos(DATA / "formats" / name, read=read)
    assert (found["episodes"], found["steps"]) == (episodes, steps)
    assert found["mean_return"] == pytest.approx(mean_return, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("lfs_pointer.npz", "git lfs pull"),
        ("buffer_reacher.pth", "boundaries"),
        ("two_csv_cartpole", "boundaries"),
    ],
)
def test_what_is_missing_is_named(name, missing):
    with pytest.raises(irl.InputError, match=missing):
        irl.load_demos(DATA / "formats" / name)


def test_no_time_out_becomes_absorbing(caplog):
    plan = set_up_imitation(DATA / "formats/cs285_hopper.pkl", "Hopper-v5", {})
    assert plan.target.expert.end_rate == 0 and len(plan.target.expert.rows) == 2000
    assert "Replayed" not in caplog.text


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5"])
def test_true_demos_replay_and_shifted_ones_do_not(env):
    demos = irl.load_demos(DATA / "demos" / f"{env}.hdf5", episodes=2)
    assert irl.inspect_demos(demos, env)["warnings"] == []
    demos.actions[1:] = demos.actions[:-1]
    assert "shifted by one step" in irl.inspect_demos(demos, env)["warnings"][0]


@pytest.mark.parametrize(
    ("folder", "env", "episodes", "least"),
    [
        ("trpo_Hopper-v3", "Hopper-v5", 1, 3500),
        ("ppo_HalfCheetah-v3", "HalfCheetah-v5", 1, 5700),
        ("sac_Pendulum-v1", "Pendulum-v1", 3, -250),
        ("ppo_CartPole-v1", "CartPole-v1", 1, 500),
        ("dqn_CartPole-v1", "CartPole-v1", 1, 500),
    ],
)
def test_zoo_models_give_their_returns(folder, env, episodes, least):
    (model,) = (DATA / "policies" / folder).glob("*.zip")
    assert irl.evaluate(model, env, episodes=episodes)["mean_return"] >= least


@pytest.mark.parametrize("name", ["AdroitHandDoor-v1.human", "Humanoid-v5", "PushT-v0.human"])
def test_a_split_at_jumps_finds_the_resets_among_contacts_and_angles(name):
    demos = irl.load_demos(DATA / "demos" / f"{name}.hdf5")
    joined = irl.load_demos({"obs": demos.observations}, split_at_jumps=True)
    assert joined.lengths.tolist() == demos.lengths.tolist()
