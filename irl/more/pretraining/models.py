"""Models whose training leaves a useful encoder behind.

A variational autoencoder (VAE; Kingma and Welling, 2014) draws each image again from a few numbers. The
recurrent model adds a GRU that predicts the next image's numbers, as a world model does (Ha and Schmidhuber,
2018). It is shown no actions, so the features have to hold whatever decides the demonstrator's next move.

Observations are [steps, B, pixels], in [-1, 1] as a policy sees them. Losses are in nats for each step.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.more import PretrainConfig
from irl.core.parts import Image
from irl.core.protocols import Metrics
from irl.core.spaces import Spaces
from irl.nets.encoders import Convolutional
from irl.nets.memory import Memory


class Clips(NamedTuple):
    obs: Tensor
    next_obs: Tensor
    weight: Tensor  # [steps, B]; 0 past an episode's end

    def mean(self, each: Tensor) -> Tensor:
        return (self.weight * each).sum() / self.weight.sum()


class VAE(nn.Module):
    def __init__(self, spaces: Spaces, config: PretrainConfig) -> None:
        """`spaces` observe images and nothing else."""
        super().__init__()
        self.config, self.encoder = config, Convolutional(spaces, 1, config.encoder)
        self.feature_size = len(spaces.images) * config.encoder.features
        self.posterior = nn.Linear(self.feature_size, 2 * config.latent)
        self.decoders = nn.ModuleList(Decoder(part.image, config) for part in spaces.images if part.image)

    def features(self, obs: Tensor) -> Tensor:
        return self.encoder(obs.flatten(0, 1)[:, None]).unflatten(0, obs.shape[:2])

    def decode(self, z: Tensor) -> Tensor:
        """A logit for each pixel's brightness."""
        logits = torch.cat([decoder(z.flatten(0, 1)) for decoder in self.decoders], dim=-1)
        return logits.unflatten(0, z.shape[:2])

    def losses(self, clips: Clips, features: Tensor, noise: Tensor) -> Metrics:
        """The terms of the negative evidence lower bound. `noise` is standard normal, [steps, B, latent]."""
        mean, log_variance = self.posterior(features).chunk(2, dim=-1)
        logits = self.decode(mean + (log_variance / 2).exp() * noise)
        kl = (log_variance.exp() + mean.square() - 1 - log_variance).sum(-1) / 2
        return {
            "reconstruction": clips.mean(cross_entropy(logits, clips.obs)),
            "kl": self.config.kl_weight * clips.mean(kl),
        }

    def forward(self, clips: Clips, noise: Tensor) -> Metrics:
        return self.losses(clips, self.features(clips.obs), noise)

    def pictures(self, clips: Clips) -> dict[str, tuple[Tensor, Tensor]]:
        """What the model draws, and what it should have drawn."""
        mean, _ = self.posterior(self.features(clips.obs)).chunk(2, dim=-1)
        return {"reconstruction": (brightness(self.decode(mean)), clips.obs)}


class Recurrent(VAE):
    def __init__(self, spaces: Spaces, config: PretrainConfig) -> None:
        super().__init__(spaces, config)
        stem = nn.Sequential(nn.Linear(self.feature_size, config.memory), nn.ReLU())
        self.memory = Memory(stem, config.memory)
        self.transition = nn.Linear(config.memory, config.latent)

    def predict(self, features: Tensor) -> Tensor:
        """Each step's next image, from the images of its clip so far."""
        steps, clips, _ = features.shape
        ended, start = features.new_zeros(steps, clips), features.new_zeros(clips, self.config.memory)
        states = self.memory.unroll(features, ended, start)
        mean, _ = self.posterior(features).chunk(2, dim=-1)
        return self.decode(mean + self.transition(states))

    def losses(self, clips: Clips, features: Tensor, noise: Tensor) -> Metrics:
        prediction = clips.mean(cross_entropy(self.predict(features), clips.next_obs))
        return {**super().losses(clips, features, noise), "prediction": prediction}

    def pictures(self, clips: Clips) -> dict[str, tuple[Tensor, Tensor]]:
        predicted = brightness(self.predict(self.features(clips.obs)))
        return super().pictures(clips) | {"prediction": (predicted, clips.next_obs)}


class Decoder(nn.Module):
    """The encoder's tower in reverse."""

    def __init__(self, image: Image, config: PretrainConfig) -> None:
        super().__init__()
        self.image, channels = image, [*reversed(config.encoder.channels), image.before * image.after]
        shrunk = (math.ceil(side / 2 ** (len(channels) - 1)) for side in (image.height, image.width))
        shape, hidden = (channels[0], *shrunk), config.hidden
        self.net = nn.Sequential(
            nn.Linear(config.latent, hidden),
            nn.SiLU(),
            nn.Linear(hidden, math.prod(shape)),
            nn.Unflatten(1, shape),
        )
        for wider, narrower in pairwise(channels):
            upsampling = nn.ConvTranspose2d(wider, narrower, kernel_size=4, stride=2, padding=1)
            self.net.extend([nn.SiLU(), upsampling])

    def forward(self, z: Tensor) -> Tensor:
        before, height, width, after = self.image
        return self.net(z)[..., :height, :width].unflatten(1, (before, after)).movedim(2, -1).flatten(1)


def cross_entropy(logits: Tensor, obs: Tensor) -> Tensor:
    """Of each pixel as a Bernoulli variable, which does not overlook a small object as squared error does."""
    return F.binary_cross_entropy_with_logits(logits, (obs + 1) / 2, reduction="none").sum(-1)


def brightness(logits: Tensor) -> Tensor:
    return 2 * logits.sigmoid() - 1


MODELS = {"vae": VAE, "recurrent": Recurrent}
