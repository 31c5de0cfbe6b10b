"""NumPy archives: plain, imitation's, and Stable-Baselines'."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from irl.demos.assemble.names import role_of
from irl.demos.read.objects import read_objects
from irl.demos.source import LazyArray, LazyRecord, Source, listed
from irl.errors import InputError
from irl.io.torch_files import load_pickle
from irl.io.untrusted import SizeLimit


def read_npz(archive: ZipFile, limit: SizeLimit) -> Source:
    members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
    refuse_zarr(archive.namelist())
    if not members:
        raise InputError(f"It is a zip file of {listed(archive.namelist())}. If those are demos, unpack it.")
    format = "stable-baselines" if "episode_starts" in members else "npz"
    if members.keys() >= {"obs", "acts", "indices"}:
        format, members["episode_ends"] = "imitation", members.pop("indices")

    @cache
    def member(key: str) -> Any:
        return read_npy(lambda: archive.open(members[key]), limit)

    if len(members) == 1:
        (name,) = members
        if not isinstance(member(name), LazyArray):
            return read_objects(member(name), format)
        record = {name: member(name)}
        if name in ("arr_0", "points", "data", "xy_data"):
            record["observations"] = member(name)
        if role_of(name) is None:
            return Source(format, [record], packed=member(name))
    return Source(format, [LazyRecord(members, member)])


def refuse_zarr(names: Iterable[str]) -> None:
    """A folder or a zip file with these entries."""
    if any(name.rpartition("/")[2] in (".zgroup", ".zarray", "zarr.json") for name in names):
        raise InputError(
            "It is a zarr store, which is not read. Save its arrays as npz. For Diffusion Policy's layout: "
            'z = zarr.open(STORE, mode="r"); '
            'np.savez("demos.npz", episode_ends=z["meta/episode_ends"], **dict(z["data"].arrays()))'
        )


def read_npy(opened: Callable[[], IO[bytes]], limit: SizeLimit) -> Any:
    """An array that is not read yet, or the objects that were saved as one."""
    with opened() as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        if dtype.hasobject:
            return load_pickle(file, limit).tolist()

    def fetch(rows: Any) -> np.ndarray:
        with opened() as file:
            limit.fresh().spend(math.prod(shape) * dtype.itemsize)  # it is read whole, whatever is asked for
            array = npy.read_array(file, allow_pickle=False)
            file.read(1)  # reaching the end makes a zip file check its sum
        return array[rows]

    return LazyArray(shape, dtype, fetch)
