"""What a run makes of a person's demos: a clone that fits them, which an online run then improves."""

import logging
from contextlib import suppress
from pathlib import Path

from irl.config import presets
from irl.config.fields import Settings
from irl.config.layers import Layer, dotted, merge
from irl.config.resolve import C, Layered
from irl.config.schema import Config, ImitationConfig
from irl.demos.check.shapes import match_shapes, require_finite
from irl.demos.dataset import Demos
from irl.demos.destination import destination
from irl.demos.people import persons_manner
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.io.naming import name_of
from irl.nets.encoders import OwnEncoder
from irl.nets.flows import FLOW_STD, WhitenedFlowActor
from irl.policies.corrected import CorrectedPolicy
from irl.policies.devices import is_device
from irl.policies.loading import PolicySource, find_policy
from irl.policies.trained import TrainedPolicy

log = logging.getLogger(__name__)

OWN_CLONE = "(clone)"  # as the name of a base, which the run first learns from its demos
SHARED_WITH_CLONE = (
    *("seed", "threads", "device", "compile"),
    *("action_kind", "trust_demos", "keep_pauses", "keep_noise"),
)
LEAST_UPDATES, MOST_UPDATES = 4000, 40_000  # and between them, one for each step of the demos
LEAST_CORRECTION = 0.02

_OFF = "For a plain one, pass --policy.head gaussian."
_SIZES = ("policy.hidden", "policy.draws")
_OWN_CHOICES = ("policy.", "validation.", "start.", "encoder.own", "paper", "base")
_ONLINE_CHOICES = ("cloning.", "agent", "replay.hindsight", "novelty.weight", "weights")
_ADVERSARIAL_CHOICES = (
    "method",
    "discriminator.",
    "sac.",
    "replay.",
    "exploration.",
    "task_weight",
    "relations",
)


def going_on(asked: Layered[C], base: PolicySource | None, network: OwnEncoder | None) -> Layered[C]:
    """From a person's clone, as the base or the start. It cannot be trained online, so it is corrected."""
    config = asked.config
    named = config.base or config.start.actor
    if named and Path(named).exists():
        with suppress(InputError):  # the run will say so when it loads it
            base = find_policy(Path(named).resolve(), network=network)
    if isinstance(base, CorrectedPolicy) and base.base.name == OWN_CLONE:
        spread = base.actor.config.correction
    elif isinstance(base, TrainedPolicy) and isinstance(base.actor, WhitenedFlowActor):
        spread = float(base.actor.spread.mean()) * FLOW_STD / 2
    else:
        return asked
    if getattr(config, "method", None) in ("bc", "marwil", "iql", "idql"):
        return asked
    if not config.base:
        asked = asked.over("saved start", {"start": {"actor": None}, "base": name_of(named)})
    return asked.under(Layer("a person's clone", _correcting(spread, config)))


def _correcting(spread: float, config: Config) -> Settings:
    settings = {"policy": {"correction": min(max(round(spread, 3), LEAST_CORRECTION), 1.0)}}
    if not isinstance(config, ImitationConfig):
        return settings
    return settings | presets.CORRECTING_PEOPLE | {"end_last": not config.hold_last}


def called_for(demos: Demos, asked: Settings, config: ImitationConfig, env: EnvFactory) -> Settings:
    """Nothing for other demos, or where the user has `asked` for a kind of policy."""
    choices = _OWN_CHOICES + (_ONLINE_CHOICES if config.method == "dac" else ())
    names = [name for name, value in dotted(asked).items() if not (name in _SIZES and value)]
    has_chosen = any(name.startswith(choices) for name in names)
    is_whole = config.subsample == 1 and demos.intervened is None and not env.spaces.mask.parts
    can_correct = config.method == "dac" and not (
        env.vector or env.agents or config.reads_motion or config.overlap
    )
    if has_chosen or not (is_whole and (can_correct or config.method in ("bc", "idql"))):
        return {}
    try:
        require_finite(demos := demos.at_most(config.episodes))
        demos = match_shapes(demos, env.spaces, [])
        spaces = env.spaces.centred_on(demos.observations, demos.actions)
        manner = persons_manner(demos, spaces)
    except InputError:  # the checks of the demos will say why
        return {}
    if manner is None:
        return {}
    policy = {"chunk": 2 * manner.held, "played": manner.held, "angles": manner.angles}
    updates = dotted(asked).get("cloning.steps") or min(max(demos.steps, LEAST_UPDATES), MOST_UPDATES)
    if config.method == "bc":
        log.info("The demos look like a person's, so the policy is a flow over chunks of actions. %s", _OFF)
        return merge(presets.PEOPLE, {"steps": updates, "policy": policy})
    wants_dac = asked.get("distill") or any(name.startswith(_ADVERSARIAL_CHOICES) for name in names)
    may_choose = not (wants_dac or is_device(env, settings=config, demos=demos))
    if config.method == "idql" or (may_choose and destination(demos, spaces)):
        log.info("The demos look like a person's, so a critic chooses among a clone's chunks. %s", _OFF)
        return {"method": "idql", "policy": policy, "cloning": {"steps": updates}}
    log.info("The demos look like a person's, so the run corrects a clone that fits them. %s", _OFF)
    return {"base": OWN_CLONE} | _correcting(manner.spread, config)
