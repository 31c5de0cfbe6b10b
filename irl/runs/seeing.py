"""Puts a backbone between a new run and its cameras."""

import logging

from irl.config.agents import EncoderConfig
from irl.config.schema import ImitationConfig
from irl.core.backbone import Backbone
from irl.core.trees import named_leaves
from irl.demos.cameras import fitted_backbone, footage, frames_of, seen_by
from irl.demos.dataset import Demos
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.runs.demo_checks import checked_quietly
from irl.runs.starting import saved_policy

log = logging.getLogger(__name__)


def through_backbone(chosen: Demos, config: ImitationConfig, env: EnvFactory) -> Demos:
    """With features for images. It gives the env's spaces the backbone too."""
    assert config.encoder.backbone
    if all(frames_of(leaf) is None for _, leaf in named_leaves(chosen.observations, "")):
        raise InputError("A backbone needs demos that hold images of bytes, and these hold none.")
    if not footage(chosen):  # a flipped picture shows only in its pixels
        checked_quietly(chosen, env, refuse=not config.trust_demos)
    log.info("Encoding %d steps of the demos with %s.", chosen.steps, config.encoder.backbone)
    if config.start.actor:
        backbone = _saved_backbone(config.start.actor, config.encoder)
    else:
        backbone = fitted_backbone(config.encoder.backbone, chosen, config.encoder.features)
    env.spaces = env.spaces.seeing(backbone)
    return seen_by(backbone, chosen)


def _saved_backbone(start: str, asked: EncoderConfig) -> Backbone:
    actor = saved_policy(start, None).actor
    own = actor.encoding.config
    if not actor.spaces.backbone or (own.backbone, own.features) != (asked.backbone, asked.features):
        raise InputError("The saved actor has an encoder of its own. Leave out the --encoder settings.")
    return actor.spaces.backbone
