"""Goals, tasks and cameras reach the policy, or training is refused."""

import io
import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Text
from PIL import Image

import irl
from irl.runs.setup import set_up_imitation
from tests.support import demo_files as files
from tests.support.demo_files import flat, lerobot_dataset, make_episodes, path_of

LENGTHS = (4, 3, 5)
EPISODES = make_episodes(LENGTHS)
GOALS = np.arange(6.0).reshape(3, 2)
ROW_GOALS = GOALS.repeat(LENGTHS, axis=0)
BC = {"method": "bc"}


def padded(array):
    return np.pad(array, [(0, 5 - len(array))] + [(0, 0)] * (array.ndim - 1))


def stacked():
    paths = [path_of(episode) for episode in EPISODES]
    return {key: np.stack([padded(path[key]) for path in paths]) for key in paths[0]} | {"lengths": LENGTHS}


def listed(goal):
    pairs = zip(EPISODES, GOALS, strict=True)
    return [{"obs": own.obs, "act": own.actions, "goal": goal(own, value)} for own, value in pairs]


@pytest.mark.parametrize(
    "source",
    [
        flat(EPISODES) | {"desired_goal": ROW_GOALS},
        flat(EPISODES) | {"goals": GOALS},
        flat(EPISODES) | {"goal_x": ROW_GOALS[:, 0], "goal_y": ROW_GOALS[:, 1], "goal_reached": np.ones(12)},
        stacked() | {"goal": GOALS},
        {key: [path_of(own)[key] for own in EPISODES] for key in flat(EPISODES)} | {"goal": GOALS},
        listed(lambda episode, goal: goal),
        listed(lambda episode, goal: np.tile(goal, (len(episode.actions), 1))),
        listed(lambda episode, goal: np.tile(goal, (len(episode.obs), 1))),
    ],
)
def test_a_goal_is_observed_however_often_it_is_given(source):
    demos, expected = irl.load_demos(source), flat(EPISODES)
    np.testing.assert_equal(
        demos.observations, {"observation": expected["observations"], "desired_goal": ROW_GOALS}
    )
    np.testing.assert_equal(
        demos.next_observations, {"observation": expected["next_observations"], "desired_goal": ROW_GOALS}
    )
    assert demos.has_successor.all() and not demos.unread


def test_a_part_that_moves_takes_its_next_value_from_its_own_key_or_the_next_row():
    arrays = flat(EPISODES)
    reached, following = arrays["observations"][:, :2], arrays["next_observations"][:, :2]
    given = irl.load_demos(arrays | {"achieved_goal": reached, "next_achieved_goal": following})
    assert given.has_successor.all() and (given.next_observations["achieved_goal"] == following).all()
    lone = irl.load_demos(arrays | {"achieved_goal": reached})
    assert np.flatnonzero(~lone.has_successor).tolist() == [3, 6, 11]
    assert (lone.next_observations["achieved_goal"] == following)[lone.has_successor].all()


def test_only_the_user_leaves_an_input_out():
    camera = np.zeros((12, 4, 4, 3), np.uint8)
    arrays = flat(EPISODES) | {"goal": GOALS, "wrist_image": camera, "camera_pose": np.ones((12, 7))}

    def parts(source, **read):
        observed = irl.load_demos(source, **read).observations
        return sorted(observed) if isinstance(observed, dict) else observed.shape

    assert parts(arrays) == ["desired_goal", "observation", "wrist_image"]
    assert parts(arrays, images=False) == ["desired_goal", "observation"]
    assert parts(arrays, without=["goal"]) == ["observation", "wrist_image"]
    assert parts(arrays, without=["*"]) == parts(arrays, observations=["observations"]) == (12, 3)
    nested = [{"obs": {"arm": np.eye(12), "top": camera}}]
    assert parts(nested) == parts(nested, without=["*"]) == ["arm", "top"]
    assert parts(nested, without=["top"]) == parts(nested, images=False) == ["arm"]


