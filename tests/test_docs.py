"""Runs the manual's code, page by page in an empty folder, and follows its links.

A block's language says what becomes of it:

    sh        Each line is run. It begins with `irl` or `python`.
    python    It is run, and sees the names that the page's earlier blocks made.
    console   It is not run, since it installs, takes long or needs the reader's own files. Its `irl`
              commands are parsed.
    text      It is only shown. Straight after a `sh` block, it is what that block prints.
    toml, math and mermaid are only shown too.

A block whose first line is a comment such as `# tank.py` is saved as that file, for later blocks to use.
"""

import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from msgspec.structs import replace

import irl
from irl.cli.parser import build_parser
from irl.config.layers import merge
from irl.more.pretraining.command import Fitting
from irl.runs import settling, setup
from irl.sweeps import runner
from tests.support.runs import ROOT, tiny

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/your-task.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

STEPS = 48
OFF_POLICY = {"warmup_steps": 40, "batch_size": 16, "replay_size": 1000}
MOST_IN_A_RUN = {
    "steps": STEPS,
    "episodes": 2,
    "eval": {"episodes": 1, "random_episodes": 1},
    "cloning": {"steps": 5},
    **dict.fromkeys(("sac", "td3", "ddpg", "dqn", "hybrid"), OFF_POLICY),
    "ppo": {"n_envs": 2, "rollout_steps": 12, "batch_size": 12, "epochs": 1},
    "ars": {"directions": 1, "n_envs": 1},
    "mpc": {"horizon": 2, "candidates": 4, "elites": 2, "iterations": 1, "warmup_steps": 40},
    "model": {"updates": 2},
    "dagger": {"round_steps": 24, "updates_per_step": 0.25},
}
MOST_IN_A_CALL = {
    "resume": {"steps": 2 * STEPS},
    "measure_recovery": {"retrain_steps": STEPS, "transfer_steps": STEPS},
}


def name(page):
    return page.relative_to(ROOT).as_posix()


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_page(page, cli):
    """Returns the variables of its Python code."""
    text, variables = page.read_text(), {"__name__": "__main__"}
    printed, printed_at = "", 0
    for match in BLOCK.finditer(text):
        language, block = match.groups()
        if file := re.match(r"# ([\w-]+\.(?:py|toml))\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(compile(block, name(page), "exec"), variables)
        elif language == "sh":
            for program, *arguments in commands(block):
                assert program in ("irl", "python"), f"{program} belongs in a console block"
                if program == "python":
                    variables |= runpy.run_path(*arguments, run_name="__main__")
                else:
                    code, printed, errors = cli(*arguments)
                    assert code == 0, f"irl {shlex.join(arguments)}\n{errors}"
            printed_at = match.end()
        elif language == "text" and not text[printed_at : match.start()].strip():
            assert printed == block
    return variables


def lowered(config, most):
    """The settings that bring the config within the limits in `most`."""
    return {
        key: lowered(value, limit) if isinstance(limit, dict) else min(value, limit)
        for key, limit in most.items()
        if (value := getattr(config, key, None))
    }


def limited(function, most):
    def call(*arguments, **given):
        return function(
            *arguments, **given | {key: min(given[key], most[key]) for key in most.keys() & given}
        )

    return call


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def tiny_budgets(monkeypatch):
    """Settings are lowered after they are resolved, so that a page's own are checked as they stand."""

    def resolve_tiny(*given, resolve=settling.resolve):
        run = resolve(*given)
        return run.over("test", lowered(run.config, MOST_IN_A_RUN))

    monkeypatch.setattr(settling, "resolve", resolve_tiny)
    for function, most in MOST_IN_A_CALL.items():
        monkeypatch.setattr(irl, function, limited(getattr(irl, function), most))
    monkeypatch.setattr(gym.spec("Pendulum-v1"), "max_episode_steps", 20)
    monkeypatch.setattr(irl, "fit_discriminator", partial(irl.fit_discriminator, steps=5))
    monkeypatch.setattr(Fitting, "run", Fitting.save)
    monkeypatch.setitem(gym.spec("irl/PointGoals-v0").kwargs, "tasks", 2)
    monkeypatch.setattr(settling, "BUNDLED_EPISODES", 1)
    monkeypatch.setattr(setup, "HELD_OUT_EPISODES", 1)
    monkeypatch.setattr("irl.recovery.study.EPIC_TRANSITIONS", 64)
    monkeypatch.setattr("irl.distill.ranking.STEPS", 60)

    # A sweep's runs have processes of their own, so only its first is trained, on tiny settings.
    def first_point(points, named, check=runner.check_points):
        check(points, named)
        return check([replace(points[0], settings=merge(points[0].settings, tiny()))], named)

    monkeypatch.setattr(runner, "check_points", first_point)


def shorten_stable_baselines(monkeypatch):
    from stable_baselines3 import PPO, SAC

    for agent in (PPO, SAC):

        def learn(self, total_timesteps, *arguments, learn=agent.learn, **options):
            return learn(self, min(total_timesteps, STEPS), *arguments, **options)

        monkeypatch.setattr(agent, "learn", learn)


@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL], ids=name)
def test_a_page_runs(page, cli, empty_folder, tiny_budgets, monkeypatch):
    if "from stable_baselines3" in page.read_text():
        shorten_stable_baselines(monkeypatch)
    run_page(page, cli)


@pytest.mark.learning
def test_the_tutorial_leads_from_a_log_to_an_exported_policy(seed, cli, empty_folder):
    def seeded(command, *arguments):
        return cli(command, *arguments, *(["--seed", seed] if command == "train" else []))

    valve = run_page(TUTORIAL, seeded)["valve"]
    expected, _ = irl.load_policy("runs/tank").predict([[0.8, 1.2]], deterministic=True)
    np.testing.assert_allclose(valve, expected, atol=1e-5)
    assert expected > 0.6  # more than holds the wanted level, since the tank is below it


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_blocks_that_are_not_run_are_marked_and_their_commands_parse(page):
    for language, block in BLOCK.findall(page.read_text()):
        assert language in ("sh", "python", "console", "text", "toml", "math", "mermaid")
        for program, *arguments in commands(block) if language == "console" else ():
            if program == "irl":
                build_parser().parse_args(arguments)


def test_every_setting_that_the_manual_names_exists():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for command in commands for flag in command._option_string_actions}
    flags |= {f"{flag.partition('.')[0]}.*" for flag in flags}
    settings = re.compile(r"--[a-z0-9]+\.(?:\*|[a-z-]+)")
    assert {flag for page in PAGES for flag in settings.findall(page.read_text())} <= flags


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text()))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    broken = [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
