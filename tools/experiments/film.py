"""Films finished arm runs side by side, for the README: python -m tools.experiments.film OUT.gif RUN..."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

import irl

EPISODES, STEPS, STRIDE = 2, 60, 3  # the first episodes, whatever their outcome
SIZE, CAMERA, FRAME_MILLISECONDS = 192, "corner2", 90
SHOWN = np.s_[-150:-390:-1, 110:350]  # of that camera's picture, which is upside down


def frames(folder: Path) -> list[np.ndarray]:
    policy, task = irl.load_policy(folder), irl.Run(folder).config.env_kwargs or {}
    env, pictures = gym.make("irl/MetaWorld-v0", render_mode="rgb_array", **task), []
    renderer = env.unwrapped.mujoco_renderer  # type: ignore[attr-defined]
    renderer.camera_id = renderer.model.camera(CAMERA).id
    for seed in range(EPISODES):
        obs = env.reset(seed=seed)[0]
        for step in range(STEPS):
            if step % STRIDE == 0:
                picture = Image.fromarray(np.asarray(env.render())[SHOWN])
                pictures.append(np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.LANCZOS)))
            obs = env.step(policy.predict(obs)[0])[0]
    return pictures


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.experiments.film", description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    given = parser.parse_args()
    strips = [Image.fromarray(np.hstack(row)) for row in zip(*map(frames, given.runs), strict=True)]
    first, *rest = (
        strip.quantize(palette=strips[0].quantize(), dither=Image.Dither.NONE) for strip in strips
    )
    first.save(given.out, save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
