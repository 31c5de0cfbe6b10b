"""LeRobot datasets: parquet tables, videos, and what the files in meta/ state of them."""

import glob
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree
from irl.demos.assemble.clocks import stated_rate
from irl.demos.assemble.inputs import is_left_out
from irl.demos.assemble.names import role_of
from irl.demos.dataset import Demos
from irl.demos.read.arrow import columns, read_table
from irl.demos.read.videos import FOOTAGE, Video
from irl.demos.source import Doubt, LazyRecord, Record, Source, json_object
from irl.demos.successors import Successors
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

INFO, STATE = "meta/info.json", "observation.state"
NO_FOOTAGE = np.empty(0, FOOTAGE)


def read_lerobot(
    folder: Path, files: list[Path], read: ReadConfig, limit: SizeLimit
) -> tuple[Source, dict[str, np.ndarray]]:
    """`folder` is the dataset's, or its data/. A camera's column numbers the rows of its footage."""
    source = read_table(files, limit)
    (record,) = source.records
    root = next((root for root in (folder, folder.parent) if (root / INFO).is_file()), folder)
    info = json_object((root / INFO).read_bytes(), INFO) if (root / INFO).is_file() else {}
    features = info.get("features") or {}
    # A feature that no table holds lies in video files.
    stated = [*features, *sorted(path.name for path in root.glob("videos/**/observation.*") if path.is_dir())]
    unread = [name for name in stated if name.startswith("observation.") and name not in record]
    cameras = _cameras(root, unread, record, read, limit)
    lacks_state = cameras and not any(role_of(name) == "observations" for name in record)
    numbered = [*cameras, *([STATE] if lacks_state else [])]  # cameras need an observation to stand beside
    whole = LazyRecord(
        [*record, *numbered],
        lambda name: np.arange(len(record["frame_index"])) if name in numbered else record[name],
    )
    unread = [name for name in dict.fromkeys(unread) if name not in cameras]
    source = replace(
        source,
        records=[whole],
        details={"fps": stated_rate(info), "unread": tuple(unread)},
        assumptions=() if read.incomplete else _missing(info, record),
        columns={key: _column_names(feature.get("names")) for key, feature in features.items()},
        tasks=_task_names(root / "meta", limit),
    )
    return source, cameras | ({STATE: NO_FOOTAGE} if lacks_state else {})


def with_footage(demos: Demos, cameras: dict[str, np.ndarray]) -> Demos:
    """In the place of the numbers of its rows, which have gone wherever the rest of the table's went."""

    def filmed(tree: Tree, footage: np.ndarray | None = None) -> Tree:
        if isinstance(tree, dict):
            real = (name for name in tree if cameras.get(name) is not NO_FOOTAGE)
            return {name: filmed(tree[name], cameras.get(name)) for name in real}
        if footage is None:
            return tree
        if isinstance(tree, Successors):
            return Successors(footage[tree.rows], tree.breaks, footage[tree.after_breaks])
        return footage[tree]

    return replace(
        demos, observations=filmed(demos.observations), next_observations=filmed(demos.next_observations)
    )


def _cameras(
    root: Path, names: list[str], record: Record, read: ReadConfig, limit: SizeLimit
) -> dict[str, np.ndarray]:
    """Who names the observation has named all of it. A camera with no files at all stays unread."""
    if named := [name for name in names if name in read.observations]:
        raise InputError(
            f"--read.observations joins numbers, and {named[0]} is a video. Without that flag it is read, "
            "and other inputs can be left out with --read.without."
        )
    if read.observations or not (find_spec("av") and {"episode_index", "frame_index"} <= record.keys()):
        return {}
    folders = [path for path in root.glob("videos/**/observation.*") if any(path.glob("**/*.mp4"))]
    present = {path.name for path in folders}
    wanted = [name for name in dict.fromkeys(names) if name in present and not is_left_out(name, read)]
    return {name: _footage(root, name, record, limit) for name in wanted}


def _footage(root: Path, camera: str, record: Record, limit: SizeLimit) -> np.ndarray:
    episodes, rows = np.unique(np.ravel(record["episode_index"]), return_inverse=True)
    places, opened = _places(root, camera, limit), cache(Video.at)
    starts = np.empty(len(episodes), FOOTAGE)
    for index, episode in enumerate(episodes.tolist()):
        if episode not in places or not places[episode][0].is_file():
            raise InputError(f"It lacks the video of {camera} for episode {episode}. Copy it again.")
        path, seconds = places[episode]
        starts[index] = opened(path), round(seconds * opened(path).fps)
    footage = starts[rows]
    footage["frame"] += np.ravel(record["frame_index"]).astype(np.int64)
    return footage


def _places(root: Path, camera: str, limit: SizeLimit) -> dict[int, tuple[Path, float]]:
    """Each episode's file, and the second at which it begins there. Before version 3, each has its own."""
    if own := [*root.glob(f"videos/**/{glob.escape(camera)}/episode_*.mp4")]:
        return {int(path.stem.removeprefix("episode_")): (path, 0) for path in own}
    if not (tables := sorted(root.glob("meta/episodes/**/[!.]*.parquet"))):
        raise InputError("It lacks meta/episodes, which says where each episode is in the videos.")
    table = columns(tables, limit)
    fields = (table[f"videos/{camera}/{name}"] for name in ("chunk_index", "file_index", "from_timestamp"))
    return {
        episode: (root / "videos" / camera / f"chunk-{int(chunk):03}/file-{int(file):03}.mp4", seconds)
        for episode, chunk, file, seconds in zip(table["episode_index"], *fields, strict=True)
    }


def _missing(info: dict[str, Any], record: Record) -> tuple[str, ...]:
    if "episode_index" not in record:
        return ()
    ids = record["episode_index"]
    for what, count in (("episodes", len(np.unique(ids))), ("frames", len(ids))):
        if (total := info.get(f"total_{what}", count)) != count:
            note = f"Its {INFO} counts {total} {what}, and its files hold {count}."
            if isinstance(total, int) and total > count:
                return (Doubt(f"{note} Copy it again, or take what is there with --read.incomplete."),)
            return (note,)
    return ()


def _column_names(names: Any) -> list[str]:
    """A list, lists by group as in {"motors": [...]}, or each name with its column's number."""
    if isinstance(names, dict) and all(isinstance(number, int) for number in names.values()):
        return sorted(names, key=names.__getitem__)
    if isinstance(names, dict):
        names = list(names.values())
    if isinstance(names, list):
        return [name for item in names for name in _column_names(item)]
    return [] if names is None else [str(names)]


def _task_names(meta: Path, limit: SizeLimit) -> dict[str, str]:
    """By their task_index. From version 3 they are the index of a pandas table."""
    if (path := meta / "tasks.jsonl").is_file():
        rows = [json_object(line, path.name) for line in path.read_bytes().splitlines() if line.strip()]
        return {str(row["task_index"]): str(row["task"]) for row in rows}
    if (path := meta / "tasks.parquet").is_file():
        table = columns([path], limit)
        names = table["task" if "task" in table else "__index_level_0__"]
        return {str(index): str(name) for index, name in zip(table["task_index"], names, strict=True)}
    return {}
