"""Credentials reach the env or the plug-in that needs them, and nothing that is stored or shown."""

import json
import shutil
import sys
import traceback
import uuid
from pathlib import Path

import gymnasium as gym
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.core import credentials
from irl.methods.sqil import SQIL
from irl.secrets import hidden, masked, split
from irl.sweeps import job as jobs
from tests.released import pump  # noqa: F401, registers its env
from tests.support import envs
from tests.support.runs import ROOT, tiny, write_sweep

VARIABLE = "IRL_SECRET_ENV_API_TOKEN"
CLONE = {"method": "bc", "cloning": {"steps": 2}, "eval": {"episodes": 1, "random_episodes": 1}}
received = []


class Plant(envs.Line):
    def __init__(self, fails_in=None, **kwargs):
        super().__init__()
        self.fails_in, self.kwargs = fails_in, kwargs
        received.append(kwargs)
        self._connect("init")

    def step(self, action):
        self._connect("step")
        return super().step(action)

    def _connect(self, stage):
        if stage == self.fails_in:
            raise ConnectionError(111, f"refused for {' '.join(self.kwargs.values())}")


gym.register("SecretPlant-v0", Plant, max_episode_steps=8)


class Advised(SQIL, frozen=True):
    api_key: str = ""

    def __post_init__(self):
        received.append(self.api_key)


@pytest.fixture(autouse=True)
def new_process(tmp_path, monkeypatch):
    """Works in an empty folder. Calling it forgets all that a second process would not know."""

    def forget():
        credentials._remembered.clear()
        received.clear()

    monkeypatch.chdir(tmp_path)
    forget()
    return forget


@pytest.fixture
def secret():
    return f"made-up-{uuid.uuid4().hex[:8]}"


def record(out="demos.h5", **kwargs):
    return irl.record(envs.balance, "SecretPlant-v0", env_kwargs=kwargs, episodes=3, out=out)


def leaks(secret, folder="."):
    paths = list(Path(folder).rglob("*"))
    return [p for p in paths if secret in p.name or (p.is_file() and secret.encode() in p.read_bytes())]


@pytest.mark.parametrize(
    "kwargs",
    [
        *({name: "XYZW1"} for name in ("token", "apiKey", "API_KEY", "passwd", "db_pass", "client_secret")),
        *({name: "XYZW1"} for name in ("aws_secret_access_key", "hf_token2", "password_of_plc", "Cookie")),
        {"robot": {"logins": [{"user": "me", "password": "XYZW1"}]}},
        {"headers": {"X-Api-Key": "XYZW1"}},
        {"headers": [("Proxy", "Bearer XYZW1.abcd")]},
        {"auth": ("me", "XYZW1")},
        {"token": b"XYZW1"},
        {"wandb_key": "XYZW1a2b3c4d5e6f7a8b9"},
        {"camera": "rtsp://admin:XYZW1@cam.example:554/stream"},
        {"camera": "rtsp://admin:a@XYZW1@cam.example"},
        {"camera": "rtsp://admin:a/XYZW1@cam.example"},
        {"source": "https://XYZW1abcdefghi@git.example/arm"},
        {"url": "wss://plant.example/?line=2&access_token=XYZW1&sig=XYZW1b#top"},
        {"dsn": "host=plant user=me password=XYZW1"},
        {"options": '{"token": "XYZW1"}'},
        {"arguments": ["--port", "80", "--token", "XYZW1"]},
        *({name: "XYZW1"} for name in ("token_value", "auth_header", "secret_value", "hmac_key")),
        {"device_key": "XYZW1c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c"},
        {"tokens": ["XYZW1hq7Lm2Pd", "XYZW1aTbRkWpLmQz"]},
        {"headers": ["Accept: text/plain", "Authorization: Basic XYZW1", "Cookie: a=b; c=XYZW1"]},
        {"headers": "Accept: text/plain\r\nX-Api-Key:XYZW1\r\n"},
        {"headers": [["X-Api-Key", "XYZW1"]]},
        {"proxy": "Basic XYZW1abc=="},
        {"command": "bridge --fast --token XYZW1 --password 'a XYZW1' --port 80"},
        {"ini": "[plant]\nuser = me\npassword = a XYZW1\n"},
        {"dsn": "host = plant password = XYZW1"},
        {"database": "me:a/XYZW1@10.0.0.7"},
        {"hub": "hf_XYZW1abcdefghijklmnop"},
        {"pem": "-----BEGIN RSA PRIVATE KEY-----\nXYZW1\n"},
    ],
    ids=str,
)
def test_a_secret_is_known_by_its_name_or_its_form(kwargs):
    public, secrets = split(kwargs)
    assert "XYZW1" not in repr(public)
    assert credentials.filled(public, secrets) == kwargs and hidden(public) == public


