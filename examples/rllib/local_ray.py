"""What the two examples share: a task, a Ray that keeps to this machine, and APPO's policy as a function."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

# Ray reads these as it is imported. The second binds it to localhost, on Linux too.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import gymnasium as gym
import numpy as np
import ray
import torch
from gymnasium.wrappers import NormalizeReward
from ray.rllib.algorithms.appo import APPOConfig
from ray.tune import register_env

GAMMA = 0.8


def make_env() -> gym.Env:
    """A point that must be steered to the origin. The id's prefix makes an env runner import irl."""
    return gym.make("irl:irl/Drift-v0", discrete=True)


@contextmanager
def local_ray() -> Iterator[None]:
    # With no dashboard and no usage reports, the API server would do nothing but probe for a cloud provider.
    with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
        ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()


def train_appo(factory: Callable[[], gym.Env], steps: int, seed: int) -> Callable:
    """An env runner samples in a process of its own while this one learns. The result maps obs to action."""
    # APPO standardises neither values nor advantages, and its policy strays while its critic is far off.
    register_env("env", lambda config: NormalizeReward(factory(), GAMMA))
    algorithm = (
        APPOConfig()
        .environment("env")
        .env_runners(num_env_runners=1, num_envs_per_env_runner=8, rollout_fragment_length=25)
        .training(gamma=GAMMA, train_batch_size_per_learner=400, entropy_coeff=0.01)
        .training(circular_buffer_num_batches=2, circular_buffer_iterations_per_batch=4)
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
        .reporting(min_time_s_per_iteration=1)
        .debugging(seed=seed)
        .build_algo()
    )
    while algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0) < steps:
        pass
    module = algorithm.get_module()  # APPO sends its weights only to the runners that sample
    module.set_state(algorithm.learner_group.get_weights()["default_policy"])
    algorithm.stop()

    @torch.no_grad()
    def act(obs: np.ndarray) -> np.ndarray:
        """The likeliest action. RLlib's continuous ones lie in [-1, 1], so rescale them for other bounds."""
        outputs = module.forward_inference({"obs": torch.as_tensor(obs)[None]})
        distribution = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
        return distribution.to_deterministic().sample()[0].numpy()

    return act
