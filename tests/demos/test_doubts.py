"""A guess that could teach a wrong policy is the user's to settle: training is refused until a flag does."""

import json

import h5py
import numpy as np
import pytest

import irl
from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from irl.demos.training import read_to_learn

EPISODES, STEPS = 6, 40
IDS = np.arange(EPISODES).repeat(STEPS)
STARTS, GOALS = np.random.default_rng(0).uniform(-1, 1, (2, EPISODES, 1, 2))
PATHS = STARTS + (GOALS - STARTS) * np.linspace(0, 1, STEPS)[:, None]
ROWS, GOAL_ROWS = PATHS.reshape(-1, 2), GOALS[IDS, 0]
LOG = {"episode": IDS, "obs": ROWS, "action": GOAL_ROWS - ROWS}


def learned(source, method="gail", **read):
    return read_to_learn(source, validate({"method": method, "read": read}, ImitationConfig), None)[0]


def refused(source, flag, **read):
    with pytest.raises(irl.InputError, match=flag):
        learned(source, **read)


def episodes(extra=lambda _: {}):
    return [{"obs": path, "action": GOALS[n] - path, **extra(n)} for n, path in enumerate(PATHS)]


def write_csv(path, **columns):
    columns = {"episode": IDS, "obs_0": ROWS[:, 0], "obs_1": ROWS[:, 1]} | columns
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("\n".join(",".join(map(str, cells)) for cells in lines))
    return path


def write_robomimic(path, masks=(), attributes=lambda _: {}):
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes()):
            group = file.create_group(f"data/demo_{number}")
            group.update(episode)
            group.attrs.update(attributes(number))
        file.update({f"mask/{name}": np.array([b"demo_1", b"demo_4"]) for name in masks})
    return path


@pytest.mark.parametrize("form", ["arrays", "list", "csv"])
def test_numbers_that_may_be_the_actions_are_not_dropped(form, tmp_path):
    source = {
        "arrays": {"episode": IDS, "obs": ROWS, "torque": ROWS},
        "list": [{"obs": path, "torque": path} for path in PATHS],
        "csv": write_csv(tmp_path / "log.csv", torque=ROWS[:, 0]),
    }[form]
    refused(source, "--read.actions torque.*--read.actions none")
    assert learned(source, actions=["torque"]).actions is not None
    assert learned(source, actions=["none"]).actions is None


def test_states_beside_what_cannot_be_actions_are_learned_from(tmp_path):
    assert learned(write_csv(tmp_path / "log.csv", remark=["fine"] * len(IDS), index=IDS)).actions is None
    assert learned([{"obs": path, "gains": np.ones(3), "seed": 1} for path in PATHS]).actions is None


def test_a_doubt_is_shown_by_inspect_and_not_lost_by_convert(cli, tmp_path):
    path = write_csv(tmp_path / "log.csv", torque=ROWS[:, 0])
    assert "--read.actions torque" in json.loads(cli("inspect", path, "--json")[1])["warnings"][1]
    refused(irl.load_demos([path, path]), "--read.actions torque")
    with pytest.raises(irl.InputError, match=r"--read\.actions"):
        irl.convert_demos(path, out=tmp_path / "log.h5")


@pytest.mark.parametrize("flags", [{}, {"terminals": np.arange(len(IDS)) == len(IDS) - 1}])
def test_suspected_resets_are_settled_either_way(flags):
    arrays = {"obs": ROWS, "action": ROWS} | flags
    source = arrays if flags else [arrays]
    refused(source, "--read.split-at-jumps false")
    assert learned(source, split_at_jumps=True).episodes == EPISODES
    assert learned(source, split_at_jumps=False).episodes == 1
    assert learned(source, "bc").episodes == 1  # single steps are cloned alike


@pytest.mark.parametrize("kind", ["gripper", "angle", "quaternion"])
def test_a_switch_or_a_rotations_seam_is_no_reset(kind):
    turning = np.linspace(0, 9, 200)[:, None]
    half = np.hstack([np.cos(turning / 2), np.sin(turning / 2) * [0.6, 0.8, 0]])
    columns = {
        "gripper": turning > 4,
        "angle": turning % (2 * np.pi),
        "quaternion": half * np.sign(half[:, :1]),
    }
    assert learned([{"obs": columns[kind] * 1.0, "action": turning}] * 3).episodes == 3


def test_unclear_axes_are_not_guessed():
    noise = np.random.default_rng(0).normal(size=(40, 8, 2))
    refused({"obs": noise, "action": noise}, "--read.first-axis")
    assert learned({"obs": noise, "action": noise}, first_axis="steps").episodes == 8


