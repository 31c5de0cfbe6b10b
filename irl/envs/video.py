"""Filming an env, with or without a screen."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import numpy as np

from irl.core.extras import import_extra
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.io.outputs import MARK, Kind, atomic_write, has_mark

VIDEO = Kind("a video that irl made", has_mark)
SUFFIXES = (".mp4", ".mkv", ".mov", ".gif")
_GIF = "-vcodec gif -pix_fmt rgb8"
_H264 = "-vcodec libx264 -pix_fmt yuv420p -crf 25 -vf pad=ceil(iw/2)*2:ceil(ih/2)*2"  # it needs even sides
_TRY_CONTEXT = "import mujoco; mujoco.GLContext(8, 8).make_current()"


@contextmanager
def filmed(factory: EnvFactory, path: Path) -> Iterator[gym.Env]:
    """An env that writes a frame to `path` at each reset and step."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"A video's name must end in one of {', '.join(SUFFIXES)}, and {path.name} does not."
        )
    if factory.vector:
        raise InputError("A video needs a plain env, and this is a vector env. Name a plain one with --env.")
    ffmpeg = import_extra("imageio_ffmpeg", extra="video")
    if isinstance(factory.source, str):
        factory = replace(factory, kwargs=factory.kwargs | {"render_mode": "rgb_array"})
    with factory.make() as env, atomic_write(path) as partial:
        height, width, _ = _first_frame(env).shape
        container = {".mkv": "matroska"}.get(path.suffix.lower(), path.suffix.lower()[1:])
        raw = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {env.metadata.get('render_fps') or 30} -i -"
        output = f"{_GIF if container == 'gif' else _H264} -f {container} -metadata"
        options = ["-v", "error", *raw.split(), *output.split(), f"comment={MARK}", f"file:{partial}"]
        with _encoder([ffmpeg.get_ffmpeg_exe(), *options], path) as frames:
            yield _Camera(env, frames)
        if container == "gif":  # for which ffmpeg writes no comment. It goes before the last byte.
            comment = b"\x21\xfe" + bytes([len(MARK)]) + MARK.encode() + b"\0"
            partial.write_bytes(partial.read_bytes()[:-1] + comment + b";")


@contextmanager
def _encoder(command: list[str], path: Path) -> Iterator[IO[bytes]]:
    """Yield ffmpeg's input. Only its exit code tells a whole video from one that a full disk cut short."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    assert process.stdin
    try:
        yield process.stdin
    finally:
        process.communicate()
    if process.returncode:
        raise OSError(f"Cannot write {path}: ffmpeg ended with code {process.returncode}.")


class _Camera(gym.Wrapper):
    def __init__(self, env: gym.Env, frames: IO[bytes]) -> None:
        super().__init__(env)
        self._frames = frames

    def reset(self, **kwargs: Any) -> Any:
        return self._shoot(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._shoot(self.env.step(action))

    def _shoot(self, result: Any) -> Any:
        with suppress(BrokenPipeError):  # ffmpeg's exit code reports it
            self._frames.write(np.asarray(self.env.render()).tobytes())
        return result


def renders(env: gym.Env) -> bool:
    return env.render_mode == "rgb_array" and "rgb_array" in env.metadata.get("render_modes", ["rgb_array"])


def rendering_if_able(factory: EnvFactory) -> EnvFactory:
    """An env that is open already cannot be made again."""
    if factory.shared or not isinstance(factory.source, str):
        return factory
    with factory.make() as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return factory
    rendering = replace(factory, kwargs=factory.kwargs | {"render_mode": "rgb_array"})
    rendering.gate = factory.gate
    return rendering


def prepare_to_render(env: gym.Env) -> None:
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _choose_headless_gl()


def _first_frame(env: gym.Env) -> np.ndarray:
    if not renders(env):
        raise InputError('A video needs an env that renders, made with render_mode="rgb_array".')
    prepare_to_render(env)
    env.reset(seed=0)
    try:
        frame: Any = env.render()
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f'{error}. In a clone of irl, pip install ".[video]" brings pygame.') from error
    except NotImplementedError as error:
        raise InputError("A video needs an env that renders, and this one has no render method.") from error
    if np.ndim(frame) != 3 or np.shape(frame)[2] != 3:
        raise InputError(f"A video needs RGB frames, and the env rendered the shape {np.shape(frame)}.")
    return frame


def _choose_headless_gl() -> None:
    """Each back end is tried in a child process, since a failed one can abort the interpreter."""
    if sys.platform != "linux":
        return
    candidates = ["egl", "osmesa"]
    if os.environ.get("MUJOCO_GL"):
        candidates = [os.environ["MUJOCO_GL"]]
    elif os.environ.get("DISPLAY"):
        candidates.insert(0, "glfw")
    for backend in candidates:
        trial = subprocess.run(
            [sys.executable, "-c", _TRY_CONTEXT], env=os.environ | {"MUJOCO_GL": backend}, capture_output=True
        )
        if trial.returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return
    raise InputError(
        f"MuJoCo cannot render here (tried {', '.join(candidates)}). Without a screen it needs EGL or "
        "OSMesa: on Debian or Ubuntu, `apt install libosmesa6`, and leave MUJOCO_GL unset."
    )
