"""Train the bundled experts and write their cards: python tools/bundle_experts.py [ENV_ID ...]

A run that is already in the runs folder is resumed, or used as it is if it has finished.
"""

import argparse
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import torch

import irl
from irl import bundled
from irl.config.default import PolicyConfig
from irl.core.origin import Origin
from irl.core.runtime import versions
from irl.envs.factory import EnvFactory
from irl.methods.maxent import soft_log_policy
from irl.nets.actor import Actor
from irl.policies.trained import TrainedPolicy
from irl.runs.folder import FAVOURITE_FILE

EXPERT_DATA = Path(__file__).parents[1] / "expert_data"
PRESET_PREFIX, NAMESPACE = "expert-", "irl/"
CARD_EPISODES = 50
MAXENT_GAMMA = 0.97  # the default of `maxent`, which is to recover the reward of the gridworld


def bundle(env_id: str, runs: Path) -> None:
    preset, folder = PRESET_PREFIX + env_id.removeprefix(NAMESPACE), runs / env_id
    run = irl.resume(folder) if folder.exists() else irl.train_expert(config=preset, out=folder)
    shutil.copyfile(run.path / FAVOURITE_FILE, EXPERT_DATA / f"{env_id}.safetensors")
    source = {
        "command": f"irl expert --config {preset} --out RUN",
        "file": f"RUN/{FAVOURITE_FILE}",
        "seed": run.config.seed,
    }
    write_card(env_id, source, json.loads((run.path / "config.json").read_text())["versions"])


def bundle_soft_optimal(env_id: str) -> None:
    """The policy that exact MaxEnt assumes, at the default discount, as a linear actor on one-hot states."""
    env = EnvFactory(env_id, id=env_id)
    assert env.mdp
    tables = torch.from_numpy(env.mdp.rewards), torch.from_numpy(env.mdp.continuing)
    actor = Actor(env.spaces, PolicyConfig(hidden=()))
    actor.net[0].load_state_dict(
        {"weight": soft_log_policy(*tables, MAXENT_GAMMA).T, "bias": torch.zeros(env.spaces.action_size)}
    )
    TrainedPolicy(actor, Origin(env_id)).save(EXPERT_DATA / f"{env_id}.safetensors")
    write_card(
        env_id, {"command": f"python tools/bundle_experts.py {env_id}", "stochastic": True}, versions()
    )


def write_card(env_id: str, source: dict[str, Any], made_with: dict[str, str]) -> None:
    policy = EXPERT_DATA / f"{env_id}.safetensors"
    # Fresh episodes, not those that picked the best policy.
    result = irl.evaluate(policy, episodes=CARD_EPISODES, stochastic=source.get("stochastic", False))
    card = {
        "env": env_id,
        **source,
        "episodes": CARD_EPISODES,
        "mean_return": round(result["mean_return"], 1),
        "std_return": round(result["std_return"], 1),
        "versions": made_with,
    }
    policy.with_suffix(".json").write_text(json.dumps(card, indent=2) + "\n")
    print(f"{env_id}: {card['mean_return']} +/- {card['std_return']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(bundled.experts()))
    parser.add_argument("--runs", type=Path, default=Path("runs/experts"))
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for env in arguments.envs:
        if EnvFactory(env).mdp:
            bundle_soft_optimal(env)
        else:
            bundle(env, arguments.runs)
