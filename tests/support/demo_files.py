"""The same few episodes, saved as each of the other tools saves them."""

import gzip
import json
import pickle
import sys
from collections import OrderedDict
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

import h5py
import joblib
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import irl
from irl.demos.write.hdf5 import save_demos


class Episode(NamedTuple):
    obs: np.ndarray  # T+1 rows
    actions: np.ndarray
    rewards: np.ndarray
    terminal: bool

    @property
    def last(self):
        return np.arange(len(self.actions)) == len(self.actions) - 1


def make_episodes(lengths=(4, 3, 5), obs_size=3, seed=0):
    """Every other one terminates. The values are exact in float32 and in short decimals."""
    rng = np.random.default_rng(seed)

    def values(*shape):
        return (rng.integers(-999, 1000, shape) / 8).astype(np.float32)

    return [
        Episode(values(n + 1, obs_size), values(n, 2), values(n), i % 2 == 0) for i, n in enumerate(lengths)
    ]


def path_of(episode):
    """One episode by D4RL's names."""
    return {
        "observations": episode.obs[:-1],
        "next_observations": episode.obs[1:],
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminals": episode.last & episode.terminal,
        "timeouts": episode.last & (not episode.terminal),
    }


def flat(episodes):
    paths = [path_of(episode) for episode in episodes]
    return {key: np.concatenate([path[key] for path in paths]) for key in paths[0]}


def pick(arrays, **names):
    return {new: arrays[old] for new, old in names.items()}


@contextmanager
def foreign_class(path, base=object):
    """A class that can be pickled now, and whose module is gone by the time that it is read."""
    module, _, name = path.rpartition(".")
    cls = type(name, (base,), {"__module__": module})
    with pytest.MonkeyPatch.context() as patch:
        for end in range(1, module.count(".") + 2):
            parent = ".".join(module.split(".")[:end])
            patch.setitem(sys.modules, parent, ModuleType(parent))
        setattr(sys.modules[module], name, cls)
        yield cls


def instance(cls, **attributes):
    made = cls()
    vars(made).update(attributes)
    return made


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_npz(path, save=np.savez, **arrays):
    with path.open("wb") as file:
        save(file, **arrays)


def native(path, episodes):
    save_demos(irl.load_demos(flat(episodes)), path)


def d4rl(path, episodes):
    write_hdf5(path, flat(episodes) | {"infos/qpos": np.zeros(3)})


def robomimic(path, episodes):
    with h5py.File(path, "w") as file:
        for index, episode in enumerate(episodes):
            names = {
                "obs/arm/pos": "observations",
                "next_obs/arm/pos": "next_observations",
                "dones": "terminals",
            }
            demo = pick(path_of(episode), actions="actions", rewards="rewards", states="actions", **names)
            file.create_group(f"data/demo_{index}").update(demo)
        file["mask/train"] = np.array([b"demo_0"])


def isaac_lab(path, episodes):
    groups = {
        f"data/demo_{index}/{key}": value
        for index, episode in enumerate(episodes)
        for key, value in {"obs": episode.obs[:-1], "actions": episode.actions, "states/robot/x": [0]}.items()
    }
    write_hdf5(path, groups)


def d3rlpy_1(path, episodes):
    arrays = flat(episodes)
    arrays["episode_terminals"] = arrays["terminals"] | arrays.pop("timeouts")
    del arrays["next_observations"]
    write_hdf5(path, arrays)


def d3rlpy_2(path, episodes):
    columns = ["observations", "actions", "rewards", "terminated"]
    arrays = {
        f"{name}_{index}": value
        for index, e in enumerate(episodes)
        for name, value in zip(columns, (e.obs[:-1], e.actions, e.rewards[:, None], e.terminal), strict=True)
    }
    write_hdf5(path, arrays | {"columns": columns, "num_episodes": len(episodes), "version": "2.1"})


def rlds_steps(episode):
    last = np.append(np.zeros_like(episode.last), True)
    return {
        "observation": episode.obs,
        "action": np.pad(episode.actions, [(0, 1), (0, 0)]),
        "reward": np.append(episode.rewards, np.float32(0)),
        "is_first": last[::-1],
        "is_last": last,
        "is_terminal": last & episode.terminal,
    }


def rlds_npz(path, episodes):
    steps = [rlds_steps(episode) for episode in episodes]
    write_npz(path, **{key: np.concatenate([own[key] for own in steps]) for key in steps[0]})


