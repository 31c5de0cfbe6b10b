"""`irl ask`: picks the pairs of clips worth comparing, and writes a page on which people compare them."""

import hashlib
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from irl.core.batch import Batch
from irl.core.runtime import cpu_settings
from irl.core.seeding import stream
from irl.demos.write.hdf5 import save_demos
from irl.distill.bradley_terry import most_informative
from irl.distill.columns import Choice
from irl.distill.fitting import fit
from irl.distill.material import Material, column_names, gather, opened
from irl.distill.preferences import read_preferences
from irl.distill.ranking import encoded
from irl.distill.sheets import CLIPS, COLUMNS
from irl.envs.factory import EnvFactory, EnvSource
from irl.envs.video import filmed
from irl.errors import InputError, require_at_least
from irl.evaluation.rollouts import Episode, Transition, as_demos
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.io.progress import progress_bar
from irl.nets.encoders import OwnEncoder
from irl.policies.loading import PolicySource
from irl.reports.rendering import page_kind, page_path, render, write_all
from irl.rewards.additive import AdditiveReward
from irl.runs.folder import Run
from irl.summaries import Questions

PAGE = page_kind("a page of comparisons that irl wrote", b"<title>Which is better")
MOST_PAIRS, CANDIDATES = 1000, 5000
MOST_NUMBERS = 100_000_000  # in the observations of all clips
PLOTS, PLOTTED_STEPS = 6, 100
CERTAINTY = 4.0  # the log odds that people are taken to give the best kind of behaviour against the worst


class Clip(NamedTuple):
    episode: Episode
    start: int
    stop: int

    @property
    def steps(self) -> list[Transition]:
        """As an episode of its own."""
        *most, last = self.episode[self.start : self.stop]
        return [*most, last._replace(truncated=not last.terminated)]


def ask_preferences(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    pairs: int = 50,
    clip_steps: int = 50,
    video: bool = False,
    preferences: PathLike | None = None,
    clips: PathLike | None = None,
    network: OwnEncoder | None = None,
    base: PolicySource | None = None,
    random_actions: bool = False,
    seed: int = 0,
    threads: int = 1,
    force: bool = False,
) -> Questions:
    """Write a page on which to compare clips of a run's behaviour. Its answers serve `irl.distill_reward`.

    The clips are saved beside the page, as demos in which episodes 2n and 2n + 1 are a pair.

    Args:
        run: an imitation run.
        env, network, base: the run's own, where they were code.
        random_actions: allow them on a device, which otherwise gets its policy's with a little noise.
        pairs, clip_steps: how many comparisons to ask for, and the env steps in a clip.
        video: show films above the plots.
        preferences, clips: earlier answers. The new pairs are chosen by the reward that those give.
    """
    require_at_least(0, seed=seed)
    require_at_least(1, pairs=pairs, clip_steps=clip_steps, threads=threads)
    if pairs > MOST_PAIRS:
        raise InputError(f"A page holds at most {MOST_PAIRS} pairs, not {pairs}.")
    page = claim(page_path(out), PAGE, force, [preferences, clips])
    with cpu_settings(threads), opened(Run(Path(run)), env, network, random_actions, base) as source:
        _require_small_clips(source.env, pairs, clip_steps)
        if video and source.env.keeper:
            cure = "" if source.config.single_env else " If the env is a simulator, add --random-actions."
            raise InputError(
                f"A film plays its clip again from the seed, which a device cannot. Leave out --video.{cure}"
            )
        answers = read_preferences(preferences, clips, source, "state")
        material = gather(source, seed, Choice(column_names(source)))
        reward = fit(material, "state", answers, seed)
        rng = stream(seed, f"pairs after {len(answers.pairs)}")
        chosen = _choose(material, reward, pairs, clip_steps, rng)
        films = _films(chosen, material.env) if video else []
    batches = [encoded(clip.steps, material.env.spaces) for clip in chosen]

    # Named by their content, so that a later page never takes the clips from under earlier answers.
    digest = hashlib.sha256(torch.cat([batch.obs for batch in batches]).numpy().tobytes()).hexdigest()[:8]
    file = page.resolve().with_name(f"{page.stem}-clips-{digest}.h5")
    html = render(
        "recovery/asking.html",
        title=f"Which is better in {material.env.name}?",
        plots=[
            _plots(*pair, reward, material.names) for pair in zip(batches[::2], batches[1::2], strict=True)
        ],
        films=films,
        sheet={"header": [*COLUMNS, CLIPS], "clips": str(file), "name": f"{page.stem}.csv"},
    )
    if not file.exists():
        origin = {"env_id": material.env.id, "env_kwargs": material.env.kwargs}
        save_demos(as_demos([clip.steps for clip in chosen], **origin), file)
    write_all({page: html})
    return Questions(pairs=len(chosen) // 2, page=str(page), clips=str(file))


def _require_small_clips(env: EnvFactory, pairs: int, clip_steps: int) -> None:
    numbers = 2 * pairs * min(clip_steps, env.time_limit) * env.spaces.obs_size
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"The clips would hold {numbers:,} numbers, and a page's may hold {MOST_NUMBERS:,}. "
            "Lower --pairs or --clip-steps."
        )


