"""SAC on Hopper in SBX, with 2x256 networks and one update a step: python run_sbx.py EVERY [--layer-norm]

It trains until it is stopped, and prints a JSON row every EVERY steps.
"""

import json
import sys
from itertools import count

from sbx import SAC

if __name__ == "__main__":
    every = int(sys.argv[1])
    agent = SAC(
        "MlpPolicy",
        "Hopper-v5",
        policy_kwargs={"layer_norm": "--layer-norm" in sys.argv},
        learning_starts=100,
        # SBX is fastest when it can run several updates in one compiled call.
        train_freq=20,
        gradient_steps=20,
        seed=0,
    )
    for step in count(every, every):
        agent.learn(every, reset_num_timesteps=False)
        print(json.dumps({"step": step, "eval_seconds": 0}), flush=True)