def test_a_table_gives_its_goal_and_its_tasks(tmp_path):
    rows = ["episode,obs_0,goal_0,action,task"]
    for episode, task in enumerate(["push", "lift", "Push."]):
        rows += [f"{episode},{step}.5,{episode},0.5,{'' if step else task}" for step in range(3)]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    demos = irl.load_demos(tmp_path / "log.csv")
    assert demos.tasks == ("lift", "push") and demos.observations["task"][::3].tolist() == [1, 0, 1]
    assert demos.observations["observation"]["desired_goal"][::3].tolist() == [[0], [1], [2]]
    pushing = irl.load_demos(tmp_path / "log.csv", select=[0, 2])
    assert pushing.tasks == ("push",) and "task" not in pushing.observations


def test_a_task_that_changes_within_an_episode_is_refused():
    with pytest.raises(irl.InputError, match=r"--read.without task_id$"):
        set_up_imitation(flat(EPISODES) | {"task_id": np.arange(12)}, None, BC)


def test_a_clone_tells_the_tasks_of_a_dataset_apart(tmp_path):
    tasks = np.arange(3).repeat(LENGTHS) % 2
    lerobot_dataset(
        tmp_path / "d", EPISODES, {"task_index": tasks, "action": tasks[:, None] - 0.5}, ["in", "out"]
    )
    run = irl.train(
        tmp_path / "d", **BC, steps=150, validation={"share": 0}, averaging=0, out=tmp_path / "run"
    )
    policy = irl.load_policy(run)
    for task in (0, 1):
        action, _ = policy.predict({"observation": EPISODES[task].obs[0], "task": task}, deterministic=True)
        assert action == pytest.approx(task - 0.5, abs=0.2)


def test_pooled_datasets_number_their_tasks_together(tmp_path):
    for name, tasks in {"a": ["lift"], "b": ["push"], "c": ["lift"]}.items():
        lerobot_dataset(tmp_path / name, EPISODES, tasks=tasks)
    demos = irl.load_demos([tmp_path / name for name in "abc"])
    assert demos.tasks == ("lift", "push") and demos.observations["task"][::12].tolist() == [0, 1, 0]
    assert irl.load_demos([tmp_path / "a", tmp_path / "c"]).observations.shape == (24, 3)
    assert irl.load_demos([tmp_path / "a", tmp_path / "b"], without=["*task*"]).observations.shape == (24, 3)


