"""A model's acting network, rebuilt from its weights. What is not known exactly is refused."""

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irl.errors import InputError

ACTIVATIONS = (
    *("CELU", "ELU", "GELU", "Hardswish", "Hardtanh", "Identity", "LeakyReLU", "Mish"),
    *("ReLU", "ReLU6", "SELU", "SiLU", "Sigmoid", "Softplus", "Softsign", "Tanh"),
)
# The policy_kwargs that are read here, or that show in the weights, or that only training uses.
KNOWN_KWARGS = {
    *("activation_fn", "clip_mean", "features_extractor_class", "squash_output", "use_expln", "use_sde"),
    *("net_arch", "full_std", "sde_net_arch", "features_extractor_kwargs", "normalize_images"),
    *("ortho_init", "log_std_init", "optimizer_class", "optimizer_kwargs", "share_features_extractor"),
    *("n_critics", "n_quantiles", "device"),
}
# Critics, and the target copies of off-policy networks.
_NOT_ACTING = re.compile(r"critic|actor_target|q_net_target|value_net|mlp_extractor\.value_net|vf_features")
_PLAIN_EXTRACTOR = re.compile(r"'stable_baselines3\.common\.torch_layers\.(Flatten|Combined)Extractor'")
# The imitation library's policies only fix the sizes of Stable-Baselines3's, and its extractor standardizes.
_IMITATION = "imitation.policies.base"
_NORMALIZING_EXTRACTOR = f"'{_IMITATION}.NormalizeFeaturesExtractor'"
_RUNNING_NORM = re.compile(r"'imitation\.util\.networks\.(Running|EMA)Norm'")
NORM_EPSILON = 1e-5

Layer = Callable[[Tensor], Tensor]


class Network(NamedTuple):
    body: Layer
    head: Layer  # the mean before squashing, logits, or Q-values
    std: Layer | None  # of the noise, from the body's output
    squashed: bool
    epsilon: float | None = None  # DQN explores by chance, and not by its outputs
    scales_images: bool = True


