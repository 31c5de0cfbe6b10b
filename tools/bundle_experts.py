"""Train the bundled experts and write their cards: python tools/bundle_experts.py [ENV_ID ...]

A run that is already in the runs folder is resumed, or used as it is if it has finished.
"""

import argparse
import json
import logging
import shutil
from pathlib import Path

import irl
from irl import bundled

EXPERT_DATA = Path(__file__).parents[1] / "expert_data"
PRESET_PREFIX = "expert-"
CARD_EPISODES = 50


def bundle(env_id: str, runs: Path) -> None:
    preset, folder = PRESET_PREFIX + env_id, runs / env_id
    run = irl.resume(folder) if folder.exists() else irl.train_expert(config=preset, out=folder)
    policy = shutil.copyfile(run.path / "best.safetensors", EXPERT_DATA / f"{env_id}.safetensors")
    # Fresh episodes, not those that picked the best policy.
    result = irl.evaluate(policy, episodes=CARD_EPISODES)
    card = {
        "env": env_id,
        "command": f"irl expert --config {preset} --out RUN",
        "file": "RUN/best.safetensors",
        "seed": run.config.seed,
        "episodes": CARD_EPISODES,
        "mean_return": round(result["mean_return"], 1),
        "std_return": round(result["std_return"], 1),
        "versions": json.loads((run.path / "config.json").read_text())["versions"],
    }
    policy.with_suffix(".json").write_text(json.dumps(card, indent=2) + "\n")
    print(f"{env_id}: {card['mean_return']} +/- {card['std_return']}")


if __name__ == "__main__":
    known = [name.removeprefix(PRESET_PREFIX) for name in bundled.presets() if name.startswith(PRESET_PREFIX)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=known)
    parser.add_argument("--runs", type=Path, default=Path("runs/experts"))
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for env in arguments.envs:
        bundle(env, arguments.runs)