def rlds_pickle(path, episodes):
    path.write_bytes(pickle.dumps([{"steps": rlds_steps(episode)} for episode in episodes]))


def rllib(path, episodes):
    """Batches of four steps, which episodes run across."""
    arrays, lengths = flat(episodes), [len(episode.actions) for episode in episodes]
    batch = pick(arrays, obs="observations", new_obs="next_observations", actions="actions")
    batch |= pick(arrays, rewards="rewards", terminateds="terminals", truncateds="timeouts")
    batch["eps_id"] = np.repeat(10**17 - np.arange(len(lengths)), lengths)
    batch["t"] = np.concatenate([np.arange(length) for length in lengths])
    batches = [{key: rows[at : at + 4] for key, rows in batch.items()} for at in range(0, sum(lengths), 4)]
    path.write_bytes(pickle.dumps(batches))


def minari_dataset(path, buffers, observation_space, action_space, data_format):
    storage = pytest.importorskip("minari.dataset.minari_storage").MinariStorage
    buffer = pytest.importorskip("minari.data_collector").EpisodeBuffer
    path.mkdir(parents=True)
    made = storage.new(path / "data", observation_space, action_space, data_format=data_format)
    made.update_episodes(buffer(**arrays) for arrays in buffers)


def minari_as(data_format):
    def write(path, episodes):
        names = {
            "actions": "actions",
            "rewards": "rewards",
            "terminations": "terminals",
            "truncations": "timeouts",
        }
        buffers = [pick(path_of(episode), **names) | {"observations": episode.obs} for episode in episodes]
        spaces = (Box(-np.inf, np.inf, array.shape[1:]) for array in episodes[0][:2])
        minari_dataset(path, buffers, *spaces, data_format)

    return write


def lerobot(path, episodes, columns=None):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    arrays, lengths = flat(episodes), [len(episode.actions) for episode in episodes]
    table = arrow.table(
        {
            "observation.state": list(arrays["observations"]),
            "action": arrow.FixedSizeListArray.from_arrays(arrays["actions"].ravel(), 2),
            "episode_index": np.repeat(range(len(lengths)), lengths),
            "frame_index": np.concatenate([np.arange(length) for length in lengths]),
            "task_index": np.zeros(sum(lengths), int),
        }
        | {name: list(values) for name, values in (columns or {}).items()}
    )
    (path / "data/chunk-000").mkdir(parents=True)
    for index, part in enumerate([table[: lengths[0]], table[lengths[0] :]]):
        parquet.write_table(part, path / f"data/chunk-000/file-{index:03}.parquet")


def lerobot_dataset(path, episodes, columns=None, tasks=("swing",), features=None):
    """With the files of meta/."""
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    lerobot(path, episodes, columns)
    (path / "meta").mkdir()
    (path / "meta/info.json").write_text(json.dumps({"fps": 20, "features": features}))
    named = {"task_index": range(len(tasks)), "__index_level_0__": tasks}
    parquet.write_table(arrow.table(named), path / "meta/tasks.parquet")


def imitation_npz(path, episodes):
    write_npz(
        path,
        np.savez_compressed,
        obs=np.concatenate([episode.obs for episode in episodes]),
        **pick(flat(episodes), acts="actions", rews="rewards"),
        infos=np.array([{}]),
        terminal=[episode.terminal for episode in episodes],
        indices=np.cumsum([len(episode.actions) for episode in episodes[:-1]]),
    )


def imitation_pickle(path, episodes):
    with foreign_class("imitation.data.types.TrajectoryWithRew") as cls:
        made = [instance(cls, obs=o, acts=a, rews=r, terminal=t, infos=None) for o, a, r, t in episodes]
        path.write_bytes(pickle.dumps(made, protocol=4))


def imitation_arrow(path, episodes):
    arrow = pytest.importorskip("pyarrow")
    rows = [
        {
            "obs": o.tolist(),
            "acts": a.tolist(),
            "rews": r.tolist(),
            "terminal": t,
            "infos": ['{"py/reduce": 1}'],
        }
        for o, a, r, t in episodes
    ]
    table, names = arrow.Table.from_pylist(rows), ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    path.mkdir()
    for name, shard in zip(names, [table[:1], table[1:]], strict=True):
        with arrow.ipc.new_stream(str(path / name), table.schema) as stream:
            stream.write_table(shard)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))


