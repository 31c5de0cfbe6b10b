"""Resolves every run of a sweep before any starts, since one mistake would fail a whole slice of the grid."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irl.config import resolve
from irl.config.fields import Settings
from irl.config.layers import nested
from irl.config.refusing import require_updates, require_used_by_any
from irl.config.schema import Config, ImitationConfig
from irl.config.sources import PLUGIN_KEYS
from irl.config.traits import Traits
from irl.core.credentials import secrets_for
from irl.envs.factory import same_id
from irl.errors import InputError
from irl.policies.loading import load_expert
from irl.runs.choosing import env_for
from irl.runs.setup import chosen_demos
from irl.secrets import Secrets, split_settings
from irl.sweeps import inputs
from irl.sweeps.job import Point
from irl.training.parts import Request, read_request

TASK_KEYS = ("env", "env_kwargs", "demos", "read", "episodes", "expert", "select", "weights", "action_kind")


class Named(NamedTuple):
    """The modules that the user has let the file import."""

    envs: list[str]
    experts: list[str]
    rewards: list[str]
    plugins: list[str]

    def used_by(self, point: Point) -> dict[str, str]:
        settings = resolve.dotted(point.settings)
        used = {
            key: env for key in ("env", "test_env") for env in self.envs if same_id(env, settings.get(key))
        }
        if settings.get("env") is None and len(self.envs) == 1 and not used:
            used["env"] = self.envs[0]
        functions = {"expert": self.experts, "base": self.experts, "reward": self.rewards} | dict.fromkeys(
            PLUGIN_KEYS, self.plugins
        )
        return used | {key: settings[key] for key, names in functions.items() if settings.get(key) in names}


class Checked(NamedTuple):
    point: Point
    inputs: inputs.Digests
    first_episode: str | None  # the digest of the demos that a run's config.json holds
    secrets: Secrets  # all that the run needs, since its process may see other variables
    resolved: tuple[Settings, Config, Traits]  # the settings that the file chose, and what they came to


def check_points(points: Sequence[Point], named: Named) -> list[Checked]:
    tasks = defaultdict(list)  # so that each env is made, and each set of demos read, once
    for point in points:
        asked = resolve.validate(point.settings, ImitationConfig)
        if asked.workers.scheduler:  # the runs would exchange pickles with an address that a file chose
            raise InputError(
                "A sweep file cannot set workers.scheduler. To use a cluster, send it the runs: "
                f"--scheduler {shlex.quote(asked.workers.scheduler)}"
            )
        kind = asked.matches_points, asked.offline, "rewards" in asked.method_row.needs
        tasks[repr([kind, *map(point.settings.get, TASK_KEYS)])].append(point)
    checked = {one.point.name: one for alike in tasks.values() for one in _check_task(alike, named)}
    require_used_by_any(one.resolved for one in checked.values())
    return [checked[point.name] for point in points]


def _check_task(points: list[Point], named: Named) -> Iterator[Checked]:
    point = points[0]
    try:
        asked, used = resolve.validate(point.settings, ImitationConfig), named.used_by(point)
        demos, teacher = inputs.demos_of(asked), load_expert(used.get("expert"), asked.expert)
        chosen = demos and chosen_demos(demos, asked)
        env = env_for(used.get("env"), asked, chosen or (teacher.origin if teacher else None))
        has_actions = not asked.matches_points and (demos is None or demos.actions is not None)
        traits = env.traits._replace(has_actions=has_actions, bundled_demos=demos is None)
        of_demos, digest = inputs.demo_digests(asked, demos), demos.digest if demos else None
        for point in points:
            request = _request(point, named)
            resolver = resolve.resolve_imitation if point.command == "train" else resolve.resolve_expert
            config = resolver(request.settings, traits)
            require_updates(request.chosen, config)
            of_models = inputs.model_digests(resolve.validate(point.settings, ImitationConfig))
            public, given = split_settings(point.settings)
            secrets = env.secrets | secrets_for("It", public, env.secrets | given)
            yield Checked(point, of_demos | of_models, digest, secrets, (request.chosen, config, traits))
    except InputError as error:
        raise InputError(f"In the run {point.name}: {error}") from error


def _request(point: Point, named: Named) -> Request:
    settings = resolve.dotted(point.settings)
    wanted = {key: settings[key] for key in PLUGIN_KEYS if ":" in str(settings.get(key))}
    if name := next((name for name in wanted.values() if name not in named.plugins), None):
        raise InputError(
            f"The file names {name}, which is code. If you trust it, add: --plugin {shlex.quote(name)}"
        )
    return read_request(point.settings, nested(wanted))
