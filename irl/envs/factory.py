"""From what the user named, or a file remembers, to fresh envs."""

import copy
import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any, cast

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from irl.config.traits import Traits
from irl.core import credentials
from irl.core.spaces import Spaces
from irl.core.wrappers import WRAPPERS, wrapped
from irl.envs import batched, limits, pools, zoo
from irl.envs.driven import DrivenEnv
from irl.envs.families import changed_kwargs, family_maker, kwargs_of_tasks, sampled_maker
from irl.envs.finite import FiniteMDP
from irl.envs.gate import Gate
from irl.envs.guard import HIDDEN_MASK, Guard
from irl.envs.limits import FALLBACK_TIME_LIMIT
from irl.errors import InputError
from irl.secrets import Secrets, hidden, split
from irl.tasks.sampled import SAMPLED
from irl.tasks.simplex import Simplex

log = logging.getLogger(__name__)

OneEnv = str | Callable[[], gym.Env | VectorEnv] | gym.Env | VectorEnv
EnvSource = OneEnv | Sequence[OneEnv]  # several, like ids with commas between, make a family of tasks

OTHER_NAMES = {"MT10": "irl/MT10-v0", "Meta-World/MT10": "irl/MT10-v0"}

EVALUATED_ENVS = 10  # in a vector env of any size, so that the usual evaluation is one episode of each
_ONLY_ONE = "If there is only one, pass single_env=True."


