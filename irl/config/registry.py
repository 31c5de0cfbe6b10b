"""Every method and agent by name: its code, how it departs from the default settings, and what it can do.

No other module knows these names.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from irl.config import papers
from irl.config.presets import AMP, NO_CLONING, PLAIN, PLAIN_DISCRIMINATOR, PLAIN_SAC, Settings
from irl.config.rows import Declared, Need, Offer, Row
from irl.config.traits import Traits
from irl.errors import InputError

if TYPE_CHECKING:
    from irl.config.schema import Config, ImitationConfig

_EITHER: tuple[Offer, ...] = ("continuous", "discrete")
_ADVERSARIAL = "irl.methods.adversarial:Adversarial"
_SINGLE_STEPS: Settings = {"policy.frames": 1, "policy.action_repeat": 1}
_PLAIN_SAC: Settings = {"lr_schedule": "constant", "target_entropy": -1.0, "calm_share": 0}
# They train no noise, so a sample from their actor would mean nothing.
_DETERMINISTIC: Settings = {"policy": {"state_dependent_std": False, "deterministic": True}}

_TD3 = Row(
    "irl.agents.td3:TD3Agent",
    offers=("continuous", "replay", "critic"),
    preset=_DETERMINISTIC,
    on_rewards={"averaging": 2000, "exploration": {"random_steps": 2000}},
)

_PPO = Row(
    "irl.agents.ppo:PPOAgent",
    offers=(*_EITHER, "factored", "log_prob", "memory", "critic"),
    preset={
        "steps": 300_000,
        "averaging": 0,
        "policy": {"activation": "tanh", "initial_std": 0.5, "state_dependent_std": False},
    },
    on_demos={
        "discriminator": {"updates_per_step": 0.05, "lr_schedule": "constant"},
        "cloning": {"weight": 1.0, "anchor_weight": 1.0},
    },
    paper=papers.PPO,
)
_PG = replace(_PPO, code="irl.more.a2c:PGAgent", offers=(*_EITHER, "factored", "log_prob"), paper=None)


def _search(**policy: object) -> Row:
    """It has no loss for cloning to join, so cloning is only its start."""
    return Row(
        "irl.more.search:SearchAgent",
        needs=("plain envs",),
        offers=(*_EITHER, "factored"),
        preset={"steps": 500_000, "averaging": 0, "policy": _DETERMINISTIC["policy"] | policy},
        on_demos={"discriminator": _PPO.on_demos["discriminator"], "cloning": {"weight": 0}},
        fixes={
            "follows no gradient": {"cloning.weight": 0},
            "searches one network": {"policy.agents": "joint"},
        },
    )


def _bandit(code: str) -> Row:
    return Row(
        code,
        needs=("vectors", "one task"),
        offers=("discrete",),
        preset={"steps": 10_000, "averaging": 0, "eval": {"episodes": 200, "random_episodes": 200}}
        | {"policy": _DETERMINISTIC["policy"] | {"hidden": []}},
        on_demos=NO_CLONING,
        fixes={"is linear in the observation": {"policy.hidden": ()}},
    )


# Those of docs/more-algorithms.md, which the default help leaves out.
MORE_AGENTS: dict[str, Row] = {
    "a2c": replace(_PG, offers=(*_PG.offers, "critic")),
    "pg": _PG,
    "es": _search(hidden=[32], activation="tanh"),
    "ars": _search(hidden=[]),
    "linucb": _bandit("irl.more.bandits:LinUCBAgent"),
    "lints": _bandit("irl.more.bandits:LinTSAgent"),
}
AGENTS: dict[str, Row] = {
    "sac": Row(
        "irl.agents.sac:SACAgent",
        offers=(*_EITHER, "replay", "log_prob", "critic"),
        # With less noise than this, a hopper settles for standing still or for one long dive.
        on_rewards={"sac": {"critic_scale": 10.0, "tau": 0.02, "target_entropy": -0.25, "calm_share": 0}},
        paper=papers.SAC,
    ),
    "ppo": _PPO,
    "td3": replace(_TD3, paper=papers.TD3),
    "ddpg": replace(_TD3, paper=papers.DDPG),
    "dqn": Row(
        "irl.agents.dqn:DQNAgent",
        offers=("discrete", "replay", "critic"),
        preset=_DETERMINISTIC,
        on_rewards={"averaging": 2000, "exploration": {"random_steps": 10_000}},
        on_demos={"cloning": {"anchor_episodes": 2.5}},  # its logits are values, which a lasting anchor bends
        paper=papers.DQN,
    ),
    "mpc": Row(
        "irl.agents.mpc.agent:MPCAgent",
        offers=("continuous", "planner"),
        preset={"steps": 10_000, "averaging": 0, "eval": {"episodes": 5}},
        fixes={"plans single steps": _SINGLE_STEPS},
    ),
    "hybrid": Row(
        "irl.agents.mpc.agent:HybridAgent",
        offers=("continuous", "planner", "replay", "critic"),
        preset={"steps": 10_000, "eval": {"episodes": 5}, "hybrid": {"warmup_steps": 200}},
        fixes={"plans single steps": _SINGLE_STEPS},
        on_rewards={"averaging": 2000, "hybrid": _PLAIN_SAC},
    ),
    **MORE_AGENTS,
}
SOFT_DQN = replace(
    AGENTS["dqn"],
    offers=(*AGENTS["dqn"].offers, "log_prob"),
    preset={"policy": {"state_dependent_std": False}},
)


def _adversarial(discriminator: Settings, paper: papers.Paper | None = None, **preset: object) -> Row:
    preset |= {"discriminator": discriminator}
    return Row(_ADVERSARIAL, offers=("discriminator",), preset=preset, paper=paper)


_ONE_REWARD = {
    "learns one plain reward": {f"discriminator.{name}": False for name in ("shaped", "three_way", "endings")}
}


def _offline(code: str, *needs: Need, **preset: object) -> Row:
    policy = {"hidden": [128, 128], "activation": "silu", "initial_std": 0.3, "state_dependent_std": False}
    return Row(
        code,
        needs=("actions", *needs),
        offers=("policy", "offline", "updates"),
        preset={"steps": 20_000, "gamma": 0.99, "averaging": 1000, "policy": policy, **preset},
        fixes={"holds no action, but can predict a policy.chunk": {"policy.action_repeat": 1}},
        agent="sac",
    )


def _demo_free(code: str, *needs: Need, agent: str, preset: Settings, fixes: dict[str, Settings]) -> Row:
    nothing_to_clone = {"has no demos": {"cloning.steps": 0, "cloning.weight": 0}}
    return Row(
        code, ("vectors", *needs), ("demo-free",), preset | NO_CLONING, nothing_to_clone | fixes, agent
    )


def _own_agent(agent: str) -> dict[str, Settings]:
    """For a method that changes an agent's networks and batches."""
    plain = {"start.actor": None, "start.critic": None, "replay.priority": 0, "novelty.weight": 0}
    return {f"has its own form of {agent}": {"agent": agent, **plain}, "acts on single steps": _SINGLE_STEPS}


