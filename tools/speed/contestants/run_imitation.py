"""GAIL in `imitation`: python run_imitation.py sac|ppo ENV DEMOS.npz SEED EVERY [--evaluate]

It trains until it is stopped, and prints a JSON row every EVERY steps. `tools.speed` runs it in an
environment of its own, where the newest MuJoCo envs are those of v4.
"""

import json
import sys
import time
from importlib.resources import files
from itertools import count
from typing import Any

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.policies.replay_buffer_wrapper import ReplayBufferRewardWrapper
from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

TUNED_AS = {"Hopper-v4": "hopper", "Walker2d-v4": "walker", "HalfCheetah-v4": "half_cheetah"}
CHANGES = {"Hopper-v4": {"learning_rate": 3e-4}}  # from 4.4e-5


def as_in_v5(env: Any) -> Any:
    """The demos' Walker2d has the same friction on both feet, where v4's right foot has less."""
    if env.spec.id == "Walker2d-v4":
        model = env.unwrapped.model
        model.geom("foot_geom").friction[:] = model.geom("foot_left_geom").friction
    return env


def with_ppo(env: str, seed: int) -> dict[str, Any]:
    """The settings that the package's authors tuned for the env, from the file that it ships."""
    file = files("imitation") / f"scripts/config/tuned_hps/gail_seals_{TUNED_AS[env]}_best_hp_eval.json"
    tuned, envs = json.loads(file.read_text()), make_vec_env(env, 8, seed, wrapper_class=as_in_v5)
    reward = BasicRewardNet(envs.observation_space, envs.action_space, normalize_input_layer=RunningNorm)
    is_mlp = tuned["policy"]["policy_cls"] == "MlpPolicy"
    agent = PPO(
        "MlpPolicy" if is_mlp else FeedForward32Policy,
        envs,
        policy_kwargs={"features_extractor_class": NormalizeFeaturesExtractor}
        | ({"activation_fn": torch.nn.ReLU} if is_mlp else {}),
        n_steps=tuned["rl"]["batch_size"] // envs.num_envs,
        seed=seed,
        **tuned["rl"]["rl_kwargs"] | CHANGES.get(env, {}),
    )
    networks = {"gen_algo": agent, "reward_net": NormalizedRewardNet(reward, RunningNorm)}
    return {"venv": envs, **networks, **tuned["algorithm_kwargs"]}


def with_sac(env: str, seed: int) -> dict[str, Any]:
    """2x256 networks and one update of each a step, with rewards recomputed for the whole replay.

    Rounds of 100 steps spare it the cost of starting a round at every step.
    """
    envs = make_vec_env(env, seed=seed)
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


def main(agent: str, env: str, demos_file: str, seed: int, every: int, evaluate: bool) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    settings, demos = {"ppo": with_ppo, "sac": with_sac}[agent](env, seed), np.load(demos_file)
    copies = -(-settings["demo_batch_size"] // len(demos["obs"]))  # it refuses fewer rows than a batch
    arrays = {key: np.repeat(rows, copies, axis=0) for key, rows in demos.items()}
    trainer = GAIL(
        demonstrations=Transitions(**arrays, infos=np.array([{}] * len(arrays["obs"]))),
        allow_variable_horizon=True,
        custom_logger=logger.configure("log", format_strs=[]),
        **settings,
    )
    evaluation_env, eval_seconds = make_vec_env(env, 10, seed + 1000, wrapper_class=as_in_v5), 0.0
    every -= every % trainer.gen_train_timesteps
    for step in count(every, every):
        trainer.train(every)
        row: dict[str, Any] = {"step": step}
        if evaluate:
            began = time.monotonic()
            row["eval_return"], _ = evaluate_policy(trainer.policy, evaluation_env, n_eval_episodes=10)
            eval_seconds += time.monotonic() - began
        print(json.dumps(row | {"eval_seconds": eval_seconds}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]), "--evaluate" in sys.argv)
