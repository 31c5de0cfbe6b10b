"""LeRobot datasets: parquet tables, and what the files in meta/ state of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.demos.assemble.clocks import stated_rate
from irl.demos.read.arrow import columns, read_table
from irl.demos.source import Doubt, Record, Source, json_object
from irl.io.untrusted import SizeLimit

INFO = "meta/info.json"


def read_lerobot(folder: Path, files: list[Path], read: ReadConfig, limit: SizeLimit) -> Source:
    """`folder` is the dataset's, or its data/."""
    source = read_table(files, limit)
    (record,) = source.records
    root = next((root for root in (folder, folder.parent) if (root / INFO).is_file()), folder)
    info = json_object((root / INFO).read_bytes(), INFO) if (root / INFO).is_file() else {}
    features = info.get("features") or {}
    # A feature that no table holds lies in video files.
    stated = [*features, *sorted(path.name for path in root.glob("videos/**/observation.*") if path.is_dir())]
    unread = [name for name in stated if name.startswith("observation.") and name not in record]
    return replace(
        source,
        details={"fps": stated_rate(info), "unread": tuple(dict.fromkeys(unread))},
        assumptions=() if read.incomplete else _missing(info, record),
        columns={key: _column_names(feature.get("names")) for key, feature in features.items()},
        tasks=_task_names(root / "meta", limit),
    )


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
