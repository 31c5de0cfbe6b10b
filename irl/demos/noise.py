"""Finds the observed columns that hold nothing but noise, such as the angle of a joint that never moved.

Standardising would magnify such a column until the least offset in it steers the policy. Its size says
nothing, since units are unknown. It is known by changing at random, and by having no bearing on the actions
or the rewards.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from irl.config import default
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.runtime import seeded_torch
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import pieces_of
from irl.demos.transitions import Layout, Transitions

MOST_ROWS = 4096


class _Sample(NamedTuple):
    """Standardised, and without pixels."""

    seen: Tensor  # [rows, frames, columns]
    actions: Tensor
    following: Tensor  # the next frame
    deviation: Tensor  # of each column, in its own unit


def noise_columns(demos: Demos, spaces: Spaces, layout: Layout) -> np.ndarray:
    """Marks them. The `layout` says which frames the policy sees, and which actions it gives for them."""
    noise, measured = np.zeros(spaces.obs_size, bool), torch.from_numpy(spaces.measured[~spaces.pixels])
    if demos.steps < default.LEAST_NOISE_ROWS or not measured.any():
        return noise
    rows = stream(0, "noise").choice(demos.steps, min(demos.steps, MOST_ROWS), replace=False)
    sample = _sample(Transitions(demos, spaces, layout, rows))
    outcomes = torch.hstack([sample.actions, _rewards(demos, rows)])
    goes_on = demos.has_successor[rows] & ~np.isin(rows + 1, demos.episode_ends)
    now, following = sample.seen[goes_on, -1], sample.following[goes_on]

    persistence = _correlation(now, following)
    memory = persistence.abs()
    independent_rows = (demos.steps * (1 - memory) / (1 + memory)).clamp(1, len(rows))
    chance = default.CHANCE / independent_rows.sqrt()
    # Noise is always there, where events are rare and contacts come in bursts.
    varies = (sample.seen != sample.seen.median(0).values).float().mean(0)[-1] > default.RARE
    is_even = _correlation(now.abs(), following.abs()) < memory + chance
    is_forgetful = (memory < default.PERSISTENT) & (independent_rows >= default.LEAST_NOISE_ROWS)
    is_random = measured & varies & is_even & is_forgetful

    suspects = _uncorrelated(is_random, persistence, chance, sample._replace(actions=outcomes))
    if not suspects.any():
        return noise
    suspects = _unused(suspects, sample.seen, outcomes)
    # Where random inputs do decide the action, as in a bandit, others of their size may count a little.
    contexts = sample.deviation[is_random & (memory < chance) & ~suspects]
    if len(contexts):
        suspects &= sample.deviation < default.LIKE_SIZE * contexts.min()
    if (varies & ~suspects).any() or spaces.images:  # or nothing shows what the actions do depend on
        noise[~spaces.pixels] = suspects.numpy()
    return noise


def _sample(table: Transitions) -> _Sample:
    spaces, pieces = table.spaces, []
    for some in pieces_of(table):
        batch = Batch.unpack(torch.from_numpy(table[some]), spaces, table.layout.chunk)
        frames = torch.hstack([batch.obs, batch.next_obs[:, -spaces.obs_size :]])
        frames = frames.unflatten(1, (-1, spaces.obs_size))[..., ~spaces.pixels]
        pieces.append((frames, batch.action.clone()))
    frames, actions = (torch.cat(each) for each in zip(*pieces, strict=True))
    seen, following = frames[:, :-1], frames[:, -1]
    return _Sample(_standardised(seen), _standardised(actions), _standardised(following), seen[:, -1].std(0))


def _rewards(demos: Demos, rows: np.ndarray) -> Tensor:
    """A column, if they vary. A learner from rewards needs inputs that the demonstrator overlooked."""
    if demos.rewards is None or not 0 < np.ptp(demos.rewards[rows]) < np.inf:
        return torch.zeros(len(rows), 0)
    return _standardised(torch.from_numpy(demos.rewards[rows, None]))


def _standardised(values: Tensor) -> Tensor:
    centred = values.double() - values.double().mean(0)
    return (centred / centred.square().mean(0).sqrt().clamp(min=1e-30)).float()


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    """Of each column with its like. Zero if there are no rows."""
    return (_standardised(first) * _standardised(second)).mean(0).nan_to_num()


def _uncorrelated(suspects: Tensor, persistence: Tensor, chance: Tensor, sample: _Sample) -> Tensor:
    """The suspects that go with nothing but each other, as an idle joint's angle and speed may."""
    seen, actions, following, _ = sample
    # What is new in each step is independent from row to row, so a weaker correlation of it counts.
    innovations = _standardised(following - persistence * seen[:, -1]) * len(seen) ** 0.5 / default.CHANCE
    # In units of what chance allows.
    frames = [frame / chance for frame in (*seen.unbind(1), following)] + [innovations]
    changes = _standardised(following - seen[:, -1])  # which give away a velocity
    others = torch.hstack([actions, seen[:, -1, ~suspects], changes[:, ~suspects]])
    while others.shape[1] and suspects.any():
        products = torch.stack([others.T @ frame[:, suspects] for frame in frames])
        cleared = torch.zeros_like(suspects)
        cleared[suspects] = products.abs().amax((0, 1)) / len(seen) > 1
        suspects, others = suspects & ~cleared, seen[:, -1, cleared]
    return suspects