class _Weights:
    """Hands each array out once, so that any left over show a part that is not understood."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.left = {name: array for name, array in arrays.items() if not _NOT_ACTING.match(name)}

    def tensor(self, name: str) -> Tensor:
        if name not in self.left:
            raise InputError(f"Its architecture is not supported: it has no {name}.")
        if self.left[name].size > self.left[name].base.size:  # type: ignore[union-attr]
            raise ValueError(f"{name} is larger than its storage")
        return torch.from_numpy(self.left.pop(name).astype(np.float32))

    def linear(self, name: str) -> Layer:
        weight, bias = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")
        return lambda x: F.linear(x, weight, bias)

    def stack(self, name: str) -> list[Layer]:
        """The linear layers of a Sequential in which they take turns with activations."""
        layers: list[Layer] = []
        while f"{name}.{2 * len(layers)}.weight" in self.left:
            layers.append(self.linear(f"{name}.{2 * len(layers)}"))
        return layers


def build_network(data: dict[str, Any], arrays: dict[str, np.ndarray], discrete: bool) -> Network:
    module = data["policy_class"].get("__module__")
    if module == _IMITATION:
        is_soft = "actor.latent_pi.0.weight" in arrays
        module = "stable_baselines3.sac.policies" if is_soft else "stable_baselines3.common.policies"
    if module not in _FAMILIES:
        raise InputError(
            f"Its policy class, from {module}, is not supported. The MLP policies of PPO, A2C, TRPO, SAC, "
            "TQC, TD3, DDPG and DQN are. To use another, wrap it in a function and give module:callable."
        )
    kwargs = {key: value for key, value in data["policy_kwargs"].items() if not key.startswith(":")}
    extractor = str(kwargs.get("features_extractor_class", ""))
    if unknown := sorted(kwargs.keys() - KNOWN_KWARGS):
        raise InputError(f"Its policy_kwargs hold {', '.join(unknown)}, which is not supported.")
    normalizes = _NORMALIZING_EXTRACTOR in extractor
    if extractor and not (normalizes or _PLAIN_EXTRACTOR.search(extractor)):
        raise InputError(f"Its features extractor, {extractor}, is not supported.")
    weights = _Weights(arrays)
    network = _FAMILIES[module](weights, data | kwargs, discrete)
    if normalizes:
        network = _normalizing(network, weights, str(kwargs.get("features_extractor_kwargs", "")))
    if weights.left:
        raise InputError(f"Its architecture is not supported: it has the unknown part {min(weights.left)}.")
    return network._replace(scales_images=bool(_setting(kwargs, "normalize_images", True)))


def _normalizing(network: Network, weights: _Weights, extractor_kwargs: str) -> Network:
    if "normalize_class" in extractor_kwargs and not _RUNNING_NORM.search(extractor_kwargs):
        raise InputError(f"Its features extractor, with {extractor_kwargs}, is not supported.")
    # One that is shared is saved under several names, of which the policy's own comes first here.
    owners = ("actor.", "q_net.", "pi_", "")
    places = [f"{owner}features_extractor.normalize." for owner in owners]
    own = next((place for place in places if f"{place}running_mean" in weights.left), places[-1])
    mean, variance = weights.tensor(f"{own}running_mean"), weights.tensor(f"{own}running_var")
    weights.left = {name: array for name, array in weights.left.items() if not name.startswith(tuple(places))}
    return network._replace(body=lambda x: network.body((x - mean) / (variance + NORM_EPSILON).sqrt()))


def _actor_critic(weights: _Weights, settings: dict[str, Any], discrete: bool) -> Network:
    layers = weights.stack("mlp_extractor.shared_net") + weights.stack("mlp_extractor.policy_net")
    body, head = _body(layers, settings, "Tanh"), weights.linear("action_net")
    if discrete:
        return Network(body, head, None, squashed=False)
    log_std = weights.tensor("log_std")
    squashed, sde = bool(_setting(settings, "squash_output", False)), log_std.ndim == 2
    if squashed and not sde:
        raise InputError("squash_output without gSDE is not supported.")
    return Network(body, head, _sde_std(log_std, settings) if sde else lambda _: log_std.exp(), squashed)


def _soft_actor(weights: _Weights, settings: dict[str, Any], discrete: bool) -> Network:
    body = _body(weights.stack("actor.latent_pi"), settings, "ReLU")
    if "actor.log_std" not in weights.left:
        log_std = weights.linear("actor.log_std")
        return Network(body, weights.linear("actor.mu"), lambda x: log_std(x).clamp(-20, 2).exp(), True)
    bound = _setting(settings, "clip_mean", 2.0)
    mean = weights.linear("actor.mu.0" if bound > 0 else "actor.mu")
    std = _sde_std(weights.tensor("actor.log_std"), settings)
    return Network(body, (lambda x: mean(x).clamp(-bound, bound)) if bound > 0 else mean, std, True)


def _deterministic_actor(weights: _Weights, settings: dict[str, Any], discrete: bool) -> Network:
    *layers, head = weights.stack("actor.mu") or [weights.linear("actor.mu.0")]
    return Network(_body(layers, settings, "ReLU"), head, None, squashed=True)


def _q_network(weights: _Weights, settings: dict[str, Any], discrete: bool) -> Network:
    *layers, head = weights.stack("q_net.q_net") or [weights.linear("q_net.q_net.0")]
    epsilon = float(_setting(settings, "exploration_rate", 0.0))
    return Network(_body(layers, settings, "ReLU"), head, None, squashed=False, epsilon=epsilon)


_FAMILIES = {
    "stable_baselines3.common.policies": _actor_critic,
    "stable_baselines3.sac.policies": _soft_actor,
    "sb3_contrib.tqc.policies": _soft_actor,
    "stable_baselines3.td3.policies": _deterministic_actor,
    "stable_baselines3.dqn.policies": _q_network,
}


def _body(layers: list[Layer], settings: dict[str, Any], default: str) -> Layer:
    saved = str(settings.get("activation_fn", f"<class 'torch.nn.modules.activation.{default}'>"))
    name = re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", saved)
    if name is None or name[1] not in ACTIVATIONS:
        raise InputError(f"Its activation, {saved}, is not supported. These are: {', '.join(ACTIVATIONS)}.")
    activation = getattr(nn, name[1])()

    def body(x: Tensor) -> Tensor:
        for layer in layers:
            x = activation(layer(x))
        return x

    return body


def _sde_std(log_std: Tensor, settings: dict[str, Any]) -> Layer:
    """gSDE multiplies the body's output by a random matrix, which makes a Gaussian of this width."""
    std = log_std.exp()
    if _setting(settings, "use_expln", False):
        std = torch.where(log_std > 0, log_std.clamp(min=0).log1p() + 1, std)
    return lambda latent: (latent.square() @ std.square()).sqrt()


def _setting(settings: dict[str, Any], name: str, default: Any) -> Any:
    """Older versions saved every value as text."""
    value = settings.get(name, default)
    return ast.literal_eval(value[:40]) if isinstance(value, str) else value