@dataclass
class EnvFactory:
    """Makes envs of one kind. Building it makes one, to find faults early and learn the spaces.

    An env that is given as an instance is shared: each `make` lends it, and it is its owner's to close.
    """

    source: OneEnv
    kwargs: dict[str, Any] = field(default_factory=dict)  # once it is built, with their secrets hidden
    id: str | None = None  # as saved in files; None for an env made by a function
    keeper: ExitStack | None = None  # with one, the first env is shared too, and the keeper closes it
    info_key: str | None = None  # the entry of each step's info that a run reads
    secrets: Secrets = field(default_factory=dict, repr=False)  # which only the env itself is given

    vector: bool = field(default=False, init=False)
    n_envs: int | None = field(default=None, init=False)  # of a vector env, unless it comes in any size
    device: str | None = field(default=None, init=False)  # of a vector env's tensors
    agents: bool = field(default=False, init=False)  # whether it is PettingZoo's
    fps: float = field(default=0.0, init=False)  # as its metadata states
    stock: bool = field(default=False, init=False)  # whether all its code is Gymnasium's or ours
    simulated: bool = field(default=False, init=False)  # whether it is stock, or a family of such
    is_only_one: bool = field(default=False, init=False)  # whether the user has no other, as with a device
    gate: Gate = field(default=Gate(), init=False)  # until the command sets its own
    instance: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.kwargs, given = split(self.kwargs)
        owner = _bare(self.id or "")
        self.secrets = credentials.secrets_for(owner, self.kwargs, self.secrets | given)
        is_family = isinstance(self.source, str) and "," in self.source
        self._family = _family(str(self.source).split(","), self._full_kwargs) if is_family else None
        if isinstance(self.kwargs.get(SAMPLED), Mapping) and not is_family:
            self._family = _sampled(str(self.source), self._full_kwargs, single=bool(self.keeper))
        if isinstance(self.source, gym.Env | VectorEnv):
            self.instance = batched.as_vector(self.source)
        elif self.keeper:
            self.instance = self.keeper.enter_context(closing(self._build()))
        lent, first = self.shared, self._build()
        if isinstance(first, batched.IsaacLabEnv) and not lent:
            self.instance = batched.keep(first)
        with self._guarded(first) as env:
            self.spaces = Spaces(env.observation_space, env.action_space)
            self.time_limit = limits.time_limit(env) or FALLBACK_TIME_LIMIT
            self.name = self.id or getattr(first.spec, "id", None) or type(first.unwrapped).__name__
            self.fps = first.metadata.get("render_fps") or 0.0
            self.agents = zoo.is_zoo_env(first.unwrapped)
            self.stock = bool(self.id) and not self._family and _is_stock(first)
            self.simulated = self.stock or _are_stock(self.id)
            if isinstance(first, VectorEnv):
                self._meet_vector(env)
        # A batch that is lent is a simulator, of which a process can often hold only one.
        self.is_only_one = bool(self.keeper) or (lent and (self.n_envs or 1) == 1)
        self.gate = Gate(open=not self.is_only_one)
        if callable(self.source) and not (self.shared or self.vector):
            with closing(self._second()) as second:
                if second.unwrapped is first.unwrapped:
                    raise InputError(
                        f"The env factory must build a new env each time, and returned one twice. {_ONLY_ONE}"
                    )
        credentials.remember(owner, self.kwargs, self.secrets)

    @property
    def _full_kwargs(self) -> dict[str, Any]:
        return credentials.filled(self.kwargs, self.secrets)

    @property
    def shared(self) -> bool:
        """Whether training and evaluation take turns on one instance."""
        return self.instance is not None

    @property
    def driven(self) -> bool:
        """Whether someone else's program steps it, so that it cannot be reset or tried out."""
        return isinstance(self.instance, DrivenEnv)

    @property
    def refuses_masks(self) -> bool:
        """Those outside the observation. Gymnasium's own envs, such as Taxi, give one only as a hint."""
        if not self.gate.minds_masks or self.simulated:
            return False
        return not (self.spaces.continuous or self.spaces.mask.parts)

    @cached_property
    def mdp(self) -> FiniteMDP | None:
        if not self.spaces.discrete:
            return None
        with closing(self.make()) as env:
            return FiniteMDP.of(env)

    @property
    def traits(self) -> Traits:
        spaces, mdp, n_envs = self.spaces, self.mdp, self.n_envs or (1 if self.shared else None)
        episodes_end = self.shared and self.time_limit != FALLBACK_TIME_LIMIT
        return Traits(
            discrete=spaces.discrete,
            factored=not (spaces.discrete or spaces.continuous),
            obs_size=spaces.obs_size,
            action_size=spaces.action_size,
            images=bool(spaces.images),
            backbone=bool(spaces.backbone),
            goals=bool(spaces.goals),
            tasks=spaces.tasks,
            finite=mdp is not None,
            terminates=bool(mdp and mdp.terminates),
            agents=self.agents,
            vector=self.vector,
            n_envs=n_envs,
            device=self.device,
            fps=self.fps,
            least_eval_period=(n_envs or 1) * self.time_limit if episodes_end else 1,
        )

    def make(self, n_envs: int = EVALUATED_ENVS) -> gym.Env:
        """A vector env comes as its `FirstEnv`. `n_envs` is for one that can be made in any size."""
        built = self._build(n_envs)
        env = self._guarded(built)
        if self.refuses_masks and _has_mask_method(built):
            env.close()
            raise InputError(HIDDEN_MASK)
        if isinstance(self.spaces.action, Simplex):  # the env may declare a Box, whose samples are no shares
            env.action_space = copy.deepcopy(self.spaces.action)
        return env

    def _build(self, n_envs: int = EVALUATED_ENVS) -> Any:
        if self.shared:
            return self.instance
        batched.make_room()
        source: Any = self._family or self.source
        env = _make_registered(source, self._full_kwargs, n_envs) if isinstance(source, str) else source()
        env = zoo.joined(env) if zoo.is_zoo_env(env) else batched.as_vector(env)
        if not isinstance(env, gym.Env | VectorEnv):
            raise InputError(
                f"The env factory must return one gymnasium.Env or VectorEnv, not {type(env).__name__}."
            )
        return env

    def _second(self) -> Any:
        try:
            return self._build()
        except Exception as error:  # a user's factory may raise anything
            raise InputError(
                f"The env factory failed on its second call, with {error!r}. {_ONLY_ONE}"
            ) from error

    def _guarded(self, env: Any) -> gym.Env:
        if not isinstance(env, VectorEnv):
            limited = env if limits.time_limit(env) else _FallbackLimit(env, FALLBACK_TIME_LIMIT)
            wrapper = _Lent if self.shared else Guard
            return wrapper(limited, self.refuses_masks)
        from irl.envs import vector  # here, since env workers load this module and no torch

        with ExitStack() as unless_sound:
            if not self.shared:
                unless_sound.callback(env.close)
            guard = vector.VectorGuard(env, self.info_key, self.refuses_masks)
            unless_sound.pop_all()
        return vector.FirstEnv(guard, owned=not self.shared, are_devices=not self.gate.open)

    def _meet_vector(self, env: Any) -> None:
        by_id = isinstance(self.source, str) and not isinstance(env.guard.env, batched.BatchedEnv)
        any_size = by_id and not self.shared and "num_envs" not in self.kwargs
        env.guard.reset(seed=None)
        self.vector, self.time_limit = True, env.guard.time_limit
        self.n_envs = None if any_size else env.guard.n_envs
        self.device = env.guard.device and str(env.guard.device)


