"""Relations between columns: what is found in demos, and what the networks and the files make of it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import irl
from irl.core.batch import Batch
from irl.demos.relations import find_relations
from irl.nets.normalizer import Normalizer
from irl.runs.setup import set_up_imitation
from irl.tasks import reach
from tests.support.runs import assert_resumes_exactly, box_spaces, tiny, tiny_expert

NAMES = ["hand_x", "hand_y", "crate_x", "crate_y", "goal_x", "goal_y", "serial"]
STEPS = 60


def fetching(seed, episodes=5, goal=None):
    """[episodes, steps + 1, 7]: a hand goes to a crate, and carries it to a goal."""
    rng, paths = np.random.default_rng(seed), []
    for _ in range(episodes):
        hand, crate = np.array([0.0, 4.0]), rng.uniform([-1, 5], [1, 6])
        target = rng.uniform([-1, 7], [1, 8]) if goal is None else goal
        serial, rows = 40 + rng.normal(), []
        for _ in range(STEPS + 1):
            rows.append([*hand, *crate, *target, serial])
            holds = np.allclose(hand, crate)
            move = ((target if holds else crate) - hand).clip(-0.15, 0.15)
            hand, crate = hand + move, crate + holds * move
        paths.append(rows)
    return np.array(paths)


def demos_of(paths, actions=None):
    now, following = (part.reshape(-1, paths.shape[-1]) for part in (paths[:, :-1], paths[:, 1:]))
    return irl.Demos.from_arrays(
        now,
        next_observations=following,
        actions=actions,
        episode_ends=STEPS * np.arange(1, len(paths) + 1),
    )


def moves_of(paths):
    return np.diff(paths[..., :2], axis=1).reshape(-1, 2)


def found(paths, actions=None):
    size = paths.shape[-1]
    return find_relations(demos_of(paths, actions), box_spaces(size), np.zeros(size, bool))


def groups_of(relations):
    return sorted((sorted(group.units), group.movable) for group in relations.groups)


def normalizer_of(paths, actions=None, frames=1):
    relations, size = found(paths, actions), paths.shape[-1]
    normalizer = Normalizer(frames * size, related=True, frames=frames)
    rows = torch.tensor(paths).flatten(0, 1).float().repeat(1, frames)
    normalizer.fit([rows], box_spaces(size), relations=relations)
    return normalizer


def distances(normalizer, paths):
    return torch.pdist(normalizer(torch.tensor(paths[:, ::10]).flatten(0, 1).float()))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("with_actions", [True, False])
def test_hand_crate_and_goal_are_tied_along_each_axis(seed, with_actions):
    paths = fetching(seed)
    relations = found(paths, moves_of(paths) if with_actions else None)
    assert groups_of(relations) == [([0, 2, 4], True), ([1, 3, 5], True)]
    assert relations.idle == [6]


@pytest.mark.parametrize("seed", range(4))
def test_a_goal_that_is_reached_only_roughly_is_still_tied(seed):
    paths = fetching(seed)
    goal_x = paths[:, :1, 4]
    paths[..., 4] += 0.8 * goal_x.std() * np.array([[1], [-1], [1], [-1], [0]])
    assert [columns for columns, _ in groups_of(found(paths))] == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("seed", range(4))
def test_one_demo_that_ends_astray_does_not_make_the_coordinates_count(seed):
    paths = fetching(seed)
    paths[0, -10:, :4] += np.linspace(0, 3, 10)[:, None]
    assert groups_of(found(paths)) == [([0, 2, 4], True), ([1, 3, 5], True)]


def test_coordinates_count_where_the_demos_end_in_a_fixed_place():
    paths = fetching(0, goal=np.array([0.5, 7.5]))
    relations = found(paths, moves_of(paths))
    assert groups_of(relations) == [([0, 2], False), ([1, 3], False)]
    assert relations.weights[:4].tolist() == [1] * 4


@pytest.mark.parametrize("seed", range(4))
def test_the_order_and_the_units_of_the_columns_do_not_matter(seed):
    paths, rng = fetching(seed), np.random.default_rng(seed)
    changed = (paths * 10.0 ** rng.integers(-1, 4, 7))[..., rng.permutation(7)]
    plain, other = (distances(normalizer_of(own, moves_of(paths)), own) for own in (paths, changed))
    torch.testing.assert_close(other, plain, atol=1e-3, rtol=1e-3)


def test_distances_are_those_of_the_differences_and_the_weighted_columns():
    paths = fetching(0)
    relations, normalizer = found(paths), normalizer_of(paths)
    rows = paths[:, ::10].reshape(-1, 7)
    inputs = np.hstack([rows @ relations.differences.T, rows / paths.std((0, 1)) * relations.weights])
    torch.testing.assert_close(
        distances(normalizer, paths), torch.pdist(torch.tensor(inputs).float()), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("frames", [1, 2])
def test_moving_the_whole_scene_counts_for_far_less_than_moving_the_crate(frames):
    normalizer = normalizer_of(fetching(0), frames=frames)

    def effect(shift):
        return normalizer(normalizer.mean + torch.tensor(shift * frames)).norm()

    assert 0 < effect([0.2, 0, 0.2, 0, 0.2, 0, 0]) < effect([0, 0, 0.2, 0, 0, 0, 0]) / 10


def test_a_column_that_repeats_another_a_step_late_joins_no_group():
    paths = fetching(0)
    late = np.concatenate([paths[:, :1, :4], paths[:, :-1, :4]], axis=1)
    relations = found(np.dstack([paths, late]))
    assert groups_of(relations) == groups_of(found(paths)) and not relations.weights[7:].any()


@pytest.mark.parametrize("seed", range(6))
def test_no_column_is_lost_where_two_are_noisy_readings_of_one(seed):
    paths = fetching(seed)
    paths = np.dstack([paths, paths[..., 4:6]])
    paths[..., [4, 5, 7, 8]] += np.random.default_rng(seed).normal(0, 0.002, (*paths.shape[:2], 4))
    assert torch.linalg.svdvals(normalizer_of(paths).basis).min() > 1e-3


def test_rounding_residue_is_not_magnified():
    paths = fetching(0)
    residue = 1e-17 * np.random.default_rng(0).normal(size=(5, STEPS + 2, 1)).cumsum(1)
    assert normalizer_of(np.dstack([paths, residue[:, 1:], residue[:, :-1]])).basis.abs().max() < 100


def test_a_cue_that_decides_the_action_is_not_damped():
    paths = fetching(0, episodes=6)
    paths[..., 6] = np.resize([40, 41], 6)[:, None]
    assert found(paths, moves_of(paths)).idle == [6]
    assert found(paths, moves_of(paths) + paths[:, 1:, 6:].reshape(-1, 1) - 40.5).weights[6] == 1


def test_the_legs_of_a_robot_that_walks_to_its_goal_are_not_damped():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (5, 1, 3))
    legs = np.sin(phases + np.arange(STEPS + 1)[:, None] * [0.7, 0.9, 1.3])
    assert found(np.dstack([fetching(0), legs])).idle == [6]


def test_a_contact_in_the_opening_of_one_episode_is_no_place():
    forces = np.zeros((5, STEPS + 1, 2))
    forces[0, 1], forces[:, 20::7] = 1, np.random.default_rng(0).random((5, 6, 1))
    assert found(forces * [1, 0.9]) is None


def test_ample_episodes_damp_no_untied_column():
    assert found(fetching(0, episodes=25)).idle == []


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v5", "Ant-v5", "Pendulum-v1"])
def test_gaits_and_swings_have_none(env):
    demos = irl.record(env, env_kwargs={"max_episode_steps": 200}, episodes=4)
    assert irl.inspect_demos(demos)["relations"] == []


def test_two_episodes_are_too_few():
    assert found(fetching(0, episodes=2)) is None


def test_inspect_names_them():
    paths = fetching(0) * [1, 1, 1, 1, 1000, 1, 1]
    result = irl.inspect_demos(replace(demos_of(paths, moves_of(paths)), columns={"observations": NAMES}))
    assert result["relations"][:3] == [
        "hand_x - crate_x",
        "hand_x - 0.001 * goal_x",
        "crate_x - 0.001 * goal_x",
    ]
    assert "Tied together: hand_y, crate_y, goal_y. Only their differences count." in result.summary()
    assert "disagree on them: serial." in result.summary()


@pytest.fixture(scope="module")
def reaching():
    return irl.record(reach.go_to_goal, "irl/GoalReach-v0", episodes=6)


@pytest.fixture(scope="module")
def related_run(reaching, tmp_path_factory):
    return irl.train(reaching, out=tmp_path_factory.mktemp("related"), **tiny())


@pytest.mark.parametrize(
    ("settings", "related", "demo_rows"),
    [
        ({}, True, 4),
        ({"replay": {"demo_share": 0}}, True, 0),
        ({"task_weight": 0.5}, True, 0),  # the demos lack the env's reward
        ({"relations": "none"}, False, 0),
        ({"relations": "none", "encoder": {"related": True}}, False, 0),  # as in another run's config.json
    ],
)
def test_demos_fill_part_of_a_batch_only_where_they_show_relations(settings, related, demo_rows, reaching):
    trainer = set_up_imitation(reaching, None, tiny(**settings)).build()
    agent = next(learner for learner in trainer.learners if learner.name == "agent")
    assert agent.sampler.demo_rows == demo_rows
    for network in trainer.actor, trainer.signal.saved:
        assert (network.normalizer.basis is not None) == related


def test_a_reward_on_chosen_columns_reads_no_others(reaching):
    net = set_up_imitation(reaching, None, tiny(discriminator={"columns": [0]})).build().signal.saved
    assert net.state(net.normalizer.mean + 1 - torch.eye(12)[0]).abs() < 1e-6


@pytest.mark.parametrize("with_actions", [True, False])
def test_a_run_with_relations_resumes_exactly(with_actions, reaching, tmp_path):
    demos, settings = reaching, tiny()
    if not with_actions:
        demos, settings = replace(reaching, actions=None), tiny(cloning={"steps": 0})
    run = assert_resumes_exactly(partial(irl.train, demos), tmp_path, **settings)
    assert run.config.encoder.related and run.config.replay.guessed != with_actions


def test_only_the_demos_rows_get_guessed_actions(reaching):
    settings = tiny(cloning={"steps": 0})
    trainer = set_up_imitation(replace(reaching, actions=None), None, settings).build()
    list(trainer.rounds())
    agent = next(learner for learner in trainer.learners if learner.name == "agent")
    windows = next(agent.sampler.draw(1)).windows
    first, actions = Batch.unpack(windows[0], trainer.actor.spaces), agent.n_step_batch(windows)[0].action
    assert torch.equal(actions[:12], first.action[:12]) and not first.action[12:].any()
    assert torch.equal(actions[12:], trainer.signal.guess_action(first)[12:]) and actions[12:].all()


def test_the_exported_policy_takes_raw_observations(related_run, reaching, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(irl.export(related_run, out=tmp_path / "policy.onnx"))
    observations = {key: values[:5] for key, values in reaching.observations.items()}
    inputs = dict(
        zip(
            (own.name for own in session.get_inputs()),
            map(observations.get, sorted(observations)),
            strict=True,
        )
    )
    expected, _ = irl.load_policy(related_run).predict(observations, deterministic=True)
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("part", ["actor", "critic"])
def test_a_saved_start_brings_its_relations(part, related_run, tmp_path):
    settings = tiny_expert(start={part: str(related_run.path)})
    run = irl.train_expert("irl/GoalReach-v0", out=tmp_path, **settings)
    ours, theirs = (irl.load_policy(own).actor.normalizer.basis for own in (run, related_run))
    assert torch.equal(ours, theirs)


def test_a_start_without_relations_goes_on_without(related_run, reaching, tmp_path):
    plain = irl.train(reaching, out=tmp_path / "plain", **tiny(relations="none"))
    settings = {"config": related_run.path / "config.json", "start": {"actor": str(plain.path)}}
    assert not irl.train(reaching, out=tmp_path / "next", **settings).config.encoder.related


def test_a_start_with_relations_cannot_go_without(related_run, reaching):
    with pytest.raises(irl.InputError, match="has learned with relations"):
        set_up_imitation(reaching, None, tiny(relations="none", start={"actor": str(related_run.path)}))


def test_inspect_leaves_out_failures_as_training_does(reaching):
    marked = replace(reaching, success=np.float32([1, 1, 0, 0, 0, 0]))
    assert irl.inspect_demos(marked, select="all")["relations"] and not irl.inspect_demos(marked)["relations"]