MORE_METHODS: dict[str, Row] = {
    "diayn": _demo_free(
        "irl.more.diayn:DIAYN",
        agent="sac",
        preset={"steps": 30_000, "gamma": 0.95, "policy": {"initial_std": 1.0}, "eval": {"episodes": 1}}
        | {"sac": {"learn_temperature": False, "calm_share": 0, "updates_per_step": 0.25, "burst_steps": 5}},
        fixes={},
    ),
    "tdm": _demo_free(
        "irl.more.tdm:TDMMethod",
        "goals",
        "continuous",
        agent="td3",
        preset={"steps": 30_000, "replay": {"hindsight": 0.8}, "td3": {"n_steps": 1, "recency": 1}}
        | _TD3.on_rewards,
        fixes=_own_agent("td3") | {"backs up one step of the horizon": {"td3.n_steps": 1}},
    ),
    "pearl": _demo_free(
        "irl.more.pearl:PEARLMethod",
        "family",
        agent="sac",
        preset={"steps": 150_000, "gamma": 0.9, "policy": {"initial_std": 1.0}, "eval": {"episodes": 1}}
        | {
            "sac": {"n_steps": 1, "recency": 1, "updates_per_step": 1 / 3, "burst_steps": 3}
            | {"lr": 2e-3, "lr_schedule": "linear", "target_entropy": 0.35}
        },
        fixes=_own_agent("sac") | {"hides the task": {"policy.trunk": "shared"}},
    ),
}
METHODS: dict[str, Row] = {
    "gail": _adversarial({"reward": "softplus"}, papers.GAIL),
    # The agent's entropy term stands in for the -log pi of AIRL's reward.
    "airl": _adversarial({"shaped": True, "reward": "logit"}, papers.AIRL, ppo={"entropy_weight": 0.01}),
    # The formula peaks at h = -1, so the policy stays where the logit is about -1. Only a sharp
    # discriminator puts that close to the demos, and the floor keeps it from being repelled there.
    "fairl": _adversarial({"reward": "fairl", "reward_floor": 0, "penalty_weight": 0.003}, papers.FAIRL),
    "dac": _adversarial({}, papers.DAC),
    "amp": replace(_adversarial({}, papers.AMP), preset=AMP),
    "w1": _adversarial({"loss": "wasserstein", "penalty_weight": 10.0}),
    # A free-form reward is right only where the policy has been, and a fresh agent goes elsewhere. One
    # hill slopes towards the demos everywhere. Cloning would hide the bad states that set its slopes.
    "concave": _adversarial(
        {"network": "concave", "inputs": "state", "penalty": "one-sided", "logit_clamp": 30, "lr": 3e-3},
        policy={"initial_std": 1.0},
        **NO_CLONING,
    ),
    "firl": replace(
        _adversarial({"inputs": "state", "memory": 5000}),
        code="irl.methods.firl:FIRL",
        fixes=_ONE_REWARD
        | {"reads a density ratio from its discriminator": {"discriminator.loss": "logistic"}},
    ),
    # Sampled, its gradient is that of a critic's loss on fresh rollouts. The penalty is only a prior.
    "maxent": replace(
        _adversarial(
            {"inputs": "state", "loss": "wasserstein", "memory": 5000, "lr": 3e-4, "updates_per_step": 0.05}
            | {"penalty": "zero-centred", "penalty_weight": 0.1}
        ),
        fixes=_ONE_REWARD,
    ),
    # Shapes have fine detail, and a short horizon keeps the policy from settling on the best spot.
    # To spread over a target, it needs the reward of its own last rollout, and so an on-policy agent.
    "smm": replace(
        _adversarial(
            {"inputs": "state", "activation": "relu", "penalty": "zero-centred", "penalty_weight": 0.001},
            gamma=0.9,
            policy={"initial_std": 1.0, "activation": "relu", "state_dependent_std": True},
            ppo={"entropy_weight": 0.01},
            **NO_CLONING,
        ),
        code="irl.methods.adversarial:StateMarginalMatching",
        needs=("points",),
        agent="ppo",
    ),
    "bc": Row("irl.cloning.bc:BC", needs=("actions",), offers=("policy", "offline")),
    "marwil": _offline("irl.methods.marwil:MARWIL", "rewards"),
    "iql": _offline("irl.methods.iql:IQL", "rewards", steps=30_000),
    "dagger": Row(
        "irl.methods.dagger:DAgger",
        needs=("actions", "expert"),
        offers=("policy",),
        preset={"steps": 10_000},
        fixes={"labels every step": {"policy.action_repeat": 1, "subsample": 1}},
        agent="sac",
    ),
    "sqil": Row("irl.methods.sqil:SQIL", needs=("actions", "replay")),
    **MORE_METHODS,
}
VALIDATED_BC = _offline(
    "irl.cloning.bc:ValidatedBC",
    cloning={"batch_size": 128, "lr": 3e-3, "lr_schedule": "linear"},
    log={"every": 250},
)
# A table of rewards, in the units of a soft-optimal agent at temperature 1.
EXACT_MAXENT = Row(
    "irl.methods.maxent:ExactMaxEnt",
    needs=("actions",),
    offers=("discriminator", "policy", "offline"),
    preset={
        **METHODS["maxent"].preset,
        "discriminator": METHODS["maxent"].preset["discriminator"]
        | {"hidden": [], "lr": 0.05, "logit_clamp": 1000, "absorbing": False},
        "cloning": {"lr": 3e-3, "lr_schedule": "constant"},
    },
    fixes=_ONE_REWARD | {"solves single steps when it is exact": _SINGLE_STEPS},
)
STANDALONE = ("gail", "airl", "fairl", "dac", "w1", "concave")  # those of `AdversarialReward`
FOR_POINTS = ("gail", "fairl", "dac", "w1")  # the presets that `irl fit` takes