def png(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def test_lerobot_gives_every_sensor_and_its_videos_are_refused_by_name(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(12, 4, 6, 3), dtype=np.uint8)
    columns = {"observation.environment_state": ROW_GOALS, "observation.images.wrist": [*map(png, frames)]}
    lerobot_dataset(
        tmp_path / "d", EPISODES, columns, features={"observation.images.top": {"dtype": "video"}}
    )
    demos = irl.load_demos(tmp_path / "d")
    expected = columns | {
        "observation.images.wrist": frames,
        "observation.state": flat(EPISODES)["observations"],
    }
    np.testing.assert_equal(demos.observations, expected)

    irl.convert_demos(tmp_path / "d", out=tmp_path / "copy.h5")
    for source in (tmp_path / "d", tmp_path / "copy.h5", demos):
        with pytest.raises(irl.InputError, match=r"--read.without observation.images.top$"):
            set_up_imitation(source, None, BC)
    for source in (tmp_path / "d", tmp_path / "copy.h5"):
        read = {"without": ["observation.images.*"]}
        assert len(set_up_imitation(source, None, BC | {"read": read}).env.spaces.parts) == 2


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_gives_its_jpeg_pictures_and_names_its_text(data_format, tmp_path):
    frames = np.zeros((3, 32, 32, 3), np.uint8)
    frames[1], frames[2, 16:] = 100, 200
    space = Dict(pixels=Box(0, 255, (32, 32, 3), np.uint8), mission=Text(5))
    flags = {"terminations": np.array([False, True]), "truncations": np.zeros(2, bool)}
    observations = {"pixels": frames, "mission": ["go"] * 3}
    episode = {"observations": observations, "actions": np.ones((2, 1), "f"), "rewards": np.ones(2), **flags}
    files.minari_dataset(tmp_path / "d", [episode], space, Box(-1, 1), data_format)
    demos = irl.load_demos(tmp_path / "d")
    np.testing.assert_allclose(demos.next_observations["pixels"], frames[1:].astype(int), atol=3)
    assert demos.unread == ("observations/mission",)
    assert not irl.load_demos(tmp_path / "d", without=["mission"]).unread


@pytest.mark.parametrize("format", ["native", "flat", "minari"])
def test_what_is_stated_survives_converting(format, tmp_path):
    features = {"observation.state": {"names": {"motors": ["x", "y", "z"]}}}
    lerobot_dataset(
        tmp_path / "d", EPISODES, {"task_index": np.arange(3).repeat(LENGTHS) % 2}, ["a", "b"], features
    )
    irl.convert_demos(tmp_path / "d", out=tmp_path / "copy", format=format)
    copy = irl.load_demos(tmp_path / "copy")
    assert (copy.fps, copy.columns, copy.tasks) == (20, {"observations": ["x", "y", "z"]}, ("a", "b"))
    assert copy.observations["task"][copy.episode_ends - 1].tolist() == [0, 1, 0]
    merged = irl.load_demos(tmp_path / "copy", without=["*task*"])
    assert merged.tasks == () and "task" not in merged.observations


def write_recorded(path, wrappers, **more):
    files.minari_as("hdf5")(path, [own._replace(actions=own.actions[:, :1] / 1e3 + 0.5) for own in EPISODES])
    spec = {"id": "Pendulum-v1", "max_episode_steps": 200, "additional_wrappers": wrappers}
    metadata = json.loads((file := path / "data/metadata.json").read_text())
    file.write_text(json.dumps(metadata | {key: json.dumps(spec | own) for key, own in more.items()}))


def wrapper(entry_point, **kwargs):
    return {"name": entry_point.partition(":")[2], "entry_point": entry_point, "kwargs": kwargs}


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("kwargs", [None, {"g": 9.0}])
def test_minari_states_the_wrappers_and_the_env_to_evaluate_in(kwargs, tmp_path):
    wrappers = [
        wrapper("gymnasium.wrappers.transform_action:RescaleAction", min_action=0.0, max_action=1.0),
        wrapper("gymnasium.wrappers.rendering:RecordVideo", video_folder=str(tmp_path / "videos")),
    ]
    write_recorded(tmp_path / "d", wrappers, env_spec={"max_episode_steps": 10**6}, eval_env_spec={})
    env = set_up_imitation(tmp_path / "d", None, {"env_kwargs": kwargs, "trust_demos": True}).env
    assert (env.time_limit, env.spaces.action) == (200, Box(0, 1)) and not (tmp_path / "videos").exists()


@pytest.mark.parametrize(
    "entry_point", ["lab.wrappers:RescaleAction", "gymnasium.wrappers:NormalizeObservation"]
)
def test_a_wrapper_that_needs_code_or_statistics_is_refused(entry_point, tmp_path):
    write_recorded(tmp_path / "d", [wrapper(entry_point)], env_spec={})
    with pytest.raises(irl.InputError, match=r"cannot be rebuilt.*--env-kwargs"):
        set_up_imitation(tmp_path / "d", "Pendulum-v1", {})
    settings = {"env_kwargs": {"additional_wrappers": []}, "trust_demos": True}
    assert set_up_imitation(tmp_path / "d", None, settings).env.spaces.action == Box(-2, 2)


def test_datasets_with_different_wrappers_are_not_pooled(tmp_path):
    write_recorded(tmp_path / "a", [wrapper("gymnasium.wrappers:ClipAction")], env_spec={})
    write_recorded(tmp_path / "b", [], env_spec={})
    with pytest.raises(irl.InputError, match="different wrappers"):
        irl.load_demos([tmp_path / "a", tmp_path / "b"])
