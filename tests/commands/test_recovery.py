import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.config.default import PolicyConfig
from irl.config.resolve import resolve_imitation, with_agent
from irl.config.schema import Config
from irl.config.traits import Traits
from irl.recovery import retraining
from irl.recovery.retraining import _as_expert
from tests.support import envs
from tests.support.runs import NO_CLONING, learned_arrays, tiny


def test_demos_from_memory_travel_with_the_run(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path / "a", **tiny(steps=30, episodes=3))
    assert learned_arrays(irl.train(config=run.path / "config.json", out=tmp_path / "b")) == learned_arrays(
        run
    )
    found = irl.measure_recovery(shutil.move(run, tmp_path / "moved"))
    assert found["sources"]["expert"]["transitions"] == 40
    assert found["pearson"] is None and "same on every step" in found["notes"][0]


@pytest.mark.parametrize(("subsample", "held_out"), [(1, None), (4, 120)])
def test_only_rows_that_training_never_saw_are_held_out(subsample, held_out, line_demos, tmp_path):
    found = irl.measure_recovery(irl.train(line_demos, out=tmp_path, **tiny(steps=30, subsample=subsample)))
    assert found["sources"].get("expert", {}).get("transitions") == held_out


def test_the_held_out_episodes_are_those_of_the_selection(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny(steps=30, select=[2, 3], episodes=1))
    assert irl.measure_recovery(run)["sources"]["expert"]["transitions"] == line_demos.lengths[3]


def test_another_env_or_other_demos_are_not_taken_for_the_runs_own(tmp_path):
    irl.record(envs.balance, "StayAlive-v0", episodes=2, out=tmp_path / "d.h5")
    run = irl.train(tmp_path / "d.h5", out=tmp_path / "run", **tiny(steps=30, episodes=1))
    with pytest.raises(irl.InputError, match="trained on StayAlive-v0, not on FinishFast-v0"):
        irl.measure_recovery(run, "FinishFast-v0")
    irl.record(envs.run_right, "StayAlive-v0", episodes=2, out=tmp_path / "d.h5", force=True)
    found = irl.measure_recovery(run)
    assert "expert" not in found["sources"] and "does not hold the demos" in found["notes"][0]


def shaped_like(reward):
    """Twice a learned reward, less 5, with a potential that dwarfs it."""

    def potential(obs):
        return 20 * np.sin(3 * obs[:, 0]) + obs[:, 2] ** 2

    return lambda obs, action, next_obs: (
        2 * reward(obs, action, next_obs) - 5 + reward.gamma * potential(next_obs) - potential(obs)
    )


def test_scale_and_shaping_spoil_the_correlation_and_leave_the_distances(airl_run, tmp_path):
    true = shaped_like(irl.load_reward(airl_run))
    found = irl.measure_recovery(airl_run, true_reward=true, out=tmp_path / "page.html")
    assert found["pearson"] < 0.5 and found["epic_interval"][1] < 0.02 and found["dard_interval"][1] < 0.02
    assert found["starc"] is None and any("differs from the env's reward" in n for n in found["notes"])


@pytest.mark.pictures
def test_the_command_writes_a_page_and_its_numbers_and_replaces_neither(airl_run, cli, tmp_path):
    run = shutil.copytree(airl_run, tmp_path / "run", ignore=shutil.ignore_patterns("recovery*"))
    (run / "recovery.json").write_text("earlier")
    code, printed, _ = cli("recovery", run, "--columns", 2, 0, "--json")
    found, stored = json.loads(printed), json.loads((run / "recovery-2.json").read_text())
    assert code == 0 and (run / "recovery.json").read_text() == "earlier"
    assert 0 < found["epic_interval"][0] < stored["epic"] == found["epic"] < found["epic_interval"][1] < 1
    assert found["retrain_score"] is None and found["transfer_score"] is None
    assert stored["format_version"] == 1 and (run / "recovery-2.html").read_text().count("<img") == 3


@pytest.mark.slow
@pytest.mark.learning
def test_transfer_is_scored_between_chance_and_the_true_rewards_agent(record, train, seed):
    run = train(record(envs.go_home, "Homing-v0", episodes=2), steps=30, **NO_CLONING)
    found = irl.measure_recovery(run, transfer_env_kwargs={"home": -0.8}, transfer_steps=1600, seed=seed)
    returns = {name: row["return"] for name, row in found["transfer"]["agents"].items()}
    learned, true, constant, moved, chance = returns.values()
    assert found["transfer_score"] == pytest.approx((learned - chance) / (true - chance))
    assert true > max(constant, moved, chance + 8) and found["retrain"] is None
    assert found["epic"] is None and any("--true-reward" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transfer_env": "Homing-v0"}, "The reward"),
        ({"transfer_steps": 5}, "needs --transfer-env"),
        ({"agent": "ppo"}, "needs --retrain-steps"),
        ({"agent": "pop", "retrain_steps": 5}, "Unknown agent 'pop'"),
        ({"columns": [0, 3]}, "from 0 to 2"),
        ({"out": "page.pdf"}, "end in .html"),
        ({"true_reward": "tests.support.envs:nothing"}, "nothing"),
        ({"true_reward": lambda obs, action, next_obs: 1.0}, "gave the shape"),
    ],
)
def test_a_study_that_cannot_be_made_is_refused(arguments, message, airl_run):
    with pytest.raises(irl.InputError, match=message):
        irl.measure_recovery(airl_run, **arguments)


