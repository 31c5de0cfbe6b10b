"""The memory that a job's sizes take together. The estimate errs low, so as to refuse no run that fits."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

from irl.config.agents import EncoderConfig
from irl.config.default import DiscriminatorConfig
from irl.config.fields import Section, Settings
from irl.config.layers import flag_of, nested
from irl.config.more import PretrainConfig
from irl.config.schema import Config
from irl.errors import InputError

BYTES = 4  # of a number
WEIGHT_COPIES = 4  # itself, its gradient and Adam's two moments
ACTIVATION_COPIES = 3  # before and after its function, and its gradient
ROW_COPIES = 2  # gathered, and then standardised
ENV_BYTES = 10_000  # of a small env
PROCESS_BYTES = 30_000_000  # of Python with NumPy and Gymnasium

# Settings of any section that multiply the rows of its batch, or its networks.
_ROW_FACTORS = ("batch_size", "candidates", "trajectories", "meta_batch", "context_steps", "horizon")
_NETWORK_FACTORS = ("critics", "members")


class Shape(NamedTuple):
    """The numbers in one observation and one action."""

    columns: int
    pixels: int = 0
    action: int = 0

    @classmethod
    def of(cls, is_pixel: Any, action: int) -> Self:
        """From an array with a flag for each number of the observation."""
        pixels = int(is_pixel.sum())
        return cls(len(is_pixel) - pixels, pixels, action)


class Use(NamedTuple):
    size: float  # in bytes
    settings: Sequence[str]  # that lower it


def require_memory(uses: Iterator[Use], available: int) -> None:
    parts = list(uses)
    total = sum(part.size for part in parts)
    if total > available:
        largest = max(parts, key=lambda part: part.size)
        raise InputError(
            f"These settings would take at least {total / 1e9:,.1f} GB, and the memory holds "
            f"{available / 1e9:,.1f} GB. Lower {' or '.join(map(flag_of, largest.settings))}."
        )


def run_memory(config: Config, in_use: Settings, step: Shape) -> Iterator[Use]:
    """Of the settings `in_use`, by dotted name. The replay buffer is checked as it is made."""
    policy = config.policy
    seen = Shape(policy.frames * step.columns, policy.frames * step.pixels, policy.chunk * step.action)
    stacking = [name for name in ("policy.frames", "policy.chunk") if in_use[name] > 1]
    for name, own in nested(in_use).items():
        if isinstance(getattr(config, name), Section) and name not in ("policy", "read"):
            yield _section_memory(name, own, seen, stacking)
    yield from _policy_memory(config, in_use, seen, stacking)

    if config.has_planner:
        imagined = config.mpc.candidates * config.mpc.horizon * config.model.members
        yield Use(BYTES * imagined * _row(seen), ["mpc.candidates", "mpc.horizon", "model.members"])
    if config.novelty.weight:
        distances = config.novelty.memory * (config.novelty.memory + config.novelty.features)
        yield Use(BYTES * distances, ["novelty.memory", "novelty.features"])
    each_env = PROCESS_BYTES if config.workers.enabled else ENV_BYTES
    yield Use(config.n_envs * each_env, [f"{config.agent}.n_envs"])


def discriminator_memory(config: DiscriminatorConfig, shape: Shape, rows: int) -> Iterator[Use]:
    """For one that learns from `rows` of each side, outside a run."""
    size = _network([shape.columns + shape.action, *config.hidden, 1], 2 * rows)
    yield Use(size, ["discriminator.hidden", *(["discriminator.batch_size"] if rows > 1 else [])])


def pretraining_memory(config: PretrainConfig, pixels: int) -> Iterator[Use]:
    images = max(config.batch_size, config.clip_steps)
    yield Use(_cnn(config.encoder, pixels, images), ["batch_size", "encoder.channels", "encoder.features"])
    decoder = [config.latent, config.hidden, _feature_maps(config.encoder, pixels)[-1]]
    yield Use(_network(decoder, images), ["batch_size", "hidden", "latent"])
    if config.model == "recurrent":
        yield Use(_gru(config.memory, images), ["memory", "batch_size"])


def _section_memory(name: str, own: Settings, seen: Shape, stacking: list[str]) -> Use:
    """A section's batches, and the networks that it runs on them."""
    factors = [key for key in (*_ROW_FACTORS, *_NETWORK_FACTORS) if key in own]
    rows = copies = 1
    for key in factors:
        if key in _NETWORK_FACTORS:
            copies *= own[key]
        else:
            rows *= own[key]
    # A replay's n-step windows and a discriminator's frames are gathered step by step.
    spans = [key for key in ("n_steps" if "replay_size" in own else "frames",) if own.get(key)]
    size = BYTES * rows * _row(seen) * (own[spans[0]] if spans else 1)
    layers = [key for key in ("hidden", "critic_hidden") if key in own]
    for key in layers:
        size += copies * _network([seen.columns + seen.action, *own[key], 1], rows)
    return Use(size, [*(f"{name}.{key}" for key in (*factors, *spans, *layers)), *stacking])


def _policy_memory(config: Config, in_use: Settings, seen: Shape, stacking: list[str]) -> Iterator[Use]:
    policy, (batch_names, rows) = config.policy, _largest_batch(in_use)
    outputs = seen.action * in_use.get("policy.components", 1)
    layers = [seen.columns, *policy.hidden, outputs]
    size = in_use.get("policy.experts", 1) * _network(layers, rows) + _gru(policy.memory, rows)
    sizes = ("policy.hidden", "policy.components", "policy.experts", "policy.memory")
    yield Use(size, [*(name for name in sizes if in_use.get(name)), *stacking, *batch_names])
    if "encoder.channels" in in_use:
        names = ["encoder.channels", "encoder.features", *stacking, *batch_names]
        yield Use(_cnn(config.encoder, seen.pixels, rows), names)
    if (directions := f"{config.agent}.directions") in in_use:
        yield Use(BYTES * in_use[directions] * _weights(layers), [directions, "policy.hidden"])


def _largest_batch(in_use: Settings) -> tuple[list[str], int]:
    """Its setting, if there is any, and its rows. The policy sees all but a discriminator's and a model's."""
    others = ("discriminator.batch_size", "model.batch_size", "diayn.batch_size")
    batches = {name: rows for name, rows in in_use.items() if name.endswith(".batch_size")}
    names = sorted(batches.keys() - set(others), key=batches.__getitem__)[-1:]
    return names, batches[names[0]] if names else 1


def _row(shape: Shape) -> int:
    """A transition also has a reward and two flags."""
    return ROW_COPIES * (2 * (shape.columns + shape.pixels) + shape.action + 3)


def _weights(layers: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(layers))


def _network(layers: Sequence[int], rows: int) -> int:
    return BYTES * (WEIGHT_COPIES * _weights(layers) + ACTIVATION_COPIES * rows * sum(layers[1:]))


def _gru(size: int, rows: int) -> int:
    """It has three gates, each of the input and of the state."""
    return _network([size, 6 * size], rows)


def _cnn(config: EncoderConfig, pixels: int, rows: int) -> int:
    maps = _feature_maps(config, pixels)
    kernels = 9 * _weights(config.channels)
    convolutions = BYTES * (WEIGHT_COPIES * kernels + ACTIVATION_COPIES * rows * sum(maps))
    return convolutions + _network([maps[-1], config.features], rows)


def _feature_maps(config: EncoderConfig, pixels: int) -> list[int]:
    """The numbers in a colour image, and after each convolution, which halves its sides."""
    places = pixels // 3
    return [pixels, *(channels * places // 4**depth for depth, channels in enumerate(config.channels, 1))]
