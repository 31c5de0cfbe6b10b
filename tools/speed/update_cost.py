"""An update's time over that of its matrix products at this core's peak: python -m tools.speed.update_cost

An update is one step each of the critics, the actor and the discriminator, on Hopper, sampling included.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

import irl
from irl.compile.native.program import Program
from irl.core.runtime import cpu_settings
from irl.runs.setup import set_up_imitation

SIZES = {"2x64, batch 128": (64, 128), "2x256, batch 256": (256, 256)}
UPDATES, REPEATS = 20, 30


def round_of_updates(demos: irl.Demos, width: int, batch_size: int, mode: str) -> Callable[[], object]:
    hidden, each_step = [width, width], {"batch_size": batch_size, "updates_per_step": 1}
    settings = {
        "compile": mode,
        "steps": 1000,
        "policy": {"hidden": hidden},
        "sac": each_step | {"critic_hidden": hidden, "actor_period": 1, "warmup_steps": 1000 - UPDATES},
        "discriminator": each_step | {"hidden": hidden},
        "cloning": {"steps": 1},
    }
    trainer = set_up_imitation(demos, None, settings).build()
    *_, last_round = trainer.rounds()
    burst = range(last_round.stop - UPDATES, last_round.stop)
    return lambda: [
        each.update(burst) for each in trainer.learners if each.name in ("discriminator", "agent")
    ]


def seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def peak_meter() -> Callable[[], float]:
    """Measures FLOP/s: the better of torch's product and the compiler's, each at a size that suits it."""
    large, left, right = torch.rand(768, 768), torch.rand(192, 128), torch.rand(128, 128)
    compiled = Program(lambda: {str(n): left @ right for n in range(4)}, "product", [])
    jobs: list[tuple[Callable[[], object], int]] = [
        (partial(torch.mm, large, large), 2 * 768**3),
        (lambda: [compiled() for _ in range(40)], 160 * 2 * 192 * 128**2),
    ]
    return lambda: max(flops / seconds(job) for job, flops in jobs)


if __name__ == "__main__":
    with cpu_settings(threads=1):
        demos, peak = irl.record("Hopper-v5", episodes=1), peak_meter()
        for name, size in SIZES.items():
            eager, compiled = (round_of_updates(demos, *size, mode) for mode in ("never", "always"))
            with FlopCounterMode(display=False) as counter:
                eager()
            # In turns, so that a change in the machine's speed falls on both.
            turns = [(seconds(compiled), counter.get_total_flops() / peak()) for _ in range(REPEATS)]
            took, ideal = (1e3 * median(times) / UPDATES for times in zip(*turns, strict=True))
            rate, slow = counter.get_total_flops() / UPDATES / ideal / 1e6, 1e3 * seconds(eager) / UPDATES
            print(f"{name}: {took:.2f} ms, against {ideal:.2f} ms at {rate:.0f} GFLOP/s: {took / ideal:.2f}x")
            print(f"  eager: {slow:.1f} ms")
