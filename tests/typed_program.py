"""A user's program, which `make lint` type-checks and nothing runs.

mypy reports an `ignore` that it does not need, so each marks a mistake that has to be caught.
"""

from pkgutil import resolve_name

import gymnasium as gym
import numpy as np

import irl
from irl.keywords import MethodName, TrainSettings


class Mine(irl.extend.Method):
    pass


def sound(driven: irl.ExternalEnv, points: np.ndarray) -> None:
    run = irl.train("d.h5", out="run", method="airl", steps=10, sac={"lr": 1e-3}, select=[0, "4-7"])
    irl.train(out="run", method=Mine, discriminator={"loss": lambda expert, policy: expert})
    irl.train(out="run", method=Mine(), read={"actions": ["torque"], "horizon": 50})
    irl.train(out="run", method=resolve_name("mine:Method"))
    shared: TrainSettings = {"steps": 10, "policy": {"hidden": [64, 64]}}
    methods: list[MethodName] = ["gail", "airl"]
    for method in methods:
        irl.train(out=method, **shared | {"method": method})
    irl.train_expert(lambda: gym.make("Pendulum-v1"), out="run", agent="ppo", ppo={"n_envs": 4})
    irl.resume(irl.Run("run"), steps=20, method=Mine, workers={"timeout": 5})
    irl.fit_discriminator(points, points, method="w1").logit(points)
    irl.load_policy(run).imitating(irl.load_demos("d.h5", horizon=50)).save("policy.safetensors")
    irl.evaluate(run)["mean_return"] + 1
    driven.train("d.h5", out="run", steps=10, callback=print)


def mistaken(driven: irl.ExternalEnv, points: np.ndarray) -> None:
    irl.trian("d.h5", out="run")  # type: ignore[attr-defined]
    irl.train("d.h5", out="run", stepz=10)  # type: ignore[call-arg]
    irl.train("d.h5", out="run", steps="10")  # type: ignore[arg-type]
    irl.train("d.h5", out="run", method="nope")  # type: ignore[arg-type]
    irl.train("d.h5", out="run", sac={"lrr": 1})  # type: ignore[dict-item]
    irl.train_expert("Pendulum-v1", out="run", agent="nope")  # type: ignore[arg-type]
    irl.train_expert("Pendulum-v1", out="run", method="gail")  # type: ignore[call-arg]
    irl.resume("run", workers={"timeot": 5})  # type: ignore[dict-item]
    irl.sweep("sweep.toml", out="runs", jobz=2)  # type: ignore[call-arg]
    irl.fit_discriminator(points, points, method="bc")  # type: ignore[arg-type]
    irl.AdversarialReward("d.h5", discriminator={"lrr": 1})  # type: ignore[dict-item]
    irl.pretrain("d.h5", out="encoder.safetensors", model="nope")  # type: ignore[arg-type]
    irl.inspect_demos("d.h5", read={"horizn": 50})  # type: ignore[arg-type]
    irl.load_demos("d.h5", horizn=50)  # type: ignore[call-arg]
    irl.load_policy("run").perdict(points)  # type: ignore[attr-defined]
    driven.train("d.h5", out="run", stepz=10)  # type: ignore[call-arg]
