import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import irl
from irl.config.layers import merge
from irl.core.table import Table
from irl.replay.buffer import Replay
from irl.runs.setup import set_up_expert, set_up_imitation
from tests.support import envs
from tests.support.experts import point_tasks_expert
from tests.support.runs import flags, tiny, tiny_expert

POINTS, PAIR = "irl/PointTasks-v0", "Homing-v0,StayAlive-v0"


def checkpoint(run):
    arrays = load_file(run.path / "checkpoint/state.safetensors")
    return {name.removeprefix("training/weights/"): array for name, array in arrays.items()}


def task_rates(run):
    return [rate for name, rate in run.metrics[-1].items() if name.startswith("success_rate/")]


@given(
    st.integers(2, 5), st.integers(1, 3), st.integers(1, 9), st.integers(15, 60), st.sampled_from([1, 2.5])
)
def test_every_batch_holds_the_tasks_in_equal_shares(tasks, each, rounds, capacity, recency):
    replay = Replay(Table(capacity, np.zeros(2, bool)), tasks * each, tasks)
    positions = np.arange(rounds * tasks * each)
    replay.add(np.stack([positions, positions % tasks], 1))
    drawn = replay.draw((40, 32), np.random.default_rng(0), recency)
    assert np.array_equal(replay[drawn][..., 0], drawn), "only rows that are still kept"
    assert set(drawn.ravel()) >= set(positions[-capacity:][tasks:])
    for batch in replay[drawn][..., 1].astype(int):
        assert np.ptp(np.bincount(batch, minlength=tasks)) <= 1


def test_each_env_keeps_to_its_task_however_long_its_episodes_are():
    trainer = set_up_expert(PAIR, tiny_expert(steps=200, sac={"n_envs": 3, "warmup_steps": 199})).build()
    list(trainer.rounds())
    rows = trainer.context.latest(200)
    assert rows.terminated[1::2].any() and trainer.collector.n_envs == 4
    assert rows.obs[:, 1:].argmax(1).tolist() == [0, 1] * 100


def test_figures_are_given_for_each_task_and_overall(cli, tmp_path):
    kwargs = json.dumps({"tasks": [{"wage": 1}, {"wage": 3}], "drift": 0, "max_episode_steps": 3})
    arguments = "--env", "StayAlive-v0, StayAlive-v0", "--env-kwargs", kwargs, "--gamma", 0.5
    assert cli("expert", *arguments, "--out", tmp_path, *flags(tiny_expert()))[0] == 0
    result = json.loads(cli("eval", tmp_path, "--episodes", 2, "--json")[1])
    assert (result["episodes"], result["mean_return"], result["discounted_return"]) == (4, 6, 3.5)
    assert result["tasks"]["StayAlive-v0#1"] == {
        "mean_return": 9,
        "discounted_return": 5.25,
        "success_rate": None,
    }
    last = irl.Run(tmp_path).metrics[-1]
    assert (last["eval_return/StayAlive-v0#0"], last["discounted_return/StayAlive-v0#0"]) == (3, 1.75)
    assert "StayAlive-v0#1  9.00" in cli("eval", tmp_path, "--episodes", 1)[1]


def test_demos_of_each_task_count_equally_and_name_the_family(cli, tmp_path):
    irl.record(envs.go_home, "Homing-v0", episodes=3, out=tmp_path / "a.h5")
    irl.record(envs.balance, "StayAlive-v0", episodes=2, out=tmp_path / "b.h5")
    files = [tmp_path / "a.h5", tmp_path / "b.h5"]
    rows = set_up_imitation(files, None, tiny(episodes=2)).target.expert.rows
    assert rows[:, 1:3].argmax(1).tolist() == [0, 1] * 80 and len(rows[::2].unique(dim=0)) <= 50

    code, *_ = cli("train", "--demos", ",".join(map(str, files)), "--out", tmp_path / "run", *flags(tiny()))
    assert code == 0 and irl.Run(tmp_path / "run").config.env == PAIR
    reward, obs = irl.load_reward(tmp_path / "run"), {"observation": np.zeros((2, 1)), "task": np.arange(2)}
    assert np.ptp(reward(obs, np.zeros((2, 1)), obs)) > 0, "the discriminator sees the task"
    assert irl.inspect_demos(files, PAIR)["episodes"] == 5
    with pytest.raises(irl.InputError, match="names is empty"):
        irl.load_demos(f"{files[0]},")
    for demos, env in (files, "Homing-v0"), (files[0], PAIR), (files, f"{PAIR},Homing-v0"):
        with pytest.raises(irl.InputError, match=r"demos are of \d task"):
            irl.train(demos, env, out=tmp_path / "refused")


def test_the_score_and_the_rate_of_ends_weigh_tasks_equally_and_spare_episodes_are_kept():
    falling = irl.record(envs.run_right, "StayAlive-v0", episodes=5)
    staying = irl.record(envs.balance, "StayAlive-v0", episodes=2)
    twice = "StayAlive-v0,StayAlive-v0"
    target = set_up_imitation([falling, staying], twice, tiny()).target
    assert target.mean_return == pytest.approx((falling.returns.mean() + 40) / 2)
    assert target.expert.end_rate == pytest.approx(5 / falling.steps / 2)

    kept = set_up_imitation([falling, staying], twice, tiny(episodes=1)).demos
    assert kept.observations["task"][kept.episode_ends - 1].tolist() == [0, 1, 0, 1, 0, 0, 0]
    own = kept.observations["observation"][kept.observations["task"] == 0]
    assert np.array_equal(own, falling.observations)
    with pytest.raises(irl.InputError, match=r"3 episodes of each task.*\[4, 2\]"):
        set_up_imitation([falling, staying], twice, tiny(episodes=3))