def test_fresh_agents_of_another_kind_bring_their_own_policy(airl_run, tmp_path):
    fresh = with_agent(airl_run.config, "ppo", Traits())
    assert (fresh.policy.activation, fresh.averaging, fresh.gamma) == ("tanh", 0, airl_run.config.gamma)
    found = irl.measure_recovery(airl_run, agent="ppo", retrain_steps=24, out=tmp_path / "page.html")
    assert found["retrain"]["agent"] == "ppo" and found["retrain_score"] is not None


def test_fresh_agents_get_what_a_random_start_needs_though_the_run_had_a_clone(
    line_demos, tmp_path, monkeypatch
):
    run, fresh = irl.train(line_demos, out=tmp_path, **tiny(steps=30, distill=False)), []
    build = retraining.build_trainer
    monkeypatch.setattr(
        retraining,
        "build_trainer",
        lambda config, *rest, **own: fresh.append(config) or build(config, *rest, **own),
    )
    irl.measure_recovery(run, retrain_steps=24)
    assert not run.config.sac.centering and {config.sac.centering for config in fresh} == {True}


def test_a_fresh_agent_of_another_kind_gets_what_the_method_asks_of_that_kind():
    config = resolve_imitation({"method": "concave", "agent": "ppo"}, Traits())
    assert with_agent(config, "sac", Traits()).sac.backup_entropy


def test_force_replaces_an_earlier_study_and_no_page_of_the_users(airl_run, tmp_path):
    run = shutil.copytree(airl_run, tmp_path / "run", ignore=shutil.ignore_patterns("recovery*"))
    (run / "recovery.html").write_text("mine")
    with pytest.raises(irl.InputError, match="is not a recovery page"):
        irl.measure_recovery(run, out=run / "recovery.html", force=True)
    written = [irl.measure_recovery(run, force=True)["files"][0] for _ in range(2)]
    assert written == [str(run / "recovery-2.html")] * 2 and (run / "recovery.html").read_text() == "mine"


def test_the_numbers_never_replace_another_kind_of_file(airl_run):
    with pytest.raises(irl.InputError, match="is not the numbers of a recovery page"):
        irl.measure_recovery(airl_run, out=airl_run.path / "config.html", force=True)


@pytest.mark.parametrize("attribute", [0.0, lambda: 0.0], ids=["number", "other method"])
def test_an_envs_own_use_of_the_name_true_reward_does_no_harm(attribute, airl_run, tmp_path):
    def make():
        env = gym.Wrapper(gym.make("Pendulum-v1"))
        env.true_reward = attribute
        return env

    found = irl.measure_recovery(airl_run, make, out=tmp_path / "page.html")
    assert found["epic"] is None and -1 <= found["pearson"] <= 1


def test_demos_without_actions_are_judged_by_their_logged_rewards(tmp_path):
    full = irl.record("Pendulum-v1", episodes=2)
    states = irl.Demos.from_arrays(full.observations, rewards=full.rewards, truncated=full.truncated)
    run = irl.train(states, "Pendulum-v1", out=tmp_path, **tiny(steps=30, episodes=1, cloning={"steps": 0}))
    found = irl.measure_recovery(run)
    assert found["sources"]["expert"]["transitions"] == 199 and 0 < found["epic"] < 1


def test_a_true_reward_that_is_undefined_between_real_states_costs_only_a_map(airl_run, tmp_path):
    def on_the_circle(obs, action, next_obs):
        return np.where(np.hypot(obs[:, 0], obs[:, 1]) > 0.99, obs[:, 0], np.nan)

    found = irl.measure_recovery(airl_run, true_reward=on_the_circle, out=tmp_path / "page.html")
    assert 0 < found["epic"] < 1 and any("only visited cells" in note for note in found["notes"])


def test_a_reward_with_endings_has_exact_distances_on_a_finite_mdp(tmp_path):
    run = irl.train(env="irl/Gridworld-v0", out=tmp_path, **tiny())
    assert 0 < irl.measure_recovery(run)["starc"] <= 2


@pytest.mark.parametrize(("hidden", "expected"), [((64, 64), (128, 128)), ((256, 256), (256, 256))])
def test_the_true_rewards_agent_is_wide_for_many_joints_unless_a_width_was_chosen(hidden, expected):
    config = Config(agent="sac", policy=PolicyConfig(hidden=hidden))
    assert _as_expert(config, Traits(action_size=6)).policy.hidden == expected