def agent_row(config: "Config") -> Row:
    if config.agent not in AGENTS:
        return _plugin_row(config, "agent")
    return SOFT_DQN if config.agent == "dqn" and config.dqn.temperature else AGENTS[str(config.agent)]


def method_row(config: "ImitationConfig") -> Row:
    if config.method not in METHODS:
        return _plugin_row(config, "method")
    if config.method == "bc" and config.validation.share is not None:
        return VALIDATED_BC
    if config.discriminator.reads_windows and METHODS[config.method].code == _ADVERSARIAL:
        return replace(METHODS[config.method], code="irl.methods.motion:MotionPrior", needs=("motion",))
    return EXACT_MAXENT if config.method == "maxent" and config.maxent.exact else METHODS[config.method]


def default_agent(asked: "Config", task: Traits) -> str:
    if asked.paper and (paper := asked.method_row.paper) and paper.agent:
        return paper.agent
    if agent := next((own["agent"] for own in asked.method_row.fixes.values() if "agent" in own), None):
        return agent
    if task.factored:
        return "ppo"
    if "replay" in asked.method_row.needs or asked.replay.priority or asked.replay.hindsight:
        return "sac"
    return asked.method_row.agent or ("ppo" if task.discrete or asked.policy.memory else "sac")


def paper_layers(asked: "Config") -> list[Settings]:
    """The agent's paper, and over it the method's. The agent's preset stays for its kind of policy."""
    method = _paper_of("method", asked, asked.method_row, METHODS) if hasattr(asked, "method") else None
    agent = _paper_of("agent", asked, asked.agent_row, AGENTS)
    layers = [PLAIN_SAC, asked.agent_row.preset, papers.PLAIN, agent.settings]
    if method:
        # With another agent, the discriminator learns at the pace that suits that agent.
        pair = method.with_agent if method.agent == asked.agent else asked.agent_row.on_demos
        layers += [
            PLAIN_DISCRIMINATOR,
            {"cloning": {"restarts": 0}},
            pair,
            papers.PLAIN_IMITATION,
            method.settings,
        ]
    return layers