class _Lent(Guard):
    def close(self) -> None:
        pass


class _FallbackLimit(TimeLimit):
    def step(self, action: Any) -> Any:
        result = super().step(action)
        if self._elapsed_steps == FALLBACK_TIME_LIMIT:
            _warn_of_fallback_limit()
        return result


@cache
def _warn_of_fallback_limit() -> None:
    log.warning(
        "The env declares no time limit, so episodes are cut at %d steps. To choose the limit, give "
        "max_episode_steps in the env's kwargs, or wrap it in TimeLimit.",
        FALLBACK_TIME_LIMIT,
    )


def choose_env(
    named: EnvSource | EnvFactory | None,
    kwargs: dict[str, Any] | None,
    saved_id: str | None = None,
    saved_kwargs: dict[str, Any] | None = None,
    flag: str = "--env",
    keeper: ExitStack | None = None,
) -> EnvFactory:
    """The env that the user named, or else the one in a file, whose kwargs go with its id."""
    if isinstance(named, EnvFactory):  # a shared env must not be made again
        return copy.copy(named)
    named = as_one(named)
    if named is not None and not isinstance(named, str):
        if not (callable(named) or batched.is_vector(named) or (keeper and isinstance(named, gym.Env))):
            raise InputError(
                "env must be an id, a vector env, or a function that makes an env anew, since several are "
                f"needed. {_ONLY_ONE}"
            )
        if kwargs:
            raise InputError("env_kwargs go with an env id. Give them to the env inside your factory.")
        return EnvFactory(named, keeper=keeper)
    env_id = named or saved_id
    if env_id is None:
        raise InputError("No env is named, by you or by the files. Pass --env ID.")
    saved = saved_kwargs if saved_kwargs and same_id(env_id, saved_id) else {}
    if kwargs is None:
        kwargs = saved
    elif kwargs:
        kwargs = changed_kwargs(saved, kwargs)
    elif WRAPPERS in saved:  # no kwargs for the env inside leaves its wrappers on
        kwargs = {WRAPPERS: saved[WRAPPERS]}
    kwargs, secrets = split(kwargs, flag.lstrip("-"))
    return EnvFactory(named or _without_import(env_id, flag), kwargs, env_id, keeper, secrets=secrets)


def same_id(first: str | None, second: str | None) -> bool:
    """Whether two ids name one env, with or without its module."""
    return first is not None and second is not None and _bare(first) == _bare(second)


def as_one(named: EnvSource | None) -> OneEnv | None:
    """A list of envs as one id, or as one factory; and an id as it is saved."""
    if isinstance(named, list | tuple):
        if len(named) < 2:
            raise InputError(f"A family needs two tasks or more, and the list of envs has {len(named)}.")
        if not all(isinstance(member, str) for member in named):
            return _family(named, {})
        named = ",".join(named)
    if isinstance(named, str):
        members = [member.strip() for member in named.split(",")]
        if len(members) > 1 and not all(members):
            raise InputError(f"{named!r} lists an env for each task, and one of the ids is empty.")
        return ",".join(OTHER_NAMES.get(member, member) for member in members)
    return cast(OneEnv | None, named)


