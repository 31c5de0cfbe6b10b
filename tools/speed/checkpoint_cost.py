"""What checkpoints cost a default Hopper run, and whether memory stays flat once replay is full.

For each size, a run's replay is filled to capacity with its own early transitions. It then trains on
with the default checkpoint timing. Linux only; run it on a quiet machine.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import irl
from irl.core.runtime import cpu_settings
from irl.runs.logs import Row
from irl.runs.monitor import Monitor
from irl.runs.setup import set_up_imitation

WARM_UP_STEPS = 3000


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(demos: irl.Demos, replay_size: int, seconds: float, folder: Path) -> None:
    plan = set_up_imitation(
        demos, None, {"subsample": 20, "steps": 10**7, "sac": {"replay_size": replay_size}}
    )
    trainer = plan.build()
    for covered in trainer.rounds():
        if covered.stop >= WARM_UP_STEPS:
            break
    replay = trainer.context.replay
    while len(replay) < replay_size:
        replay.add(replay.latest(WARM_UP_STEPS).numpy())

    (folder / "checkpoint").mkdir()
    monitor, began, memory = Monitor(folder, plan, trainer), time.monotonic(), []

    def watch(row: Row) -> None:
        memory.append(resident_megabytes())
        if row["seconds"] > seconds:
            raise StopIteration

    with suppress(StopIteration):
        monitor.train(began, watch)
    size = (folder / "checkpoint/state.safetensors").stat().st_size / 1e6
    spent, elapsed = monitor.ledger.checkpoint_seconds, time.monotonic() - began
    print(
        f"replay {replay_size:>9,}: checkpoints of {size:.0f} MB took {spent:.2f} s of {elapsed:.0f} s "
        f"({spent / elapsed:.2%}); memory went from {memory[0]:.0f} to {memory[-1]:.0f} MB "
        f"(most {max(memory):.0f}) over {trainer.step - WARM_UP_STEPS:,} steps"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=125, help="long enough for two checkpoints")
    arguments = parser.parse_args()
    recorded = irl.record("Hopper-v5", episodes=4)
    for rows in arguments.sizes:
        with tempfile.TemporaryDirectory(dir=".") as scratch, cpu_settings(threads=1):
            measure(recorded, rows, arguments.seconds, Path(scratch))
