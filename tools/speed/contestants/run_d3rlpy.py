"""d3rlpy's IQL on a log of Hopper: python run_d3rlpy.py LOG.h5 UPDATES SEED

It has the library's settings for D4RL's gaits, and prints one JSON row.
"""

import json
import sys
import time

import d3rlpy
import h5py
import torch

if __name__ == "__main__":
    updates, seed = map(int, sys.argv[2:])
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    with h5py.File(sys.argv[1]) as log:
        obs, actions, rewards, ended, timed_out = (
            log[key][:] for key in ("observations", "actions", "rewards", "terminals", "timeouts")
        )
    dataset = d3rlpy.dataset.MDPDataset(obs.astype("f4"), actions, rewards, ended, timed_out & ~ended)
    iql = d3rlpy.algos.IQLConfig(
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=updates)
        ),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create()
    began = time.process_time()
    iql.fit(
        dataset, updates, updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False
    )
    print(json.dumps({"cpu_seconds": time.process_time() - began}))
