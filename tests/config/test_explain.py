"""What a run shows and stores of its settings."""

import json
import re

import gymnasium as gym
import pytest

import irl
from irl.cli.main import main
from irl.config.layers import dotted
from irl.config.registry import AGENTS, METHODS
from irl.config.resolve import resolve_imitation
from irl.config.schema import ImitationConfig
from irl.config.traits import Traits
from irl.config.usage import settings_in_use, stored_settings
from irl.config.validation import validate
from tests.support.runs import tiny


def test_each_setting_in_use_is_shown_with_its_source(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text("seed = 3\nppo.lr = 0.1")
    command = "train", "--env", "CartPole-v1", "--method", "gail", "--config", "mine.toml", "--ppo.lr", 0.2
    shown = json.loads(cli(*command, "--explain", "--json")[1])
    expected = {
        "gamma": (0.98, "default"),
        "steps": (300_000, "agent ppo"),
        "discriminator.reward": ("softplus", "method gail"),
        "seed": (3, "config mine.toml"),
        "ppo.lr": (0.2, "argument"),
        "env": ("CartPole-v1", "argument"),
        "episodes": (10, "no demos given"),
    }
    assert {name: (shown[name]["value"], shown[name]["source"]) for name in expected} == expected
    assert not {"sac.lr", "policy.initial_std"} & shown.keys()
    assert re.search(r"^steps +300000 +agent ppo$", cli(*command, "--explain")[1], re.MULTILINE)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.toml"]
    assert cli(*command)[0] == 2


def test_an_expert_is_explained_without_its_secrets():
    workers = {"scheduler": "tcp://me:hunter2222@cluster:8786"}
    shown = irl.train_expert("Pendulum-v1", workers=workers, explain=True)
    assert shown["gamma"] == {"value": 0.99, "source": "irl expert"}
    assert "@cluster" in shown["workers.scheduler"]["value"] and "hunter" not in str(shown)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_explaining_sends_nothing_to_a_device(env_id):
    class Untouched(gym.Wrapper):
        def reset(self, **options):
            pytest.fail("The env was reset.")

    demos, device = irl.record(env_id, episodes=1), Untouched(gym.make(env_id))
    assert irl.train(demos, device, single_env=True, explain=True)["gate.noise"]["value"] == 0.1


def test_a_run_stores_what_was_explained(pendulum_file, tmp_path):
    settings = tiny(steps=24, episodes=1)
    shown = irl.train(pendulum_file, explain=True, **settings)
    run = irl.train(pendulum_file, out=tmp_path, **settings)
    stored = json.loads((tmp_path / "config.json").read_text())
    stored = dotted({key: value for key, value in stored.items() if hasattr(run.config, key)})
    assert stored == json.loads(json.dumps({name: own["value"] for name, own in shown.items()}))
    assert run.config.ppo == ImitationConfig().ppo


@pytest.mark.parametrize(
    "task", [Traits(tasks=2, goals=True), Traits(images=True), Traits(discrete=True, finite=True)]
)
def test_what_is_stored_reads_back_as_the_same_run(task):
    checked = 0
    for choice in [*({"method": name} for name in METHODS), *({"agent": name} for name in AGENTS)]:
        try:
            config = resolve_imitation(choice, task)
        except irl.InputError:
            continue
        again = validate(stored_settings(config, task), ImitationConfig)
        assert settings_in_use(again, task) == settings_in_use(config, task)
        assert (again.agent, again.budget, again.has_start) == (config.agent, config.budget, config.has_start)
        checked += 1
    assert checked > 15


@pytest.mark.parametrize("command", ["train", "expert"])
def test_help_fits_on_a_page_and_shows_a_section_when_asked(command, capsys, monkeypatch):
    def shown(*section):
        with pytest.raises(SystemExit):
            main([command, "--help", *section])
        return capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "80")
    assert len(shown().splitlines()) <= 80 and "--seed" in shown() and "exploration" in shown()
    assert "--sac.tau" not in shown() and "--ppo" not in shown("sac")
    assert {"train": "[0.01]", "expert": "[0.02]"}[command] in shown("sac")
