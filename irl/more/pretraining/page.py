"""A page that shows what a pretrained model draws of held-out episodes."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from irl.core.parts import Part
from irl.more.pretraining.footage import Footage
from irl.more.pretraining.models import VAE
from irl.reports.rendering import page_kind, render, svg, write_all

PAGE = page_kind("a page that irl pretrain wrote", b"<title>What the encoder ")
MEASURED_IMAGES, SHOWN_IMAGES = 256, 12


@torch.no_grad()
def write_page(path: Path, model: VAE, footage: Footage) -> dict[str, float]:
    """Returns each kind of picture's mean squared error, and that of a guess that learns nothing."""
    spacing = 1 + len(footage.held_out) * footage.clip_steps // MEASURED_IMAGES
    clips = footage.clips(footage.held_out[::spacing])
    usable = clips.weight.T > 0
    guesses = {"reconstruction": clips.obs.transpose(0, 1)[usable].mean(0), "prediction": clips.obs}
    errors, pictures = {}, {}
    for name, (drawn, truth) in model.pictures(clips).items():
        for key, guess in ((f"{name}_error", drawn), (f"{name}_baseline", guesses[name])):
            errors[key] = float(clips.mean(((guess - truth) / 2).square().mean(-1)))
        rows = {"Shown": clips.obs, "Next": truth} if name == "prediction" else {"Shown": truth}
        rows = {
            label: row.transpose(0, 1)[usable][:SHOWN_IMAGES]
            for label, row in (rows | {"Drawn": drawn}).items()
        }
        pictures[name] = [svg(_strips(rows, part)) for part in footage.spaces.images]
    context = {"config": model.config, "errors": errors, "pictures": pictures}
    unseen = not np.isin(footage.held_out[0], footage.training)
    page = render("more/pretraining/page.html", title="What the encoder keeps", unseen=unseen, **context)
    write_all({path: page})
    return errors


def _strips(rows: dict[str, Tensor], part: Part) -> Figure:
    """Of stacked frames it shows the last, and of channels the first three, or else the first."""
    assert part.image
    figure = Figure(figsize=(11, 1.1 * len(rows)), layout="constrained")
    for axes, (label, obs) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        images = (obs[:, part.columns].unflatten(1, part.image) + 1) / 2
        images = images[:, -1] if part.image.after > 1 else images[..., 0].movedim(1, -1)
        colours = images[..., :3] if images.shape[-1] in (3, 4) else images[..., [0, 0, 0]]
        strip = np.hstack(list(np.pad(colours.numpy(), [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=1)))
        axes.imshow(strip, interpolation="none")
        axes.set(ylabel=label, xticks=[], yticks=[], frame_on=False)
    return figure
