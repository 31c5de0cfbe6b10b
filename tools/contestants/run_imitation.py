"""GAIL on Hopper in `imitation`: python run_imitation.py sac|ppo DEMOS.npz SEED EVERY [--evaluate]

It trains until it is stopped, and prints a JSON row every EVERY steps. `tools/speed.py` runs it in an
environment of its own, where Hopper-v4 is the newest Hopper.
"""

import json
import sys
import time
from itertools import count
from typing import Any

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.policies.replay_buffer_wrapper import ReplayBufferRewardWrapper
from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV = "Hopper-v4"


def with_ppo(seed: int) -> dict[str, Any]:
    """The package's tuned Hopper settings, with the learning rate raised from 4.4e-5."""
    envs = make_vec_env(ENV, n_envs=8, seed=seed)
    reward = BasicRewardNet(envs.observation_space, envs.action_space, normalize_input_layer=RunningNorm)
    policy = {"activation_fn": torch.nn.ReLU, "features_extractor_class": NormalizeFeaturesExtractor}
    agent = PPO(
        "MlpPolicy",
        envs,
        policy_kwargs=policy,
        n_steps=512,
        batch_size=512,
        n_epochs=20,
        learning_rate=3e-4,
        clip_range=0.1,
        ent_coef=0.0012553,
        gae_lambda=0.98,
        gamma=0.995,
        max_grad_norm=0.9,
        vf_coef=0.20316,
        seed=seed,
    )
    return {
        "venv": envs,
        "gen_algo": agent,
        "reward_net": NormalizedRewardNet(reward, RunningNorm),
        "demo_batch_size": 128,
        "n_disc_updates_per_round": 8,
    }


def with_sac(seed: int) -> dict[str, Any]:
    """2x256 networks and one update of each a step, with rewards recomputed for the whole replay.

    Rounds of 100 steps spare it the cost of starting a round at every step.
    """
    envs = make_vec_env(ENV, seed=seed)
    spaces = envs.observation_space, envs.action_space
    reward = BasicRewardNet(*spaces, hid_sizes=(256, 256), normalize_input_layer=RunningNorm)
    agent = SAC(
        "MlpPolicy",
        envs,
        learning_starts=100,
        replay_buffer_class=ReplayBufferRewardWrapper,
        replay_buffer_kwargs={"replay_buffer_class": ReplayBuffer, "reward_fn": reward.predict_processed},
        seed=seed,
    )
    return {
        "venv": envs,
        "gen_algo": agent,
        "reward_net": reward,
        "demo_batch_size": 128,
        "gen_train_timesteps": 100,
        "n_disc_updates_per_round": 100,
        "gen_replay_buffer_capacity": 1_000_000,
    }


def main(agent: str, demos_file: str, seed: int, every: int, evaluate: bool) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    arrays = dict(np.load(demos_file))
    trainer = GAIL(
        demonstrations=Transitions(**arrays, infos=np.array([{}] * len(arrays["obs"]))),
        allow_variable_horizon=True,
        custom_logger=logger.configure("log", format_strs=[]),
        **{"ppo": with_ppo, "sac": with_sac}[agent](seed),
    )
    evaluation_env, eval_seconds = make_vec_env(ENV, n_envs=10, seed=seed + 1000), 0.0
    for step in count(every, every):
        trainer.train(every)
        row: dict[str, Any] = {"step": step}
        if evaluate:
            began = time.monotonic()
            row["eval_return"], _ = evaluate_policy(trainer.policy, evaluation_env, n_eval_episodes=10)
            eval_seconds += time.monotonic() - began
        print(json.dumps(row | {"eval_seconds": eval_seconds}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), "--evaluate" in sys.argv)
