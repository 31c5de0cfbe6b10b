import signal

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm

import irl
from irl.config.more import PretrainConfig
from irl.config.validation import validate
from irl.io.saving import weights_of
from irl.more.pretraining.command import Fitting
from irl.more.pretraining.footage import Footage
from irl.more.pretraining.models import Recurrent
from irl.nets.encoders import ENCODER_FORMAT
from irl.tasks.reach import go_to_green
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, flags, tiny

ENV = "irl/PixelReach-v0"
SMALL = {"steps": 4, "batch_size": 6, "latent": 2, "hidden": 3}
SMALL["encoder"] = {"channels": [2], "features": 3}
RECURRENT = SMALL | {"model": "recurrent", "memory": 3, "sequence_steps": 3}


@pytest.fixture(scope="module")
def demos():
    return irl.record(go_to_green, ENV, env_kwargs={"size": 9, "max_episode_steps": 5}, episodes=3)


@pytest.fixture(autouse=True)
def skip_pictures(request, monkeypatch):
    if "pictures" not in request.keywords:
        monkeypatch.setattr("irl.more.pretraining.page._strips", lambda rows, part: None)
        monkeypatch.setattr("irl.more.pretraining.page.svg", lambda figure: b"")


def test_clips_stop_counting_at_the_end_of_their_episode(demos):
    footage = Footage(demos, clip_steps=3)
    clips = footage.clips(np.array([1, 3, 14]))
    assert clips.weight.T.tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]
    np.testing.assert_allclose(
        127.5 * (clips.next_obs[:, 0] + 1), demos.observations[2:5].reshape(3, -1), atol=1e-4
    )
    assert (footage.held_out.tolist(), footage.training.tolist()) == ([*range(5)], [*range(5, 15)])


def test_the_losses_match_numpy(demos):
    footage = Footage(demos, clip_steps=3)
    model = oracle.scramble(Recurrent(footage.spaces, validate(RECURRENT | {"kl_weight": 2}, PretrainConfig)))
    clips, w = footage.clips(np.array([1, 3])), oracle.as_float64(model.requires_grad_(False))
    noise, features = np.random.default_rng(0).normal(size=(3, 2, 2)), model.features(clips.obs).numpy()

    def linear(name, x, suffix=""):
        return x @ w[f"{name}weight{suffix}"].T + w[f"{name}bias{suffix}"]

    def surprise(z, obs):
        lit, chance = (
            (obs.double().numpy() + 1) / 2,
            expit(model.decode(torch.tensor(z).float()).double().numpy()),
        )
        return -(lit * np.log(chance) + (1 - lit) * np.log(1 - chance)).sum(-1)

    mean, log_variance = np.split(linear("posterior.", features), 2, axis=-1)
    std, z = np.exp(log_variance / 2), np.linspace(-20, 20, 4001)[:, None, None, None]
    kl = 0.01 * (norm.pdf(z, mean, std) * (norm.logpdf(z, mean, std) - norm.logpdf(z))).sum((0, -1))
    states = [np.zeros((2, 3))]
    for x in np.maximum(linear("memory.stem.0.", features), 0):
        new, old = (
            np.split(linear("memory.cell.", *each), 3, -1) for each in ((x, "_ih"), (states[-1], "_hh"))
        )
        reset, keep = expit(new[0] + old[0]), expit(new[1] + old[1])
        states.append(keep * states[-1] + (1 - keep) * np.tanh(new[2] + reset * old[2]))
    expected = {
        "reconstruction": surprise(mean + std * noise, clips.obs),
        "kl": 2 * kl,
        "prediction": surprise(mean + linear("transition.", np.array(states[1:])), clips.next_obs),
    }
    found = {name: loss.item() for name, loss in model(clips, torch.tensor(noise).float()).items()}
    assert found == pytest.approx(
        {name: each[clips.weight > 0].mean() for name, each in expected.items()}, rel=1e-4
    )


@pytest.mark.pictures
def test_the_command_shows_reconstructions_and_predictions(demos, cli, tmp_path):
    irl.convert_demos(demos, out=(file := tmp_path / "demos.h5"))
    command = "pretrain", file, "--out", tmp_path / "e.safetensors", *flags(RECURRENT)
    code, printed, _ = cli(*command)
    page = (tmp_path / "e.html").read_text()
    assert code == 0 and "--start.encoder" in printed
    assert (
        "Reconstructions of held-out" in page
        and "Predictions of held-out" in page
        and page.count("<img") == 2
    )
    assert "--force" in cli(*command)[2]


@pytest.mark.parametrize("settings", [SMALL, RECURRENT], ids=["vae", "recurrent"])
def test_pretraining_resumes_exactly(settings, demos, tmp_path, monkeypatch):
    unbroken, broken = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    irl.pretrain(demos, out=unbroken, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Saved update 1"):
        update = Fitting.update
        patch.setattr(Fitting, "update", lambda *given: update(*given) or signal.raise_signal(signal.SIGINT))
        irl.pretrain(demos, out=broken, **settings | {"steps": 2})
    with pytest.raises(irl.InputError, match="latent is 2, and cannot change"):
        irl.pretrain(demos, out=broken, resume=True, latent=3)
    with pytest.raises(irl.InputError, match="other demos"):
        irl.pretrain(irl.load_demos(demos, select=[1, 2]), out=broken, resume=True)
    irl.pretrain(demos, out=broken, resume=True, steps=4)
    assert broken.read_bytes() == unbroken.read_bytes()


def test_a_run_sees_through_the_encoder_and_resumes_without_its_file(demos, tmp_path):
    irl.pretrain(demos, out=(file := tmp_path / "e.safetensors"), **SMALL)
    with ENCODER_FORMAT.read(file) as saved:
        towers = saved["towers"]
    settings = tiny(start={"encoder": file}, policy={"frames": 2}, sac={"updates_per_step": 0.1})
    run = assert_resumes_exactly(irl.train, tmp_path, demos=demos, meanwhile=file.unlink, **settings)
    for network in (irl.load_policy(run).actor, irl.load_reward(run).net):
        np.testing.assert_equal(weights_of(network.encoding.pretrained[0].towers), towers)


def test_unfit_demos_and_envs_are_told_what_is_needed(demos, line_demos, tmp_path):
    with pytest.raises(irl.InputError, match="needs observations that hold an image"):
        irl.pretrain(line_demos, out=tmp_path / "e.safetensors")
    irl.pretrain(demos, out=(file := tmp_path / "e.safetensors"), **SMALL)
    for env, need in {
        "Homing-v0": "hold an image",
        ENV: "images of 9x9x3, and the env's are 16x16x3",
    }.items():
        with pytest.raises(irl.InputError, match=need):
            irl.train_expert(env, start={"encoder": file}, out=tmp_path / "run")
    with pytest.raises(irl.InputError, match=r"follows from start\.encoder"):
        irl.train_expert(ENV, encoder={"pretrained": True}, out=tmp_path / "run")
