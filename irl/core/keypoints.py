"""A pretrained vision model, made to say where things are.

A classifier's pooled features are trained to ignore position, which is most of what a controller needs. So
each channel of its finer feature maps gives a point instead, much as the spatial softmax of Levine et al.
(2016) does: the centre of where it responds more than it does on average.
"""

import hashlib
import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from irl.core.extras import import_extra
from irl.core.parts import Image
from irl.errors import InputError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Keypoints(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        self.options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True  # or a ViT takes only one size

    def forward(self, frames: Tensor, image: Image, side: int) -> Tensor:
        """From [B, ...] bytes, which it shows the model as squares of this `side`, to [B, 2 * channels]."""
        pixels = frames.reshape(-1, *image).movedim(-1, 1).flatten(1, 2)[:, :3].float() / 255
        pixels = _resampling(image.height, side) @ pixels @ _resampling(image.width, side).T
        mean, std = (torch.tensor(own).view(3, 1, 1) for own in (IMAGENET_MEAN, IMAGENET_STD))
        maps = self.model(pixel_values=(pixels - mean) / std, **self.options).hidden_states
        return torch.cat([centres(own) for own in maps[: math.ceil(len(maps) / 2)]], dim=1)

    def digest(self) -> str:
        """It leaves out the weights' names and order, which change between versions of the library."""
        each = (hashlib.sha256(own.numpy().tobytes()).digest() for own in self.model.parameters())
        return hashlib.sha256(b"".join(sorted(each))).hexdigest()


def keypoints_of(model: Keypoints, side: int, image: Image, frames: np.ndarray) -> np.ndarray:
    with torch.jit.optimized_execution(False):  # or later calls might round otherwise than the first
        return _traced(model, side, image)(torch.tensor(frames.reshape(-1, *image))).numpy()


@cache
def _traced(model: Keypoints, side: int, image: Image) -> Callable[[Tensor], Tensor]:
    """A trace leaves out the model's second half, which nothing reads, and which takes most of its time."""
    example = torch.zeros(2, *image, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):  # that the image's size is fixed from here on
        return torch.jit.trace(lambda frames: model(frames, image, side), example, check_trace=False)


def centres(layer: Tensor) -> Tensor:
    """Of [B, channels, side, side], or of a transformer's tokens, whose patches come last."""
    if layer.ndim == 3:
        side = math.isqrt(layer.shape[1])
        layer = layer[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    weights = (layer - layer.mean((2, 3), keepdim=True)).relu().square()
    places, total = torch.linspace(-1, 1, layer.shape[2]), weights.sum((2, 3)) + 1e-12
    points = [(weights.sum(across) * places).sum(-1) / total for across in (2, 3)]
    return torch.cat(points, dim=1) / math.sqrt(layer.shape[1])  # each layer counts equally


@cache
def load_keypoints(name: str) -> Keypoints:
    """Only safetensors are read, and neither the model's own code nor a kernel that it names is run."""
    transformers = import_extra("transformers", extra="backbone")
    transformers.logging.set_verbosity_error()  # it would list the classifier's weights as unused
    transformers.logging.disable_progress_bar()
    safely = {"use_safetensors": True, "trust_remote_code": False, "attn_implementation": "eager"}
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for a pooler that the file lacks
            model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **safely)
    except Exception as error:  # the hub, the network and each architecture have errors of their own
        raise InputError(f"Cannot load the backbone {name}. {error}") from error
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise InputError(f"The backbone {name} takes {model.main_input_name}, and not images.")
    return Keypoints(model)


def _resampling(size: int, side: int) -> Tensor:
    """Antialiased bilinear resizing as a matrix, with which ONNX gives the same as torch."""
    step = size / side
    distances = np.abs(np.arange(size) + 0.5 - step * (np.arange(side)[:, None] + 0.5))
    weights = np.maximum(1 - distances / max(step, 1), 0)
    return torch.tensor(weights / weights.sum(1, keepdims=True), dtype=torch.float32)