def _family(sources: Sequence[OneEnv], kwargs: dict[str, Any]) -> Callable[[], gym.Env]:
    each = kwargs_of_tasks(kwargs, len(sources))
    members = [choose_env(source, own) for source, own in zip(sources, each, strict=True)]
    if any(member.vector for member in members):
        raise InputError("The tasks of a family must be single envs, and not vector envs.")
    return family_maker(members)


def _sampled(env_id: str, kwargs: dict[str, Any], single: bool) -> Callable[[], gym.Env]:
    if single:
        raise InputError("Sampled parameters need a new env for each episode, which single_env forbids.")
    return sampled_maker(partial(EnvFactory, env_id), partial(_make_registered, env_id, n_envs=1), kwargs)


def _has_mask_method(env: Any) -> bool:
    """As sb3-contrib asks for."""
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return any(env.unwrapped.call("has_wrapper_attr", "action_masks"))
    return any(hasattr(layer, "action_masks") for layer in limits.layers(env))


def _is_stock(env: Any) -> bool:
    """One that renders holds a graphics context, which is not its own."""
    is_known = type(env).__module__.startswith(("gymnasium.", "irl.")) and not env.render_mode
    return is_known and (not isinstance(env, gym.Wrapper) or _is_stock(env.env))


def _are_stock(ids: str | None) -> bool:
    specs = [gym.registry.get(_bare(env_id)) for env_id in str(ids).split(",")]
    return all(spec and str(spec.entry_point).startswith(("gymnasium.", "irl.")) for spec in specs)


def _bare(env_id: str) -> str:
    return ",".join(member.rpartition(":")[2] for member in env_id.split(","))


def _without_import(saved_id: str, flag: str) -> str:
    if saved_id.startswith(pools.PREFIX) and "," not in saved_id:  # it imports only an extra of our own
        return saved_id
    if any(":" in member and _bare(member) not in gym.registry for member in saved_id.split(",")):
        raise InputError(
            f"A file names the env {saved_id!r}, which would import a module. "
            f"If you trust it, name it yourself: {flag} {shlex.quote(saved_id)}"
        )
    return _bare(str(as_one(saved_id)))


def _make_registered(env_id: str, kwargs: dict[str, Any], n_envs: int) -> gym.Env | VectorEnv:
    spec = gym.registry.get(_bare(env_id))
    if spec and any(simulator in str(spec.entry_point) for simulator in ("mujoco", "meta_world")):
        _route_mujoco_warnings()
    try:
        if env_id.startswith(pools.PREFIX):
            return pools.make(env_id, {"num_envs": n_envs, **kwargs})
        if env_id.startswith(zoo.PREFIX):
            return zoo.make(env_id, **kwargs)
        if module := env_id.rpartition(":")[0]:
            import_module(module)  # which registers it
        spec = gym.registry.get(_bare(env_id))
        if spec and spec.entry_point is None:  # it has only a vector env
            return gym.make_vec(_bare(env_id), **{"num_envs": n_envs, **kwargs})
        own = {key: value for key, value in kwargs.items() if key != WRAPPERS}
        env = gym.make(env_id, **{"disable_env_checker": True, **batched.with_config(spec, own)})
        return wrapped(env, kwargs.get(WRAPPERS, ()))
    except Exception as error:  # an env's constructor may raise anything
        given = f" with {hidden(kwargs)}" if kwargs else ""
        raise InputError(f"Cannot make the env {env_id!r}{given}: {error}") from error


def _route_mujoco_warnings() -> None:
    """Left alone, MuJoCo writes MUJOCO_LOG.TXT into the working folder."""
    import mujoco

    def report(message: str) -> None:
        # Deprecations concern Gymnasium's model files, which users cannot mend.
        log.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(report)
