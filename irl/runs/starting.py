"""Starting a run from the actor or the critics of another."""

import logging
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from irl.cloning.prior import pretrain
from irl.config.agents import StartConfig
from irl.config.default import CloningConfig, PolicyConfig
from irl.config.fields import Settings
from irl.config.schema import Config
from irl.context import Context
from irl.core.optim import polyak_update
from irl.core.parts import Image, nest
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.demos.points import stationary
from irl.errors import InputError
from irl.io.saving import load_weights, weights_of
from irl.nets.actor import Actor
from irl.nets.encoders import ENCODER_FORMAT, OwnEncoder
from irl.policies.loading import load_policy
from irl.policies.trained import TrainedPolicy
from irl.runs import folder as runs
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

REFIT = CloningConfig(steps=3000, batch_size=128, lr=1e-3)
NEAR_DEMOS = 0.1  # in deviations of the observations

Weights = dict[str, np.ndarray]

# Settings that leave the shapes alone would otherwise change a saved actor's behaviour unnoticed.
_STRUCTURE = [name for name in PolicyConfig.__struct_fields__ if name not in ("initial_std", "deterministic")]


def start_from_saved(trainer: Trainer, start: StartConfig, network: OwnEncoder | None) -> None:
    """Each network is only right with the observation statistics that it learned with, so they come too."""
    if start.encoder:
        _load_encoder(trainer.actor, Path(start.encoder))
    if start.critic:
        _load_critic(trainer, Path(start.critic))
    if start.actor:
        critics_mean = trainer.actor.normalizer.mean.clone()
        _load_actor(trainer, start.actor, network)
        shift = (trainer.actor.normalizer.mean - critics_mean) / trainer.actor.normalizer.scale
        if start.critic and shift.abs().max() > 0.5:
            raise InputError(
                "The saved actor and critic saw unlike observations, and with the actor's statistics the "
                "critic's values would be wrong. Take both from one run, or leave out --start.critic."
            )


def inherited_settings(start: StartConfig, network: OwnEncoder | None) -> Settings:
    """What decides the meaning of saved weights, and has other defaults in other jobs."""
    settings: Settings = {}
    related = False
    if start.encoder:
        if network:
            raise InputError("start.encoder and `network` each give the first layers. Leave one out.")
        with ENCODER_FORMAT.read(Path(start.encoder)) as file:
            sizes = {name: file["encoder"][name] for name in ("channels", "features")}
        settings["encoder"] = sizes | {"pretrained": True}
    if start.actor:
        saved = saved_policy(start.actor, network)
        settings["policy"] = _fields(saved.actor.config, "activation", "hidden")
        if (encoder := saved.actor.encoding.config).pretrained:
            settings["encoder"] = _fields(encoder, "channels", "features", "pretrained")
        if encoder.backbone:
            settings["encoder"] = _fields(encoder, "backbone", "features")
        related = encoder.related
        if saved.origin.offline:  # cloning would undo what it made of a selection, or of the rewards
            settings["policy"] = _fields(saved.actor.config, *_STRUCTURE)
            settings["start"] = {"cloning": False}
    # A missing run is refused later, once it is clear that this one needs a critic at all.
    config = runs.Run(Path(start.critic)).config if start.critic and Path(start.critic).exists() else None
    if related or (config and config.encoder.related):
        settings["encoder"] = settings.get("encoder", {}) | {"related": True}
    if config and (of_critics := _value_units(config) | _fields(config.agent_settings, "critic_hidden")):
        settings[str(config.agent)] = of_critics
    return settings


def _value_units(config: Config) -> Settings:
    return _fields(config.agent_settings, "critic_scale", "centering")


def _fields(section: object, *names: str) -> Settings:
    return {name: getattr(section, name) for name in names if hasattr(section, name)}


def saved_policy(source: str, network: OwnEncoder | None) -> TrainedPolicy:
    # A config file may have named it, so it must never be read as module:callable.
    if ":" in source and not Path(source).exists():
        raise InputError(
            f"start.actor takes the weights of a run or a policy file, and {source} is neither. To start "
            f"from a function, record it: `irl record {shlex.quote(source)} --env ID --episodes 10 --out "
            "demos.h5`. Then train on those demos, or on a clone of them (--method bc) as start.actor."
        )
    saved = load_policy(Path(source).resolve() if ":" in source else source, network=network, planning=False)
    if not isinstance(saved, TrainedPolicy):
        raise InputError(f"start.actor needs a policy that irl trained, and {source} is another library's.")
    if saved.kind == "corrected":
        raise InputError(f"start.actor cannot take {source}, which corrects a base. Give it as --base.")
    if saved.kind in ("horizon", "adaptive"):
        raise InputError(f"start.actor cannot take {source}, which also acts on a horizon or a latent task.")
    return saved


