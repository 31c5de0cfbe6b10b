"""No file runs code, reaches another file, or takes more memory than it may, however it is damaged."""

import io
import json
import os
import pickle
import sys
import tracemalloc
import zipfile
from contextlib import suppress

import h5py
import joblib
import numpy as np
import pytest
import torch

import irl
from tests.support.demo_files import KINDS, assert_holds, damaged, flat, make_episodes, write_hdf5, write_npz

EPISODES = make_episodes()
FUZZ_ROUNDS = 20


class Call:
    """Unpickles as a call of the function."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


SAVERS = {
    "pickle": lambda content, path: path.write_bytes(pickle.dumps(content)),
    "joblib": lambda content, path: joblib.dump(content, path),
    "joblib-objects": lambda content, path: joblib.dump(np.array([content]), path),
    "torch": torch.save,
    "old-torch": lambda content, path: torch.save(content, path, _use_new_zipfile_serialization=False),
    "npz": lambda content, path: write_npz(path, data=np.array(content)),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_no_pickle_runs_what_it_names(saver, tmp_path):
    call, path = Call(os.mkdir, str(tmp_path / "ran")), tmp_path / "d"
    SAVERS[saver](call, path)
    with pytest.raises(irl.InputError):
        irl.load_demos(path)
    SAVERS[saver](flat(EPISODES[:1]) | {"infos": call}, path)
    assert_holds(irl.load_demos(path), EPISODES[:1])
    assert not (tmp_path / "ran").exists()


def test_no_pickle_imports_what_it_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "d").write_bytes(b"\x80\x02cplanted\nThing\n)R.")
    with pytest.raises(irl.InputError, match=r"one planted\.Thing"):
        irl.load_demos(tmp_path / "d")
    assert "planted" not in sys.modules


def test_a_minari_spec_imports_nothing(tmp_path):
    KINDS["minari-hdf5"].write(tmp_path / "d", EPISODES)
    spec = {"id": "planted:Env-v0", "entry_point": "planted:Env"}
    (tmp_path / "d/data/metadata.json").write_text(json.dumps({"env_spec": json.dumps(spec)}))
    with pytest.raises(irl.InputError, match="name it yourself"):
        irl.train(tmp_path / "d", out=tmp_path / "run")


@pytest.mark.parametrize("way", ["link", "soft link", "episode", "storage", "virtual"])
def test_hdf5_never_reads_another_file(way, tmp_path):
    arrays = flat(EPISODES)
    other, shape = str(write_hdf5(tmp_path / "other", arrays)), arrays.pop("actions").shape
    with h5py.File(write_hdf5(tmp_path / "d", {} if way == "episode" else arrays), "a") as file:
        match way:
            case "link":
                file["actions"] = h5py.ExternalLink(other, "actions")
            case "soft link":
                file.update(door=h5py.ExternalLink(other, "/"), actions=h5py.SoftLink("/door/actions"))
            case "episode":
                file["data/demo_0"] = h5py.ExternalLink(other, "/")
            case "storage":
                file.create_dataset("actions", shape, "f4", external=[(other, 0, 4 * np.prod(shape))])
            case "virtual":
                layout = h5py.VirtualLayout(shape, "f4")
                layout[:] = h5py.VirtualSource(other, "actions", shape)
                file.create_virtual_dataset("actions", layout)
    with pytest.raises(irl.InputError, match="another file"):
        irl.load_demos(tmp_path / "d")


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("observations", (10**11, 8), "f4", chunks=(1, 8))
        file["terminals"] = [1]


def huge_npz(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**11, 8)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("obs.npy", header.getvalue())


def huge_joblib(path):
    joblib.dump({"obs": np.zeros((70_000, 1), bool)}, path, protocol=2)
    path.write_bytes(path.read_bytes().replace((70_000).to_bytes(4, "little"), b"\xff\xff\xff\x7f", 1))


def huge_parquet(path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"obs": np.zeros(300_000, bool)}), path)


HUGE = {
    "hdf5": huge_hdf5,
    "npz": huge_npz,
    "joblib": huge_joblib,
    "parquet": huge_parquet,
    "torch": lambda path: torch.save({"obs": torch.zeros(1, 1).expand(10**11, 8)}, path),
    "bytes": lambda path: path.write_bytes(b"\x80\x05\x96" + (10**11).to_bytes(8, "little")),
    "lists": lambda path: path.write_bytes(pickle.dumps({"obs": [[[0] * 2000] * 2000] * 2000})),
}


@pytest.mark.parametrize("kind", HUGE)
def test_absurd_sizes_are_refused_before_they_are_allocated(kind, tmp_path):
    HUGE[kind](tmp_path / "d")
    tracemalloc.start()
    try:
        with pytest.raises(irl.InputError, match=r"the limit is 0\.002 GB"):
            irl.load_demos(tmp_path / "d", max_gb=0.002)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("landmark", "offset"), [(b"GCOL", 8), (b"env_kwargs", 17), (b"env_kwargs", 51)])
def test_damaged_hdf5_text_neither_hangs_nor_crashes(landmark, offset, tmp_path, monkeypatch):
    """The size of the heap, the type of an attribute, and the length of its text."""
    monkeypatch.setattr("irl.io.isolation.CPU_SECONDS", 0.1)
    KINDS["native"].write(tmp_path / "d", EPISODES)
    content = bytearray((tmp_path / "d").read_bytes())
    content[content.index(landmark) + offset] ^= 0xFF
    (tmp_path / "d").write_bytes(content)
    with pytest.raises(irl.InputError, match="damaged"):
        irl.load_demos(tmp_path / "d")


def test_an_array_cannot_claim_more_objects_than_it_has(tmp_path):
    rebuild, arguments, _ = np.zeros(1, object).__reduce__()
    array = Call(rebuild, *arguments, state=(1, (10**9,), np.dtype(object), False, [1]))
    (tmp_path / "d").write_bytes(pickle.dumps({"obs": array}))
    with pytest.raises(irl.InputError, match="shape and data differ"):
        irl.load_demos(tmp_path / "d")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore")  # damaged numbers overflow
def test_damage_gives_demos_or_a_clean_error(kind, tmp_path):
    path, rng, read = tmp_path / "d", np.random.default_rng(0), 0
    KINDS[kind].write(path, EPISODES)
    parts = sorted(part for part in [path, *path.rglob("*")] if part.is_file())
    for _ in range(FUZZ_ROUNDS):
        part = parts[rng.integers(len(parts))]
        whole = part.read_bytes()
        part.write_bytes(damaged(whole, rng))
        with suppress(irl.InputError):
            assert irl.inspect_demos(path, read={"max_gb": 0.1})["steps"] > 0
            read += 1
        part.write_bytes(whole)
    assert read < FUZZ_ROUNDS