def stable_baselines(path, episodes):
    starts = np.concatenate([episode.last[::-1] for episode in episodes])
    arrays = pick(flat(episodes), obs="observations", actions="actions", rewards="rewards")
    write_npz(path, **arrays, episode_starts=starts, episode_returns=np.zeros(len(episodes)))


def plain_npz(path, episodes):
    write_npz(path, **flat(episodes))


def pickled_npz(path, episodes):
    write_npz(path, paths=np.array([path_of(episode) for episode in episodes]))


def rlkit(path, episodes):
    with foreign_class("rlkit.data_management.path_builder.PathBuilder", dict) as cls:
        paths = [path_of(episode) for episode in episodes]
        made = [cls({k: list(v.reshape(len(v), -1)) for k, v in p.items() if k != "timeouts"}) for p in paths]
        path.write_bytes(pickle.dumps(made, protocol=2))


def rl_swiss(path, episodes, compress=0, **beside):
    arrays, ends = flat(episodes), np.cumsum([len(episode.actions) for episode in episodes]).tolist()
    names = {"_observations": "observations", "_next_obs": "next_observations", "_actions": "actions"}
    ring = pick(arrays, **names, _rewards="rewards", _terminals="terminals")
    ring = {key: np.pad(value.reshape(len(value), -1), [(0, 7), (0, 0)]) for key, value in ring.items()}
    with foreign_class("rlkit.data_management.env_replay_buffer.EnvReplayBuffer") as cls:
        spans, rng = dict(zip([0, *ends], ends, strict=False)), np.random.RandomState(0)
        buffer = instance(cls, **ring, _size=ends[-1], _top=ends[-1], _traj_endpoints=spans, _rng=rng)
        joblib.dump({"train": buffer, "test": None, **beside}, path, compress=compress)


def padded_torch(path, episodes):
    arrays = [pick(path_of(e), states="observations", actions="actions", rewards="rewards") for e in episodes]
    pad = torch.nn.utils.rnn.pad_sequence
    stacks = {key: pad([torch.tensor(part[key]) for part in arrays], batch_first=True) for key in arrays[0]}
    lengths = torch.tensor([len(episode.actions) for episode in episodes])
    torch.save(stacks | {"lengths": lengths}, path, _use_new_zipfile_serialization=False)


def flat_torch(path, episodes):
    """Its time-outs show only where a row does not lead to the next."""
    arrays = pick(flat(episodes), state="observations", next_state="next_observations", action="actions")
    views = {key: torch.tensor(value.T.copy()).T for key, value in arrays.items()}
    torch.save(OrderedDict(views | pick(flat(episodes), reward="rewards", done="terminals")), path)


def episode_tuples(path, episodes):
    path.write_bytes(gzip.compress(pickle.dumps([tuple(e[:3]) for e in episodes], protocol=5), mtime=0))


def step_tuples(path, episodes):
    steps = [list(zip(torch.tensor(e.obs), e.actions.tolist(), strict=False)) for e in episodes]
    path.write_bytes(pickle.dumps(steps, protocol=0))


def csv_rows(episodes):
    """A header, then a row of text for each step."""
    size = episodes[0].obs.shape[1]
    header = ["episode", "step", *(f"obs_{i}" for i in range(size)), "action_0", "action_1"]
    rows = [[*header, "reward", "terminated", "truncated"]]
    for index, episode in enumerate(episodes):
        for step, last in enumerate(episode.last):
            values = [*episode.obs[step], *episode.actions[step], episode.rewards[step]]
            flags = [int(last and episode.terminal), int(last and not episode.terminal)]
            rows.append([str(cell) for cell in [index, step, *values, *flags]])
    return rows


def csv_text(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def csv(path, episodes):
    path.write_text(csv_text(csv_rows(episodes)))


def csv_per_episode(path, episodes):
    path.mkdir()
    for index, episode in enumerate(episodes):
        (path / f"run{index}.tsv").write_text(csv_text([row[2:] for row in csv_rows([episode])], "\t"))


def json_arrays(path, episodes):
    path.write_text(json.dumps(flat(episodes), default=np.ndarray.tolist))


def json_lines(path, episodes):
    arrays = {key: value.tolist() for key, value in flat(episodes).items()}
    steps = (dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True))
    path.write_text("".join(json.dumps(step) + "\n" for step in steps))