def _unused(suspects: Tensor, seen: Tensor, actions: Tensor) -> Tensor:
    """The suspects with no permutation importance for a small network on held-out rows, nor a rare effect."""
    half = len(seen) // 2
    with seeded_torch(0, "noise"):
        net = _fitted(seen[:half].flatten(1), actions[:half])

    @torch.no_grad()
    def errors(seen: Tensor) -> Tensor:
        return (net(seen.flatten(1)) - actions).square().mean(1)

    usual = errors(seen)[half:]

    def matter(columns: Tensor) -> bool:
        rise = errors(torch.where(columns, seen.roll(1, 0), seen))[half:] - usual
        return bool(rise.mean() > default.NEGLIGIBLE_USE + 3 * rise.std() / len(rise) ** 0.5)

    unused = suspects.clone()
    for column in suspects.nonzero():
        unused[column] = not matter(torch.arange(len(suspects)) == column)
    if matter(unused):  # many columns can each count for little
        return torch.zeros_like(unused)
    return unused & ~_matter_at_extremes(seen, errors(seen * ~unused))


def _matter_at_extremes(seen: Tensor, errors: Tensor) -> Tensor:
    """The columns whose highest or lowest rows have large errors, as an alarm's do, by Fisher's method."""
    ranks = errors.argsort(descending=True).argsort() + 1
    surprise = -(ranks / len(ranks)).log()
    count = min(default.EXTREME_ROWS, len(seen))
    extremes = torch.cat([seen.topk(count, 0).indices, seen.topk(count, 0, largest=False).indices], 1)
    counts = torch.arange(1.0, count + 1).view(-1, 1, 1)
    p_values = torch.special.gammaincc(counts, surprise[extremes].cumsum(0))
    return p_values.amin((0, 1)) < default.COINCIDENCE


def _fitted(inputs: Tensor, targets: Tensor) -> nn.Module:
    width = default.PROBE_WIDTH
    hidden = nn.Linear(inputs.shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    net = nn.Sequential(*hidden, nn.Linear(width, targets.shape[1]))
    optimizer = Adam(net)
    for lr in torch.linspace(default.PROBE_LR, 0, default.PROBE_UPDATES):
        rows = torch.randint(len(inputs), (default.PROBE_BATCH_SIZE,))
        optimizer.minimize((net(inputs[rows]) - targets[rows]).square().mean(), lr)
    return net