def test_the_test_envs_kwargs_replace_those_of_each_task():
    settings = tiny_expert(env_kwargs={"tasks": [{"wage": 1}, {"wage": 3}]}, test_env_kwargs={"wage": 7})
    with set_up_expert("StayAlive-v0,StayAlive-v0", settings).test_env.make() as env:
        env.reset(seed=1)
        assert env.step(np.zeros(1))[1] == 7


def test_episodes_of_a_familys_recording_are_counted_for_each_task(tmp_path):
    demos = irl.record(point_tasks_expert, POINTS, episodes=2, out=tmp_path / "all.h5")
    assert demos.observations["task"][demos.episode_ends - 1].tolist() == [*range(6)] * 2
    run = irl.train(tmp_path / "all.h5", out=tmp_path / "run", **tiny(episodes=1))
    assert len(checkpoint(run)["target/rows"]) == 6 * 30
    assert irl.measure_recovery(run)["sources"]["expert"]["transitions"] == 6 * 30


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        (["Homing-v0"], {}, "two tasks or more"),
        (["Homing-v0", "Pendulum-v1"], {}, "must share their spaces"),
        (f"{POINTS},{POINTS}", {}, "a family already"),
        (PAIR, {"env_kwargs": {"tasks": [{}]}}, "for each of 2 envs"),
        (PAIR, {"replay": {"priority": 0.5}}, "balance"),
        ("Homing-v0,", {}, "ids is empty"),
        (PAIR, {"agent": "mpc"}, "one env"),
        (PAIR, {"policy": {"trunk": "orthogonal", "hidden": [2]}}, "at least that wide"),
        ("Homing-v0", {"policy": {"trunk": "mixture"}}, "need several tasks"),
        (None, {"config": {"env": "Homing-v0,no_such_module:Other-v0"}}, "would import a module"),
    ],
)
def test_a_family_that_cannot_work_is_refused(env, settings, reason, tmp_path):
    with pytest.raises(irl.InputError, match=reason):
        irl.train_expert(env, out=tmp_path / "run", **settings)


def test_a_list_may_hold_factories_and_a_seed_or_an_option_picks_the_task(tmp_path):
    family = ["Homing-v0", partial(gym.make, "StayAlive-v0")]
    run = irl.train_expert(family, out=tmp_path, **tiny_expert(steps=40))
    assert irl.resume(run, family, steps=48).metrics[-1]["eval_return/StayAlive-v0"] > 0
    env = gym.make(POINTS)
    starts = [env.reset(seed=8), env.reset(), env.reset(seed=8, options={"task": 5})]
    assert [obs["task"] for obs, _ in starts] == [2, 3, 5]


@pytest.mark.parametrize("agent", ["sac", "td3", "ppo"])
def test_a_run_starts_from_a_saved_actor_or_critic(agent, tmp_path):
    settings = tiny_expert(agent=agent, env=PAIR, averaging=0, policy={"trunk": "mixture"})
    source = checkpoint(irl.train_expert(out=tmp_path / "source", **settings))

    def taken_over(part):
        changes = {"steps": 0, "seed": 1, "start": {part: tmp_path / "source"}}
        ours = checkpoint(irl.train_expert(out=tmp_path / part, **merge(settings, changes)))
        names = [name for name in ours if name.startswith(("actor.", "agent.")) and "weight" in name]
        same = [name for name in names if np.array_equal(ours[name], source[name])]
        return {name.removeprefix("agent.").split(".")[0] for name in same}

    assert taken_over("actor") == {"actor"}
    assert taken_over("critic") == ({"critic"} if agent == "ppo" else {"critics", "target_critics"})
    for part, changes in ("actor", {"policy": {"hidden": [9]}}), ("critic", {agent: {"critic_hidden": [9]}}):
        with pytest.raises(irl.InputError, match="the same"):
            irl.train_expert(
                out=tmp_path / "x", start={part: tmp_path / "source"}, **merge(settings, changes)
            )


def test_mt10_runs_by_name_or_says_how_to_install_it(tmp_path):
    try:
        run = irl.train_expert("MT10", out=tmp_path, **tiny_expert(steps=100))
    except irl.InputError as reason:
        assert 'pip install ".[metaworld]"' in str(reason)
    else:
        assert len(task_rates(run)) == 10 and run.config.env == "irl/MT10-v0"


@pytest.mark.parametrize("agent", ["sac", "ppo"])
def test_a_saved_start_brings_its_widths(agent, tmp_path):
    sizes = {"policy": {"hidden": [9]}, agent: {"critic_hidden": [7]}}
    quick = {"agent": agent, "steps": 0, "eval": {"episodes": 1, "random_episodes": 1, "final_episodes": 0}}
    source = irl.train_expert("Homing-v0", out=tmp_path / "source", **sizes, **quick).path
    start = {"actor": source, "critic": source}
    config = irl.train_expert("Homing-v0", out=tmp_path / "run", start=start, **quick).config
    assert (config.policy.hidden, config.agent_settings.critic_hidden) == ((9,), (7,))
