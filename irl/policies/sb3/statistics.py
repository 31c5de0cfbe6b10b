"""The observation statistics of a VecNormalize, without which a model that was trained on them is useless."""

import logging
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Space

from irl.errors import InputError
from irl.io.files import PathLike, require_file
from irl.io.torch_files import load_pickle
from irl.io.untrusted import SizeLimit, open_decompressed, reading

log = logging.getLogger(__name__)

_NAME = re.compile(r"vec_?normalize", re.IGNORECASE)


class Scaling(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    bound: float

    def __call__(self, raw: Any) -> np.ndarray:
        return np.clip((np.asarray(raw) - self.mean) / self.std, -self.bound, self.bound)


Statistics = dict[str | None, Scaling]  # by the key of a Dict, or under None


def statistics_for(model: Path, named: PathLike | None, space: Space, expected: bool | None) -> Statistics:
    """`expected` says whether the model was trained with a VecNormalize, where it shows that itself."""
    if str(named) == "none":
        return {}
    path = _find(model) if named is None else Path(named)
    if path is None:
        if expected or _zoo_says_normalized(model):
            raise InputError(
                f"{model} was trained with VecNormalize, and its vecnormalize.pkl is not beside it. Name it "
                "with --vecnormalize FILE, or pass --vecnormalize none if observations were not normalised."
            )
        if expected is None and (unclaimed := _unclaimed(model.parent)):
            raise InputError(
                f"{unclaimed[0]} lies beside {model}, which does not show whether it needs it. If it does, "
                f"pass --vecnormalize {shlex.quote(str(unclaimed[0]))}, and otherwise --vecnormalize none."
            )
        return {}
    require_file(path, "VecNormalize")
    log.info("Normalising observations by %s.", path)
    with reading(path, "VecNormalize"), open_decompressed(path) as file:
        return _statistics(load_pickle(file, SizeLimit(1)), space)


def _find(model: Path) -> Path | None:
    """In the folder named after the model, as RL Zoo saves it, then beside it, then in another folder."""
    beside = _pickles(model.parent)
    twins = [path for path in beside if _are_twins(path, model)]
    general = [path for path in beside if _NAME.fullmatch(path.stem)]
    # RL Zoo's best model and checkpoints share the final model's folder, which has a config.yml.
    folders = [config.parent for config in model.parent.glob("*/config.yml")]
    shared = model.stem.startswith(("best_model", "rl_model"))
    others = [f for f in folders if shared or not f.with_name(f"{f.name}.zip").exists()]
    for found in (twins, _pickles(model.with_suffix("")), general, [p for f in others for p in _pickles(f)]):
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} could go with {model}. Choose with --vecnormalize."
            )
        if found:
            return found[0]
    return None


def _unclaimed(folder: Path) -> list[Path]:
    """The statistics there that are no other model's twin."""
    models = list(folder.glob("*.zip"))
    return [path for path in _pickles(folder) if not any(_are_twins(path, model) for model in models)]


def _are_twins(statistics: Path, model: Path) -> bool:
    """Checkpoints come in pairs: name_100_steps.zip, name_vecnormalize_100_steps.pkl."""
    return _letters(_NAME.sub("", statistics.stem)) == _letters(model.stem)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _pickles(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.pkl") if _NAME.search(path.name))


def _zoo_says_normalized(model: Path) -> bool:
    config = model.with_suffix("") / "config.yml"
    pattern = r"- normalize\s+- (true|.*norm_obs\W+True)"
    return config.is_file() and bool(re.search(pattern, config.read_text(errors="replace")))


def _statistics(saved: Any, space: Space) -> Statistics:
    if not isinstance(saved, dict) or "clip_obs" not in saved:
        raise InputError("It is not a saved VecNormalize.")
    if not getattr(saved, "name", "").startswith("stable_baselines3."):
        raise InputError("It is a subclass of VecNormalize, which may scale in a way of its own.")
    if not saved["norm_obs"]:
        return {}
    by_key = saved["obs_rms"] if isinstance(space, Dict) else {None: saved["obs_rms"]}
    parts: Any = space.spaces if isinstance(space, Dict) else {None: space}
    statistics = {}
    for key, moments in by_key.items():
        if key not in parts or np.shape(moments.get("mean", ())) != parts[key].shape:
            raise InputError(f"Its statistics are not for the model's observations, which are {space}.")
        std = np.sqrt(moments["var"] + saved["epsilon"]).reshape(parts[key].shape)
        statistics[key] = Scaling(moments["mean"], std, float(saved["clip_obs"]))
    return statistics
