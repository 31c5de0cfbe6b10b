"""An unused key is refused for what it holds and does, whatever its name."""

import numpy as np
import pytest

from tests.demos.test_doubts import IDS, LOG, learned, refused

EPISODES, STEPS = 12, 20
RNG = np.random.default_rng(0)
OBS = RNG.normal(size=(EPISODES, STEPS, 2))
SIDES, SPEEDS = np.arange(EPISODES) % 2, RNG.normal(size=(EPISODES, 2))
TURNED = (2 * SIDES - 1)[:, None, None] * OBS  # which no sum of the observation and the side gives


def laid_out(form, actions, key, folder):
    episode = np.arange(EPISODES).repeat(STEPS)
    flat = {"episode": episode, "obs": OBS.reshape(-1, 2), "action": actions.reshape(-1, 2)}
    if form == "each step":
        return flat | {"mode": key[episode]}
    if form == "each episode":
        return flat | {"mode": key}
    if form == "stack":
        return {"obs": OBS, "action": actions, "mode": key[:, None].repeat(STEPS, axis=1)}
    if form == "list":
        return [
            {"obs": obs, "action": own, "mode": mode}
            for obs, own, mode in zip(OBS, actions, key, strict=True)
        ]
    rows = zip(episode, *flat["obs"].T, *flat["action"].T, key[episode], strict=True)
    lines = ["episode,obs_0,obs_1,action_0,action_1,mode", *(",".join(map(str, row)) for row in rows)]
    (folder / "log.csv").write_text("\n".join(lines))
    return folder / "log.csv"


@pytest.mark.parametrize("form", ["each step", "each episode", "stack", "list", "csv"])
@pytest.mark.parametrize("key", [SIDES, np.array(["left", "right"])[SIDES]], ids=["number", "text"])
def test_a_label_is_refused_only_if_the_actions_depend_on_it(form, key, tmp_path):
    source = laid_out(form, TURNED, key, tmp_path)
    refused(source, "--read.without mode")
    assert not learned(source, without=["mode"]).unread
    assert not learned(laid_out(form, np.tanh(3 * OBS), key, tmp_path)).unread


@pytest.mark.parametrize("form", ["each step", "each episode", "stack", "list"])
def test_a_set_point_is_refused_but_not_an_id(form, tmp_path):
    actions = SPEEDS[:, None] - OBS
    refused(laid_out(form, actions, SPEEDS, tmp_path), "--read.without mode")
    for ids in (np.arange(EPISODES), np.array([f"take {number}" for number in range(EPISODES)])):
        assert not learned(laid_out(form, actions, ids, tmp_path)).unread


@pytest.mark.parametrize("name", ["command", "skill", "lang", "language", "instruction_embedding"])
def test_a_command_is_refused_though_it_changes_at_every_step(name):
    refused(LOG | {name: np.arange(len(IDS))}, f"--read.without {name}")


@pytest.mark.parametrize("name", ["depth", "depth_image", "tactile"])
def test_pictures_that_are_not_read_are_refused(name):
    source = LOG | {name: RNG.random((len(IDS), 16, 16))}
    refused(source, f"--read.without {name}")
    assert not learned(source, images=False).unread


def test_a_stack_of_wide_vectors_is_no_picture():
    assert not learned({"obs": OBS, "action": OBS, "qpos": RNG.random((EPISODES, STEPS, 16))}).unread