def method_base(asked: "ImitationConfig") -> Settings:
    """A method's lowest layer."""
    return {} if asked.method in ("gail", "airl", "fairl", "dac") else PLAIN


def task_defaults(asked: "ImitationConfig", task: Traits) -> Settings:
    """What a method leaves to the task: whether MaxEnt is exact, and whether bc is only the warm start."""
    is_warm_start = task.has_env and asked.policy.head == "gaussian" and asked.policy.chunk == 1
    if asked.method == "bc" and not is_warm_start:
        return {"validation": {"share": 0.1}}
    if asked.method != "maxent":
        return {}
    exact = task.finite and task.has_actions if asked.maxent.exact is None else asked.maxent.exact
    # No step starts from a terminal state, so a reward on states alone could not tell a goal from a pit.
    on_arrival = {"discriminator": {"inputs": "state-next"}} if exact and task.terminates else {}
    return {"maxent": {"exact": exact}, **on_arrival}


def methods_offering(offer: Offer) -> str:
    """For a message. bc counts with all that it can do."""
    return _or([name for name, row in (METHODS | {"bc": VALIDATED_BC}).items() if offer in row.offers])


def agents_offering(*offers: Offer) -> str:
    """For a message, as in "sac, td3 or dqn". Empty where none does."""
    return _or([name for name, row in AGENTS.items() if set(offers) <= set(row.offers)][:3])


def _or(names: list[str]) -> str:
    *first, last = names or [""]
    return f"{', '.join(first)} or {last}" if first else last


def _plugin_row(config: "Config", key: str) -> Row:
    declared = config.plugins.get(key, Declared())
    return Row(needs=declared.needs, offers=declared.offers)


def _paper_of(kind: str, asked: "Config", row: Row, rows: dict[str, Row]) -> papers.Paper:
    if row.paper is None:
        known = ", ".join(name for name, other in rows.items() if other.paper)
        raise InputError(
            f"The {kind} {getattr(asked, kind)} has no paper configuration. "
            f"Leave out --config paper, or choose from: {known}."
        )
    return row.paper
