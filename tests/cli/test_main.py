import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import irl
from irl.cli.main import COMMANDS
from irl.demos.write.hdf5 import save_demos
from tests.support.runs import ROOT, flags, learned_arrays, tiny, tiny_expert


def test_help_imports_no_heavy_library():
    program = f"""
import contextlib, sys
from irl.cli.main import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
with contextlib.suppress(SystemExit):
    main(["train", "--help", "discriminator"])
assert not {{"torch", "mujoco", "matplotlib", "scipy"}} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "--discriminator.penalty-weight" in shown


def test_every_public_name_resolves_and_is_documented():
    manual = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in irl.__all__ if getattr(irl, name) and f"`irl.{name}" not in manual] == []


@pytest.mark.curves
def test_the_whole_job(cli, tmp_path):
    expert, demos, run = tmp_path / "expert", tmp_path / "demos.h5", tmp_path / "run"
    assert (
        "irl record"
        in cli("expert", "--env", "Pendulum-v1", "--out", expert, *flags(tiny_expert(steps=30)))[1]
    )
    assert "irl train" in cli("record", expert, "--episodes", 3, "--stochastic", "--out", demos)[1]
    found = json.loads(cli("inspect", demos, "--env", "Pendulum-v1", "--json")[1])
    assert (
        found.items()
        >= {"format": "native", "episodes": 3, "steps": 600, "terminated": 0, "truncated": 3}.items()
    )
    assert "3 (0 terminated, 3 truncated)" in cli("inspect", demos)[1]

    assert "irl recovery" in cli("train", "--demos", demos, "--out", run, *flags(tiny(episodes=2)))[1]
    names = {
        "config.json",
        "metrics.jsonl",
        "policy.safetensors",
        "reward.safetensors",
        "checkpoint",
        "curves.png",
    }
    assert {path.name for path in run.iterdir()} >= names
    assert "Finished 120 steps" in cli("resume", run, "--steps", 120)[1]

    result = json.loads(cli("eval", run, "--episodes", 2, "--json")[1])
    assert result["episodes"] == 2 and result["mean_return"] < 0 and result["score"] is not None
    assert (
        json.loads(cli("eval", run, "--episodes", 1, "--env-kwargs", '{"g": 3}', "--json")[1])["score"]
        is None
    )
    recovered = json.loads(cli("recovery", run, "--json")[1])
    assert -1 <= recovered["pearson"] <= 1
    assert set(recovered["sources"]) == {"expert", "learner", "noisy", "random"}
    assert 0 < recovered["epic"] < 1
    assert [recovered[key] for key in ("starc", "retrain_score", "transfer_score")] == [None] * 3
    assert "30 steps in Pendulum-v1" in cli("recovery", run, "--retrain-steps", 30, "--no-controls")[1]


def test_flags_files_and_python_resolve_to_one_configuration(cli, pendulum_file, tmp_path):
    settings = tiny(method="w1", steps=30, seed=3, discriminator={"absorbing": False, "hidden": [4, 4]})
    python = irl.train(pendulum_file, out=tmp_path / "python", **settings)
    cli("train", "--demos", pendulum_file, "--out", tmp_path / "flags", *flags(settings))
    cli("train", "--config", python.path / "config.json", "--out", tmp_path / "file")
    for run in (irl.Run(tmp_path / "flags"), irl.Run(tmp_path / "file")):
        assert run.config == python.config and learned_arrays(run) == learned_arrays(python)


def test_json_is_alone_on_standard_output_with_a_scripted_policy(cli):
    env = ["--env", "tests.support.envs:Faulty-v0", "--env-kwargs", '{"fault": "chatter"}']
    code, output, errors = cli("eval", "tests.support.envs:balance", *env, "--json")
    assert code == 0 and json.loads(output)["mean_return"] == 40 and "chatter" in errors


@pytest.fixture
def bad_files(tmp_path, pendulum_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(pendulum_file, "good.h5")
    (tmp_path / "cut.h5").write_bytes(pendulum_file.read_bytes()[:5000])
    (tmp_path / "typo.toml").write_text("[sac]\nbatchsize = 3")
    (tmp_path / "broken.toml").write_text("[sac")
    demos = irl.load_demos(pendulum_file)
    save_demos(replace(demos, env_id="this:Env-v0"), tmp_path / "importing.h5")
    save_demos(replace(demos, actions=np.tile(demos.actions, 2)), tmp_path / "wide.h5")
    demos.observations[203, 2] = np.nan
    save_demos(demos, tmp_path / "nan.h5")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --env Pendulumm-v1", "Pendulumm"),
        ("train --env MountainCar-v0", "no expert is bundled"),
        ("train", "Pass --env"),
        ("train --demos good.h5 --method gial", "Unknown method 'gial'"),
        ("train --demos good.h5 --config typo.toml", "sac.batchsize"),
        ("train --demos good.h5 --config broken.toml", "broken.toml"),
        ("train --demos good.h5 --config absent.toml", "No config file"),
        ("train --demos good.h5 --sac.batchsize 3", "Did you mean '--sac.batch-size'"),
        ("train --demos good.h5 --steps -1", "steps"),
        ("train --demos good.h5 --episodes 13", "hold 12"),
        ("train --demos good.h5 --device gpu", "Unknown device"),
        ("train --demos good.h5 --device cuda:99", "no device cuda:99"),
        ("train --demos good.h5 --discriminator.columns 3", "columns are 0 to 2"),
        ("train --demos absent.h5", "No demo file at absent.h5"),
        ("train --demos cut.h5", "cut off"),
        ("train --demos good.h5 --env Hopper-v5", "shape (3,), where the env has (11,)"),
        ("train --demos wide.h5", "shape (2,), where the env has (1,)"),
        ("train --demos nan.h5", "episode 1, step 3, column 2"),
        ("train --demos importing.h5", "name it yourself"),
        ("expert --env CartPole-v1 --agent td3", "--agent sac, ppo or dqn"),
        ("expert --env Pendulum-v1 --env-kwargs {g}", "JSON object"),
        ("record Hoper-v5 --episodes 1", "bundled expert: "),
        ("record Pendulum-v1 --episodes 0", "1 or more"),
        ("record Pendulum-v1 --env CartPole-v1 --episodes 1", "observation space"),
        ("record numpy:zeros_like --env Pendulum-v1 --episodes 1", "shape (3,)"),
        ("export good.h5", "not an irl-policy file"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_writes_nothing(command, cause, cli, bad_files, tmp_path):
    code, output, errors = cli(*command.split(), "--out", "out")
    assert (code, output) == (2, "") and cause in errors and not (tmp_path / "out").exists()


def test_outputs_are_replaced_only_with_force_and_other_files_stay(cli, pendulum_file, tmp_path):
    train = ["train", "--demos", pendulum_file, "--out", tmp_path, *flags(tiny(steps=30))]
    assert cli(*train)[0] == 0
    (tmp_path / "notes.txt").write_text("mine")
    before = learned_arrays(tmp_path)
    assert cli(*train, "--seed", 1)[0] == cli(*train, "--force", "--episodes", 99)[0] == 2
    assert cli("record", "Pendulum-v1", "--episodes", 1, "--out", tmp_path / "notes.txt")[0] == 2
    assert learned_arrays(tmp_path) == before

    assert cli(*train, "--force", "--method", "bc")[0] == 0
    assert (tmp_path / "notes.txt").read_text() == "mine" and len(irl.Run(tmp_path).metrics) == 1
    assert "learn no reward" in cli("recovery", tmp_path)[2]


def test_force_spares_a_folder_that_is_not_a_run(cli, pendulum_file, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    code, _, errors = cli("train", "--demos", pendulum_file, "--out", tmp_path, "--force")
    assert code == 2 and "would be lost" in errors and (tmp_path / "config.json").read_text() == "{}"


def test_a_runs_config_cannot_pass_one_method_off_as_another(cli, airl_run, tmp_path):
    code, _, errors = cli(
        "train", "--config", airl_run.path / "config.json", "--method", "gail", "--out", tmp_path
    )
    assert code == 2 and "cannot be combined with --method gail" in errors


@pytest.mark.parametrize(
    ("word", "hint"),
    [("--sed=1", "'--seed'"), ("--lr", "'--sac.lr'"), ("--zzzz", None), ("stray", None)],
)
def test_an_unknown_argument_gets_one_short_line(word, hint, cli):
    code, _, errors = cli("train", "--out", "run", word)
    assert code == 2 and errors.count("\n") == 1 and len(errors) < 120
    assert f"Did you mean {hint}? See" in errors if hint else "Did you mean" not in errors