def json_per_episode(path, episodes):
    path.mkdir()
    for index, episode in enumerate(episodes):
        json_arrays(path / f"{index}.json", [episode])


def file_per_array(path, episodes):
    path.mkdir()
    for key, array in flat(episodes).items():
        np.savetxt(path / f"{key}.txt", array, fmt="%g") if key != "rewards" else np.save(path / key, array)


class Kind(NamedTuple):
    write: object
    format: str
    lacks: tuple = ()  # of rewards, final observations and flags


KINDS = {
    "native": Kind(native, "native"),
    "d4rl": Kind(d4rl, "flat"),
    "robomimic": Kind(robomimic, "robomimic"),
    "isaac-lab": Kind(isaac_lab, "robomimic", ("rewards", "finals", "flags")),
    "d3rlpy-1": Kind(d3rlpy_1, "flat", ("finals",)),
    "d3rlpy-2": Kind(d3rlpy_2, "d3rlpy", ("finals",)),
    "rlds-npz": Kind(rlds_npz, "npz"),
    "rlds-pickle": Kind(rlds_pickle, "pickle"),
    "rllib": Kind(rllib, "pickle"),
    "minari-hdf5": Kind(minari_as("hdf5"), "minari"),
    "minari-arrow": Kind(minari_as("arrow"), "minari"),
    "minari-parquet": Kind(minari_as("parquet"), "minari"),
    "lerobot": Kind(lerobot, "lerobot", ("rewards", "finals", "flags")),
    "imitation-npz": Kind(imitation_npz, "imitation"),
    "imitation-pickle": Kind(imitation_pickle, "imitation"),
    "imitation-arrow": Kind(imitation_arrow, "imitation"),
    "stable-baselines": Kind(stable_baselines, "stable-baselines", ("finals", "flags")),
    "npz": Kind(plain_npz, "npz"),
    "pickled-npz": Kind(pickled_npz, "npz"),
    "rlkit": Kind(rlkit, "pickle"),
    "rl-swiss": Kind(rl_swiss, "rl_swiss"),
    "rl-swiss-zlib": Kind(lambda path, episodes: rl_swiss(path, episodes, compress=3), "rl_swiss"),
    "padded-torch": Kind(padded_torch, "torch", ("finals", "flags")),
    "flat-torch": Kind(flat_torch, "torch"),
    "episode-tuples": Kind(episode_tuples, "pickle", ("flags",)),
    "step-tuples": Kind(step_tuples, "pickle", ("rewards", "finals", "flags")),
    "csv": Kind(csv, "csv", ("finals",)),
    "csv-per-episode": Kind(csv_per_episode, "csv", ("finals",)),
    "json": Kind(json_arrays, "json"),
    "json-lines": Kind(json_lines, "json"),
    "json-per-episode": Kind(json_per_episode, "json"),
    "file-per-array": Kind(file_per_array, "csv"),
}


def assert_holds(demos, episodes, lacks=()):
    """That the demos are these episodes, and that nothing was invented for what their file lacked."""
    expected, only = flat(episodes), lambda tree: only(*tree.values()) if isinstance(tree, dict) else tree
    last = expected["terminals"] | expected["timeouts"]
    real = ~last if "finals" in lacks else np.ones_like(last)
    assert demos.lengths.tolist() == [len(episode.actions) for episode in episodes]
    np.testing.assert_array_equal(only(demos.observations), expected["observations"])
    np.testing.assert_array_equal(demos.actions, expected["actions"])
    np.testing.assert_array_equal(demos.has_successor, real)
    np.testing.assert_array_equal(only(demos.next_observations)[real], expected["next_observations"][real])
    np.testing.assert_array_equal(demos.rewards, None if "rewards" in lacks else expected["rewards"])
    np.testing.assert_array_equal(demos.terminated, expected["terminals"] & ("flags" not in lacks))


def damaged(content, rng):
    """Cut off, with bytes flipped, or with a huge number where a size may have been."""
    at = rng.integers(len(content))
    match rng.integers(3):
        case 0:
            return content[:at]
        case 1:
            flipped = np.frombuffer(content, np.uint8).copy()
            flipped[rng.integers(len(content), size=3)] ^= rng.integers(1, 256, 3, np.uint8)
            return flipped.tobytes()
    return content[:at] + b"\xff\xff\xff\x7f" + content[at + 4 :]
