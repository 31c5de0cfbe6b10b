"""The networks again in NumPy, in float64, with gradients by finite differences."""

import numpy as np
import torch
from scipy.stats import norm

from irl.core.batch import Batch
from irl.io.saving import weights_of
from irl.replay.n_steps import fold_steps


def as_float64(module):
    return {name: array.astype(np.float64) for name, array in weights_of(module).items()}


def scramble(module, seed=0):
    """Fresh networks have tiny last layers and identity normalisers, which would hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            weight.copy_(0.4 * torch.randn(weight.shape, generator=generator))
        for name, buffer in module.named_buffers():
            if name.endswith(("normalizer.mean", "normalizer.scale", "returns.mean", "returns.scale")):
                buffer.copy_(0.5 + torch.rand(buffer.shape, generator=generator))
    return module


def random_batch(rng, shape, obs_size, action_size):
    fields = (
        rng.normal(size=(*shape, obs_size)),
        rng.uniform(-0.95, 0.95, (*shape, action_size)),
        rng.normal(size=(*shape, obs_size)),
        rng.normal(size=shape),
        rng.random(shape) < 0.3,
        rng.random(shape) < 0.3,
    )
    return Batch(*(torch.tensor(field, dtype=torch.float32) for field in fields))


def numpy_batch(batch):
    return type(batch)(*(field.double().numpy() for field in batch))


def standardise(w, prefix, x):
    return (x - w[f"{prefix}.mean"]) / w[f"{prefix}.scale"]


def tanh_net(w, prefix, x):
    """A network with one tanh layer."""
    hidden = np.tanh(x @ w[f"{prefix}.0.0.weight"].T + w[f"{prefix}.0.0.bias"])
    return hidden @ w[f"{prefix}.1.weight"].T + w[f"{prefix}.1.bias"]


def ensemble(w, prefix, x):
    """Each member's outputs, for one ReLU layer with layer norm."""
    hidden = x @ w[f"{prefix}.0.0.weight"] + w[f"{prefix}.0.0.bias"]
    hidden = (hidden - hidden.mean(-1, keepdims=True)) / np.sqrt(hidden.var(-1, keepdims=True) + 1e-5)
    return np.maximum(hidden, 0) @ w[f"{prefix}.1.weight"] + w[f"{prefix}.1.bias"]


def gaussian(w, obs):
    """The actor's mean and deviation, for a state-dependent deviation."""
    mean, offset = np.split(tanh_net(w, "actor.net", standardise(w, "actor.normalizer", obs)), 2, axis=-1)
    return mean, np.exp(w["actor.log_std"] + offset)


def squashed_log_prob(mean, std, action):
    return (norm.logpdf(np.arctanh(action), mean, std) - np.log(1 - action**2)).sum(-1)


def assert_matches(loss, reference, module, w, prefix):
    """A torch loss equals `reference(w)`, and so do its gradients in the parameters under a prefix."""
    np.testing.assert_allclose(loss.item(), reference(w), rtol=1e-4, atol=1e-6)
    trained = {name: p for name, p in module.named_parameters() if name.startswith(prefix)}
    assert trained
    gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True, retain_graph=True)
    assert any(gradient.abs().max() > 1e-3 for gradient in gradients)
    for name, gradient in zip(trained, gradients, strict=True):
        np.testing.assert_allclose(gradient, _slope(reference, w, name), rtol=2e-3, atol=2e-5, err_msg=name)


def _slope(function, w, name, step=1e-5):
    slope = np.zeros_like(w[name])
    for index in np.ndindex(slope.shape):
        nudge = np.zeros_like(slope)
        nudge[index] = step
        slope[index] = (function(w | {name: w[name] + nudge}) - function(w | {name: w[name] - nudge})) / (
            2 * step
        )
    return slope


def one_step(batch, gamma):
    return fold_steps(batch.unflatten(1, -1), gamma)


def relu_net(w, prefix, x):
    """A network with one ReLU layer."""
    hidden = np.maximum(x @ w[f"{prefix}.0.0.weight"].T + w[f"{prefix}.0.0.bias"], 0)
    return hidden @ w[f"{prefix}.1.weight"].T + w[f"{prefix}.1.bias"]


def discounted_sums(terms, window, discount):
    """For each step of a [T, N] window, over the rest of its episode."""
    sums = np.zeros_like(terms)
    for start, env in np.ndindex(terms.shape):
        for t in range(start, len(terms)):
            sums[start, env] += discount ** (t - start) * terms[t, env]
            if window.terminated[t, env] or window.truncated[t, env]:
                break
    return sums