def _load_encoder(actor: Actor, path: Path) -> None:
    with ENCODER_FORMAT.read(path) as saved:
        images, towers = [Image(*shape) for shape in saved["images"]], saved["towers"]
    if images != (seen := [part.image for part in actor.spaces.images if part.image]):
        theirs, ours = (
            " and ".join(f"{each.height}x{each.width}x{each.before * each.after}" for each in own)
            for own in (images, seen)
        )
        raise InputError(f"The encoder in {path} takes images of {theirs}, and the env's are {ours}.")
    _load(actor.encoding.pretrained[0].towers, towers, f"The encoder in {path}", "encoder")


def _load_actor(trainer: Trainer, source: str, network: OwnEncoder | None) -> None:
    saved = saved_policy(source, network)
    ours, theirs = trainer.actor.config, saved.actor.config
    saved.spaces.require_same(trainer.actor.spaces, "The saved actor")
    for name in _STRUCTURE:
        if getattr(ours, name) != getattr(theirs, name):
            raise InputError(
                f"The saved actor has policy.{name} {getattr(theirs, name)}, and this run "
                f"{getattr(ours, name)}. Give the run the same."
            )
    spaces, weights = trainer.actor.spaces, weights_of(saved.actor)
    if saved.spaces.description["observation"] != spaces.description["observation"]:
        raise InputError(
            f"The saved actor took its demos' observations as {saved.spaces.observation}, and the env has "
            f"{spaces.observation}. Train it again with --env."
        )
    if saved.spaces.action_size != spaces.action_size:  # the demos lacked an option, which needs an output
        fresh = weights_of(trainer.actor)
        weights = {
            name: weights[name] if name in weights and weights[name].shape == own.shape else own
            for name, own in fresh.items()
        }
    _load(trainer.actor, weights, f"The actor in {source}", "encoder")
    trainer.actor.normalizer.rebase(saved.spaces, spaces)
    if not saved.spaces.coding.codes_as(spaces.coding):
        _refit(trainer.context, saved.actor)
    for module in trainer.modules.values():
        if isinstance(target := getattr(module, "target_actor", None), nn.Module):
            polyak_update(target, trainer.actor, 1)


def _refit(context: Context[Any], saved: Actor) -> None:
    """Clones an actor whose outputs mean other actions, as when its bounds were those of its demos."""
    log.info("Fitting the saved actor to the env's range of actions.")
    actor, rng = context.actor, stream(context.config.seed, "refit")
    saved.normalizer.rebase(saved.spaces, actor.spaces)
    mean, scale = saved.normalizer.mean, saved.normalizer.scale

    @torch.no_grad()
    def sample(count: int) -> torch.Tensor:
        spread = scale * torch.from_numpy(rng.standard_normal((count, len(mean)), dtype=np.float32))
        obs = mean + spread
        if context.expert_data:
            obs = context.unpack(context.demos.sample(count, rng)).obs + NEAR_DEMOS * spread
        raw = saved.spaces.decode_action(saved.act(obs).numpy())
        shaped = (
            part.of(raw).reshape(len(obs), *(part.space.shape or ())) for part in actor.spaces.coding.parts
        )
        action = torch.from_numpy(actor.spaces.encode_action(nest(actor.spaces.action, shaped)))
        return stationary(obs, actor.spaces)._replace(action=action).pack()

    pretrain(context, actor, sample, REFIT)


def _load_critic(trainer: Trainer, run: Path) -> None:
    config = runs.Run(run).config
    if not config.has_critic:
        raise InputError(f"{run} learned by {runs.method_label(config)}, and so has no critic to start from.")
    with runs.CHECKPOINT_FORMAT.read(run / runs.CHECKPOINT_FILE) as state:
        spaces = Spaces.restored(state["spaces"])
        spaces.require_same(trainer.actor.spaces, "The saved critic")
        weights: Weights = state["training"]["weights"]
    if not spaces.coding.codes_as(trainer.actor.spaces.coding) and not spaces.discrete:
        raise InputError(
            "The saved critic takes actions on another scale than this run, which has its scale from the "
            "demos. Train on the same demos, or leave out --start.critic."
        )
    if config.policy.trunk != trainer.actor.config.trunk:
        raise InputError(f"The saved critic has policy.trunk {config.policy.trunk}. Give the run the same.")
    units = _value_units(trainer.context.config)
    for name, value in _value_units(config).items():
        if units.get(name, value) != value:
            raise InputError(f"The saved critic has {config.agent}.{name} {value}. Give the run the same.")
    for name, part in trainer.modules["agent"].named_children():
        if "actor" not in name and "optimizer" not in name:
            _load(part, _under(weights, f"agent.{name}."), f"The critic in {run}", "agent, critic and policy")
    _load(trainer.actor.normalizer, _under(weights, "actor.normalizer."), f"The critic in {run}", "relations")
    trainer.actor.normalizer.rebase(spaces, trainer.actor.spaces)


def _under(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


def _load(module: nn.Module, weights: Weights, what: str, settings: str) -> None:
    try:
        load_weights(module, weights)
    except ValueError as error:
        raise InputError(
            f"{what} does not fit this run's. Give both the same {settings} settings."
        ) from error