def test_a_url_keeps_all_but_its_secret_and_a_number_its_type():
    public, secrets = split({"camera": "rtsp://admin:XYZW1@cam.example/1", "passcode": 907153})
    assert hidden({"token": 90715386}) == {"token": "${IRL_SECRET_ENV_TOKEN}"}
    assert public["camera"] == "rtsp://admin:${IRL_SECRET_ENV_CAMERA_PASSWORD}@cam.example/1"
    assert secrets == {"IRL_SECRET_ENV_CAMERA_PASSWORD": "XYZW1", "IRL_SECRET_ENV_PASSCODE": 907153}


def test_ordinary_arguments_are_no_secrets():
    kwargs = {"max_tokens": 512, "keyframe": "home", "obs_key": "robot0_eye_in_hand_image", "key": "state"}
    kwargs |= {"pad_token": "<pad>", "token": 3, "tokens": ["go"], "tokenizer": "bpe", "use_auth_token": True}
    kwargs |= {"secret_goal": "left", "password_file": "a.txt", "api_key": None, "auth": "none", "pin": 17}
    kwargs |= {"low_pass": "butter", "url": "http://me@plant.example:80/a@b?line=2", "author": "me"}
    kwargs |= {"camera": "cam0:1280x720@30", "model": "hf:org/m@main", "first_pass": "forward"}
    kwargs |= {"player_token": "X", "image_key": "robot0eyeinhandimage", "level": "Basic training"}
    kwargs |= {"camera_keys": ["robot0_eye_in_hand_image", "agentview_image"], "command": "sim --seed 3"}
    kwargs |= {"headers": ["Accept: text/plain"], "keys": ["token", "door", "lamp"]}
    assert split(kwargs) == (kwargs, {})


names = st.sampled_from(["token", "Token", "url", "auth", "gain", "a b", "a_b", "password"])
texts = st.lists(st.sampled_from([*"qz1@:/?&= '\"$", "x://", "token", "--", "${IRL"]), max_size=10).map(
    "".join
)
trees = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=4
)


