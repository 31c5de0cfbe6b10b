"""What a row of the registry can say about a method or an agent."""

from typing import Literal

from msgspec import Struct

from irl.config.fields import Section, Settings
from irl.config.papers import Paper

Need = Literal[
    "actions",  # in the demos
    "rewards",  # in the demos, whose rows then hold them
    "expert",  # a policy to ask
    "points",  # in place of demos
    "motion",  # clips, in place of demos
    "destination",  # a place at which the demos end
    "replay",  # an agent that learns values from a replay
    "log_prob",  # an agent whose policy has a density
    "vectors",  # observations without images
    "one task",  # an env that is no family
    "family",  # or one that is
    "plain envs",  # and no vector env
    "goals",  # an achieved and a desired one in the observation
    "continuous",  # actions
]
Offer = Literal[
    # Of a method:
    "discriminator",  # it reads those settings
    "policy",  # it trains the policy itself, with no agent
    "offline",  # it takes no env steps
    "updates",  # so its steps are updates on the demos, with a policy of any head
    "demo-free",  # it learns from the env alone
    # Of an agent:
    "continuous",
    "discrete",
    "factored",  # several choices in one action, or choices beside numbers
    "replay",
    "log_prob",
    "memory",  # it can train a recurrent policy
    "critic",
    "planner",
]


class Declared(Section, frozen=True):
    """What a run's files keep of a plug-in's row, so that they can be read without its code."""

    needs: tuple[Need, ...] = ()
    offers: tuple[Offer, ...] = ()


class Row(Struct, frozen=True):
    code: str = ""  # module:attr, imported when a run is built
    needs: tuple[Need, ...] = ()
    offers: tuple[Offer, ...] = ()
    preset: Settings = {}  # how it departs from the default
    fixes: dict[str, Settings] = {}  # by their reason, the settings that it cannot work without
    agent: str | None = None  # a method's own choice
    on_rewards: Settings = {}  # an agent's further preset in `irl expert`
    on_demos: Settings = {}  # and in `irl train`, where a method's lies under its agent's
    alone: Settings = {}  # a method's further preset in `irl fit` and `AdversarialReward`
    paper: Paper | None = None  # what `--config paper` lays in place of the presets