def _choose(
    material: Material, reward: AdditiveReward, pairs: int, length: int, rng: np.random.Generator
) -> list[Clip]:
    """The two clips of each pair, one after the other."""
    pool = [
        Clip(episode, max(stop - length, 0), stop)
        for episode in material.played
        for stop in range(len(episode), min(length, len(episode)) - 1, -length)
    ]
    states = [reward.state(encoded(clip.steps, material.env.spaces).obs) for clip in pool]
    rewards = np.array([float(reward.f(own).mean()) for own in states])
    # A clip's mean and its swing in each column, whether or not the reward uses that column yet.
    features = torch.stack([torch.cat([own.mean(0), own.abs().mean(0)]) for own in states]).numpy()
    # It is among the better clips that answers can improve on the demos.
    odds = np.exp(CERTAINTY * (rewards - rewards.max()))
    drawn = rng.choice(len(pool), (CANDIDATES, 2), p=odds / odds.sum())
    candidates = np.unique(np.sort(drawn[drawn[:, 0] != drawn[:, 1]]), axis=0)
    first, second = (candidates := rng.permuted(candidates, axis=1)).T
    logits = CERTAINTY * (rewards[first] - rewards[second])
    best = most_informative(features[first] - features[second], logits, candidates, pairs)
    return [pool[index] for index in candidates[best].ravel()]


def _plots(first: Batch, second: Batch, reward: AdditiveReward, names: list[str]) -> list[dict[str, Any]]:
    """The reward's columns, and then those in which the clips differ most, as lines in a square of 100."""
    gaps = (reward.state(first.obs).mean(0) - reward.state(second.obs).mean(0)).abs()
    used = [column for term in reward.terms for column in term.columns]
    longest, plots = max(len(first.obs), len(second.obs), 2), []
    for column in list(dict.fromkeys([*used[: PLOTS - 2], *gaps.argsort(descending=True).tolist()]))[:PLOTS]:
        series = [
            clip.obs[:, column].double().numpy() + reward.spaces.offset[column] for clip in (first, second)
        ]
        low, high = min(map(min, series)), max(map(max, series))
        lines = [
            " ".join(
                f"{100 * step / (longest - 1):.1f},{100 * (high - values[step]) / (high - low or 1):.0f}"
                for step in range(0, len(values), -(-longest // PLOTTED_STEPS))
            )
            for values in series
        ]
        plots.append({"name": names[column], "low": f"{low:.3g}", "high": f"{high:.3g}", "lines": lines})
    return plots


def _films(clips: list[Clip], env: EnvFactory) -> list[str]:
    """Each clip is played again from its episode's seed, with the camera off until it starts."""
    films = []
    with TemporaryDirectory() as folder, progress_bar("filming", len(clips), "clip") as bar:
        for clip in clips:
            with filmed(env, file := Path(folder, "clip.mp4")) as camera:
                unseen = camera.env  # type: ignore[attr-defined]
                unseen.reset(seed=clip.episode.seed)
                for number, step in enumerate(clip.episode[: clip.stop]):
                    (unseen if number < clip.start else camera).step(step.actions)
            films.append(f"data:video/mp4;base64,{b64encode(file.read_bytes()).decode()}")
            bar.update()
    return films
