"""What a run makes of a person's demos: a clone that fits them, which an online run then corrects."""

import logging

from irl.config import presets
from irl.config.fields import Settings
from irl.config.layers import dotted, merge
from irl.config.schema import ImitationConfig
from irl.demos.check.shapes import match_shapes, require_finite
from irl.demos.dataset import Demos
from irl.demos.people import persons_manner
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.nets.heads import FLOW_STD, WhitenedFlowActor
from irl.policies.corrected import CorrectedPolicy
from irl.policies.loading import LoadedPolicy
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
_OWN_CHOICES = ("policy.", "validation.", "start.", "encoder.own", "paper", "base")
_ONLINE_CHOICES = ("cloning.", "agent", "replay.hindsight", "novelty.weight", "weights", "overlap")


def going_on_from(start: LoadedPolicy) -> Settings:
    """A person's clone cannot be trained online, so a run that starts from one corrects it by so much."""
    if isinstance(start, CorrectedPolicy) and start.base.name == OWN_CLONE:
        spread = start.actor.config.correction
    elif isinstance(start, TrainedPolicy) and isinstance(start.actor, WhitenedFlowActor):
        spread = float(start.actor.spread.mean()) * FLOW_STD / 2
    else:
        return {}
    return _corrected_by(spread)


def _corrected_by(spread: float) -> Settings:
    return {"policy": {"correction": min(max(round(spread, 3), LEAST_CORRECTION), 1.0)}}


def called_for(demos: Demos, asked: Settings, config: ImitationConfig, env: EnvFactory) -> Settings:
    """Nothing for other demos, or where the user has `asked` for a kind of policy."""
    choices = _OWN_CHOICES + (() if config.method == "bc" else _ONLINE_CHOICES)
    names = [name for name, value in dotted(asked).items() if not (name == "policy.hidden" and value)]
    has_chosen = any(name.startswith(choices) for name in names)
    is_whole = config.subsample == 1 and demos.intervened is None and not env.spaces.mask.parts
    can_correct = config.method == "dac" and not (env.vector or env.agents or config.reads_motion)
    if has_chosen or not (is_whole and (can_correct or config.method == "bc")):
        return {}
    try:
        require_finite(demos := demos.at_most(config.episodes))
        demos = match_shapes(demos, env.spaces, [])
        manner = persons_manner(demos, env.spaces.centred_on(demos.observations, demos.actions))
    except InputError:  # the checks of the demos will say why
        return {}
    if manner is None:
        return {}
    if can_correct:
        log.info("The demos look like a person's, so the run corrects a clone that fits them. %s", _OFF)
        return {"base": OWN_CLONE} | _corrected_by(manner.spread)
    log.info("The demos look like a person's, so the policy is a flow over chunks of actions. %s", _OFF)
    policy = {"chunk": 2 * manner.held, "played": manner.held, "angles": manner.angles}
    updates = dotted(asked).get("cloning.steps") or min(max(demos.steps, LEAST_UPDATES), MOST_UPDATES)
    return merge(presets.PEOPLE, {"steps": updates, "policy": policy})
