"""`irl pretrain`: fit a model to the demos' images, and save it for `--start.encoder`."""

import time
from pathlib import Path
from typing import Unpack

import msgspec
import numpy as np
import torch
from torch import nn

from irl.compile.backend import find_device
from irl.config.layers import dotted, merge
from irl.config.limits import require_within_limits
from irl.config.memory import pretraining_memory, require_memory
from irl.config.more import PretrainConfig
from irl.config.refusing import require_used
from irl.config.sources import read_settings
from irl.config.validation import validate
from irl.core.optim import Adam
from irl.core.protocols import State
from irl.core.runtime import cpu_settings, memory_limit, seeded_torch
from irl.core.seeding import stream
from irl.core.signals import deferred_signals
from irl.demos.loading import DemoSource, read_demos
from irl.demos.source import ActionDoubt
from irl.demos.stated import require_no_doubts
from irl.errors import InputError, Interrupted, TrainingError
from irl.io.files import PathLike
from irl.io.outputs import claim, require_replaceable
from irl.io.progress import progress_bar
from irl.io.saving import load_weights, weights_of
from irl.keywords import PretrainSettings
from irl.more.pretraining.footage import Footage
from irl.more.pretraining.models import MODELS, Clips
from irl.more.pretraining.page import PAGE, write_page
from irl.nets.encoders import ENCODER_FORMAT
from irl.summaries import Pretraining

SAVE_SECONDS = 60
MAY_CHANGE = ("steps", "threads", "device")  # on resuming


def pretrain(
    demos: DemoSource,
    *,
    out: PathLike,
    force: bool = False,
    resume: bool = False,
    **settings: Unpack[PretrainSettings],
) -> Pretraining:
    """Learn an encoder of images, for a run's `start.encoder`. Returns the errors on held-out episodes.

    Args:
        demos: as for `train`. Only their images are read.
        out: the encoder file to write. A page of the model's pictures is written beside it, as .html.
        resume: go on with `out`, to its own `steps` or to a new total.
        **settings: any flag of `irl pretrain`, such as `model="recurrent"`.
    """
    path, given = Path(out), read_settings(None, settings)
    if (page := path.with_suffix(".html")) == path:
        raise InputError(
            "--out names the encoder, such as encoder.safetensors. Its page is written beside it."
        )
    require_within_limits(given, PretrainConfig)
    saved = _saved(path) if resume else None
    config = _resumed_config(saved, given) if saved else validate(given, PretrainConfig)
    if config.encoder.own or config.encoder.pretrained:
        raise InputError("encoder.own and encoder.pretrained describe a run. Leave them out here.")
    if not resume:
        require_used(dotted(given), config)
    require_replaceable(page, PAGE, force or resume, [demos])
    claim(path, ENCODER_FORMAT.kind("an encoder that irl wrote"), force or resume, [demos])
    recorded = read_demos(demos, config.read)
    require_no_doubts(recorded, harmless=(ActionDoubt,))
    footage = Footage(recorded, config.clip_steps)
    require_memory(pretraining_memory(config, footage.spaces.obs_size), memory_limit())
    with cpu_settings(config.threads):
        fitting = Fitting(footage, config)
        if saved:
            fitting.restore(saved, path)
        fitting.run(path)
        errors = write_page(page, fitting.model.cpu(), footage)
    return Pretraining(encoder=str(path), page=str(page), model=config.model, steps=config.steps, **errors)


class Fitting(nn.Module):
    """Each update draws from a stream of its own, so the weights and Adam's moments are all of its state."""

    def __init__(self, footage: Footage, config: PretrainConfig) -> None:
        super().__init__()
        self.footage, self.config, self.device = footage, config, find_device(config.device)
        with seeded_torch(config.seed):
            self.model = MODELS[config.model](footage.spaces, config)
        self.optimizer = Adam(self.model)
        self.to(self.device)

    def run(self, path: Path) -> None:
        done, saved_at = int(self.optimizer.count), time.monotonic()
        numbers = range(done, self.config.steps)
        with deferred_signals() as signals:
            for number in progress_bar("pretrain", self.config.steps, "update", numbers, done):
                self.update(number)
                if signals or time.monotonic() - saved_at > SAVE_SECONDS:
                    self.save(path)
                    saved_at = time.monotonic()
                    if signals:
                        raise Interrupted(signals[0], f"Saved update {number + 1}. Add --resume to go on.")
            self.save(path)

    def update(self, number: int) -> None:
        config, rng = self.config, stream(self.config.seed, f"update {number}")
        starts = self.footage.draw(max(config.batch_size // config.clip_steps, 1), rng)
        on_host = self.footage.clips(starts, config.encoder.shift, rng)
        clips = Clips(*(each.to(self.device) for each in on_host))
        noise = torch.from_numpy(rng.standard_normal((*clips.weight.shape, config.latent), np.float32))
        loss = torch.stack([*self.model(clips, noise.to(self.device)).values()]).sum()
        if not loss.isfinite():
            raise TrainingError(f"Pretraining diverged at update {number + 1}. Lower --lr.")
        self.optimizer.minimize(loss, torch.tensor(config.lr))

    def save(self, path: Path) -> None:
        images = [part.image for part in self.footage.spaces.images]
        towers = weights_of(self.model.encoder.towers)
        for_runs = {"images": images, "encoder": self.config.encoder, "towers": towers}
        for_resuming = {
            "settings": self.config,
            "demos": self.footage.demos.digest,
            "weights": weights_of(self),
        }
        ENCODER_FORMAT.write(path, for_runs | for_resuming)

    def restore(self, saved: State, path: Path) -> None:
        if saved["demos"] != self.footage.demos.digest:
            raise InputError(f"{path} was learned from other demos. Give the same, or leave out --resume.")
        load_weights(self, saved["weights"])
        if (done := int(self.optimizer.count)) > self.config.steps:
            raise InputError(f"{path} has taken {done} updates, and --steps is the new total: give more.")


def _saved(path: Path) -> State:
    with ENCODER_FORMAT.read(path) as saved:
        return {key: saved[key] for key in ("settings", "demos", "weights")}


def _resumed_config(saved: State, given: State) -> PretrainConfig:
    configs = [validate(merge(saved["settings"], own), PretrainConfig) for own in ({}, given)]
    before, after = (dotted(msgspec.to_builtins(config)) for config in configs)
    if key := next((key for key in before if before[key] != after[key] and key not in MAY_CHANGE), None):
        raise InputError(
            f"The encoder's {key} is {before[key]}, and cannot change to {after[key]} on the way."
        )
    return configs[1]