@given(st.dictionaries(names, trees))
def test_hiding_loses_nothing(kwargs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("irl.secrets._seen", set())  # or later messages would be masked by these texts
        public, secrets = split(kwargs)
    assert credentials.filled(public, secrets) == kwargs
    assert credentials.filled(public, credentials.given_again(public, kwargs, "kwargs")) == kwargs


def test_no_file_holds_a_secret_and_a_program_gives_it_once(secret, caplog):
    caplog.set_level("INFO", "irl")
    kwargs = {"api_token": secret, "camera": f"rtsp://admin:{secret}2@cam.example"}
    record(**kwargs)
    irl.convert_demos("demos.h5", out="plant-v0", format="minari")
    run = irl.train("plant-v0", out="run", test_env_kwargs={"line": "b"}, **tiny(steps=24))
    irl.resume(run, steps=48)
    irl.evaluate(run, episodes=1)
    assert not leaks(secret) and secret not in caplog.text
    assert {json.dumps(each) for each in received} == {json.dumps(kwargs), json.dumps(kwargs | {"line": "b"})}


def test_a_missing_secret_is_asked_for_and_can_be_given_again(secret, new_process, monkeypatch, cli):
    irl.train(record(api_token=secret, line="a"), out="run", **tiny(steps=24))
    new_process()
    for command in ("resume run --steps 48", "eval run", "train --demos demos.h5 --method bc --out clone"):
        code, _, error = cli(*command.split())
        assert code == 2 and f"set the environment variable {VARIABLE}" in error
    with pytest.raises(irl.InputError, match=r"env_kwargs\.line cannot change"):
        irl.resume("run", steps=48, env_kwargs={"api_token": secret, "line": "b"})
    assert not received

    assert cli("resume", "run", "--steps", 48, "--env-kwargs", json.dumps({"api_token": secret}))[0] == 0
    assert received[-1] == {"api_token": secret, "line": "a"}
    monkeypatch.setenv(VARIABLE, f"{secret}-renewed")
    irl.evaluate("run", episodes=1)
    assert received[-1]["api_token"] == f"{secret}-renewed" and not leaks(secret)


def test_a_test_env_keeps_its_own_secret(secret, new_process, monkeypatch):
    irl.train(
        record(api_token=secret), out="run", test_env_kwargs={"api_token": "other-one"}, **tiny(steps=24)
    )
    new_process()
    monkeypatch.setenv(VARIABLE, secret)
    with pytest.raises(irl.InputError, match="IRL_SECRET_TEST_ENV_API_TOKEN"):
        irl.resume("run", steps=48)
    monkeypatch.setenv("IRL_SECRET_TEST_ENV_API_TOKEN", "other-one")
    irl.resume("run", steps=48)
    assert {each["api_token"] for each in received} == {secret, "other-one"} and not leaks("other-one")


def test_a_file_gets_no_secret_that_was_meant_for_something_else(secret, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", secret)
    record(api_token=secret, host="ours.example")
    with pytest.raises(irl.InputError, match=VARIABLE):
        record(None, api_token=f"${{{VARIABLE}}}", host="theirs.example")
    record(None, note="${CLOUD_KEY}")
    assert received[-1] == {"note": "${CLOUD_KEY}"}


def test_of_two_accounts_neither_is_guessed(secret):
    record(api_token=secret)
    record("second.h5", api_token="other-one")
    with pytest.raises(irl.InputError, match=VARIABLE):
        irl.inspect_demos("demos.h5", "SecretPlant-v0")


def test_a_placeholder_keeps_any_argument_secret(secret, monkeypatch):
    monkeypatch.setenv("IRL_SECRET_DOOR", secret)
    record(knock="${IRL_SECRET_DOOR}")
    irl.convert_demos("demos.h5", out="plant-v0", format="minari")
    assert received[-1] == {"knock": secret} and not leaks(secret)


@pytest.mark.parametrize("stage", ["init", "step"])
def test_an_envs_own_exception_does_not_give_it_away(secret, stage):
    with pytest.raises((irl.InputError, irl.TrainingError), match="refused for") as caught:
        record(fails_in=stage, api_token=f"{secret}\\")
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_the_command_masks_a_traceback_too(secret, cli, monkeypatch):
    monkeypatch.setattr(Plant, "close", lambda self: int(self.kwargs["api_token"]))
    with pytest.raises(ValueError, match=r"invalid literal.*'\*\*\*'"):
        cli(
            "expert",
            "--env",
            "SecretPlant-v0",
            "--env-kwargs",
            json.dumps({"api_token": secret}),
            "--out",
            "r",
        )


def test_messages_mask_the_password_of_an_address(secret, cli):
    Path("c.toml").write_text(f'workers.scheduler = "tls://me:{secret}@head.example:8786"')
    _, _, error = cli("expert", "--env", "Pendulum-v1", "--config", "c.toml", "--out", "run")
    assert "tls://me:***@head.example:8786" in error and secret not in error
    assert secret not in cli("record", "x", "--episodes", 1, "--env-kwargs", f"{{token: {secret}}}")[2]
    assert masked("No episode of run,seed=1 is used.") == "No episode of run,seed=1 is used."


def test_a_plug_ins_secret_comes_again_with_the_object_or_the_variable(secret, new_process, monkeypatch):
    irl.train(record(), out="run", **tiny(steps=24, method=Advised(api_key=secret)))
    new_process()
    with pytest.raises(irl.InputError, match="IRL_SECRET_METHOD_API_KEY"):
        irl.resume("run", steps=48, method=Advised)
    irl.resume("run", steps=48, method=Advised(api_key=secret))
    new_process()
    monkeypatch.setenv("IRL_SECRET_METHOD_API_KEY", secret)
    irl.resume("run", steps=72, method=Advised)
    assert secret in received and not leaks(secret)


def test_an_old_files_secret_still_serves_and_is_not_passed_on(cli, tmp_path_factory):
    old, secret = ROOT / "tests/released/v7/token", "made-up-7f3a91"
    demos = old / "demos-copy.h5"
    assert irl.load_demos(demos).env_kwargs == {"api_token": secret}
    irl.convert_demos(demos, out="flat.h5", format="flat")
    irl.convert_demos(demos, out="pump-v0", format="minari")
    irl.load_policy(old).save("policy.safetensors")
    irl.train([demos, "flat.h5"], out="run", **CLONE)
    in_sweep = shutil.copytree(old, tmp_path_factory.mktemp("study") / f"env_kwargs.api_token={secret}")
    irl.report(in_sweep, out="report.html")
    assert irl.evaluate(old, episodes=1)["score"] is not None
    assert not leaks(secret) and secret not in "".join(cli("inspect", demos)[1:])


def test_weights_and_biases_gets_neither_the_setting_nor_the_command_line(secret, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(sys, "argv", ["irl", "train", "--env-kwargs", json.dumps({"api_token": secret})])
    irl.train(record(api_token=secret), out="run", log={"wandb": "plant"}, **CLONE)
    wandb.teardown()
    assert list(Path("run/wandb").rglob("*.wandb")) and not leaks(secret)


def sweep(*tokens):
    grid = f"[grid]\nenv_kwargs.api_token = {json.dumps(tokens)}"
    file = write_sweep(Path("../sweep.toml"), tiny(demos="demos.h5", steps=24), grid)
    return irl.sweep(file, out="study", jobs=1)


@pytest.fixture
def jobs_here(tmp_path, monkeypatch, new_process):
    """A sweep's runs train in this process, and know only what a process of their own would."""

    def run_job(job, stopped):
        credentials._remembered.clear()
        jobs._finish(msgspec.json.decode(msgspec.json.encode(job), type=jobs.Job))

    monkeypatch.setattr("irl.sweeps.pool.run_job", run_job)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    record()


def test_a_grid_of_secrets_goes_by_their_places_and_resumes_with_renewed_ones(secret, jobs_here):
    names = ["env_kwargs.api_token-1", "env_kwargs.api_token-2"]
    assert sweep(f"{secret}-a", f"{secret}-b")["finished"] == names
    config = Path("study", names[1], "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"steps": 48}))  # now it is unfinished
    received.clear()
    assert sweep(f"{secret}-a", f"{secret}-c") == {"finished": names[1:], "skipped": names[:1], "failed": {}}
    assert received[-1] == {"api_token": f"{secret}-c"} and not leaks(secret)


def test_an_old_sweeps_runs_lose_the_secrets_in_their_names(secret, jobs_here):
    (name,) = sweep(secret)["finished"]
    old, manifest = f"env_kwargs.api_token={secret}", Path("study/sweep.json")
    manifest.write_text(manifest.read_text().replace(name, old).replace(f"${{{VARIABLE}}}", secret))
    Path("study", name).rename(Path("study", old))
    assert sweep(secret)["skipped"] == [name] and not leaks(secret)