def test_an_incomplete_lerobot_copy_is_taken_only_if_asked(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for folder in ("data/chunk-000", "meta"):
        (tmp_path / folder).mkdir(parents=True)
    table = {"episode_index": IDS, "observation.state": ROWS.tolist(), "action": ROWS.tolist()}
    pq.write_table(pa.table(table), tmp_path / "data/chunk-000/file-000.parquet")
    (tmp_path / "meta/info.json").write_text(json.dumps({"total_episodes": 50}))
    refused(tmp_path, "--read.incomplete")
    assert learned(tmp_path, incomplete=True).episodes == EPISODES


def test_a_folders_other_files_neither_outvote_its_logs_nor_are_passed_over(tmp_path):
    np.savez(tmp_path / "task_1.npz", **LOG)
    (tmp_path / "meta.json").write_text("{}")
    assert learned(tmp_path, without=["*task*"]).episodes == EPISODES
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("recorded on Monday")
    refused(tmp_path, r"--read.without '\*.txt'")
    assert learned(tmp_path, without=["*.txt"]).episodes == EPISODES


def test_a_folder_of_several_envs_is_pooled_only_if_asked(tmp_path):
    for name in "AB":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update(LOG)
            file.attrs["env_id"] = f"{name}-v0"
    refused(tmp_path, "--read.pool-anyway")
    assert learned(tmp_path, pool_anyway=True).episodes == 2 * EPISODES


def test_robomimics_subsets_are_chosen_unless_they_are_random_splits(tmp_path):
    assert learned(write_robomimic(tmp_path / "a.h5", ["train", "20_percent_valid"])).episodes == EPISODES
    path = write_robomimic(tmp_path / "b.h5", ["train", "better"])
    refused(path, "--read.subset all")
    refused(path, "lists better, train", subset="best")
    assert learned(path, subset="all").episodes == EPISODES
    np.testing.assert_array_equal(learned(path, subset="better").observations, PATHS[[1, 4]].reshape(-1, 2))


@pytest.mark.parametrize(
    "source",
    [
        LOG | {"success": np.array([1, 0, 1])},
        {"obs": PATHS, "action": PATHS, "lengths": [STEPS] * EPISODES, "success": np.array([1, 0, 1])},
        episodes(lambda number: {"success": np.zeros(3) if number else True}),
        episodes(lambda number: {"success": True} if number % 2 else {}),
    ],
    ids=["table", "stack", "list", "only where set"],
)
def test_marks_that_may_hide_failures_are_not_dropped(source):
    refused(source, "--read.without success")
    refused(source, "--read.without success", observations=["obs"])
    assert learned(source, without=["success"]).episodes == EPISODES


@pytest.mark.parametrize("words", [("ok", "failed"), ("", "failure"), ("no", "yes"), ("0", "1"), ("", "x")])
def test_a_column_of_failures_means_what_its_words_say(words, tmp_path):
    path = write_csv(tmp_path / "log.csv", action=IDS, failed=np.array(words)[IDS % 2])
    if "x" in words:
        refused(path, "--read.without")
    else:
        assert learned(path).success.tolist() == [1, 0] * 3
        assert learned(path, success="failed").success.tolist() == [1, 0] * 3


@pytest.mark.parametrize("mark", [{"failed": True}, {"success": False}])
def test_a_failure_is_found_where_only_later_episodes_are_marked(mark, tmp_path):
    for source in (
        episodes(lambda number: mark if number == 4 else {}),
        write_robomimic(tmp_path / "a.h5", attributes=lambda number: mark if number == 4 else {}),
    ):
        assert np.flatnonzero(learned(source).success == 0).tolist() == [4]


def test_a_goal_in_infos_is_used_unless_it_is_fixed_observed_or_beside_the_point():
    by_step = episodes(lambda number: {"infos": [{"goal": GOALS[number, 0]}] * STEPS})
    for source in (LOG | {"infos": {"goal": GOAL_ROWS}}, by_step):
        np.testing.assert_array_equal(learned(source).observations["desired_goal"], GOAL_ROWS)
    assert learned(LOG | {"infos": {"goal": np.ones_like(ROWS)}}).observations.shape == ROWS.shape
    assert (
        learned(
            LOG
            | {
                "action": np.cos(np.arange(len(ROWS)) * 2.0)[:, None],
                "infos": {"goal": -(GOAL_ROWS[::-1] ** 2)},
            }
        ).observations.shape
        == ROWS.shape
    )
    observed = np.hstack([ROWS, GOAL_ROWS])
    assert learned(LOG | {"obs": observed, "infos": {"goal": GOAL_ROWS}}).observations.shape == observed.shape


@pytest.mark.parametrize("name", ["target_pos", "goalYaw", "task_label", "outcome"])
def test_an_unused_goal_task_or_outcome_is_refused_only_if_it_varies(name, tmp_path):
    one, other = (write_csv(tmp_path / f"{n}.csv", action=IDS, **{name: 0 * IDS + n}) for n in (1, 2))
    assert learned([one, one]).episodes == 2 * EPISODES
    for source in (LOG | {name: IDS}, episodes(lambda number: {name: number}), [one, other]):
        refused(source, f"--read.without {name}")
        assert not learned(source, without=[name]).unread


def test_measures_of_progress_are_not_taken_for_goals():
    assert not learned(LOG | {"value_targets": IDS, "infos": {"distance_to_goal": IDS}}).unread


def test_a_rate_is_found_in_a_column_and_beside_the_episodes(tmp_path):
    assert learned(write_csv(tmp_path / "log.csv", dt=[0.05] * len(IDS))).fps == 20
    assert learned({"fps": 20, "episodes": episodes()}).fps == 20
