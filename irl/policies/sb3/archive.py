"""The zip that Stable-Baselines3 saves. Its `:serialized:` fields are pickles, and are never opened."""

import io
import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.torch_files import is_torch_zip, load_pickle, load_torch_zip
from irl.io.untrusted import SizeLimit, first_bytes, reading
from irl.policies.sb3.network import Network, build_network
from irl.policies.sb3.policy import SB3Policy
from irl.policies.sb3.spaces import action_space, observation_space
from irl.policies.sb3.statistics import statistics_for

ZIP, MAX_GB = b"PK\x03\x04", 2


def find_archive(path: Path) -> Path | None:
    """The zip that a path means: itself, itself less its suffix, or the only one in that folder."""
    if path.is_file():
        with reading(path, "policy"):
            if not first_bytes(path).startswith(ZIP):
                return None
            with ZipFile(path) as archive:
                return None if is_torch_zip(archive) else path
    found = [Path(f"{path}.zip")] if Path(f"{path}.zip").is_file() else sorted(path.glob("[!.]*.zip"))
    if len(found) > 1:
        raise InputError(f"{path} holds {', '.join(file.name for file in found)}. Name one of them.")
    return find_archive(found[0]) if found and found[0].is_file() else None


def load_sb3(path: Path, vecnormalize: PathLike | None) -> SB3Policy:
    with reading(path, "Stable-Baselines3 model"):
        data, weights = _contents(path)
        spaces = Spaces(observation_space(data["observation_space"]), action_space(data["action_space"]))
        network = build_network(data, weights, spaces.discrete)
        _require_sizes(network, spaces)
    statistics = statistics_for(path, vecnormalize, spaces.observation, _was_normalized(data))
    return SB3Policy(network, spaces, statistics)


def _was_normalized(data: dict[str, Any]) -> bool | None:
    """Only an on-policy model shows it, by keeping the observation from before any normalising."""
    if "n_steps" not in data or "gae_lambda" not in data:
        return None
    if data.get("_last_original_obs") is not None:
        return True
    return False if data.get("_last_obs") is not None else None  # otherwise it has never stepped an env


def _contents(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with ZipFile(path) as archive:
        names = archive.namelist()
        if "parameter_list" in names:
            raise InputError("It is from Stable-Baselines 2, in TensorFlow, which is not supported.")
        if missing := [name for name in ("data", "policy.pth") if name not in names]:
            raise InputError(f"It is a zip file without {missing[0]!r}, so `model.save` did not write it.")
        SizeLimit(MAX_GB).spend(archive.getinfo("data").file_size + archive.getinfo("policy.pth").file_size)
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    if not weights.startswith(ZIP):
        return data, load_pickle(io.BytesIO(weights), SizeLimit(MAX_GB))
    with ZipFile(io.BytesIO(weights)) as inner:
        return data, load_torch_zip(inner, SizeLimit(MAX_GB))


def _require_sizes(network: Network, spaces: Spaces) -> None:
    try:
        latent = network.body(torch.zeros(1).expand(spaces.obs_size))
        output = network.head(latent) + (network.std(latent) if network.std else 0)
    except RuntimeError as error:
        raise InputError("Its architecture is not supported: the layers do not fit its spaces.") from error
    if output.shape != (spaces.action_size,):
        raise InputError("Its architecture is not supported: the output is not one action.")
