import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import irl
from irl.io.saving import StateFormat, load_weights, weights_of

LOAD_WITHOUT_PICKLE = """
import json, sys, numpy as np, irl
irl.load_policy, irl.load_reward
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
demos, run = irl.load_demos(sys.argv[1]), sys.argv[2]
actions = irl.load_policy(run).predict(demos.observations, deterministic=True)[0]
rewards = irl.load_reward(run)(demos.observations, actions, demos.observations)
print(json.dumps([actions.tolist(), rewards.tolist()]))
"""


def test_artefacts_load_in_a_new_process_without_pickle_and_agree(airl_run, pendulum_file):
    command = [sys.executable, "-c", LOAD_WITHOUT_PICKLE, pendulum_file, airl_run]
    actions, rewards = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    obs = irl.load_demos(pendulum_file).observations
    ours = irl.load_policy(airl_run).predict(obs, deterministic=True)[0]
    assert ours.tolist() == actions
    assert irl.load_reward(airl_run)(obs, ours, obs).tolist() == rewards


def test_a_tree_comes_back_whole(tmp_path):
    state = {
        "a": {"b": np.arange(6.0).reshape(2, 3).T, "n": 2**100},
        "list": [np.array(3), np.empty(0), None],
    }
    StateFormat("irl-test", 1).write(tmp_path / "file", state)
    with StateFormat("irl-test", 2).read(tmp_path / "file") as loaded:
        np.testing.assert_equal(loaded, state | {"format": "irl-test", "format_version": 1})


def test_a_shared_tensor_loads_once_whichever_part_named_it():
    def sharing(*names):
        return nn.ModuleDict(dict.fromkeys(names, nn.Linear(2, 1)))

    saved, module = weights_of(sharing("a", "b")), sharing("b", "a")
    load_weights(module, saved)
    np.testing.assert_array_equal(module["b"].weight.detach(), saved["a.weight"])
    twice = {"a.weight": saved["a.weight"], "b.weight": saved["a.weight"]}
    for unfit in (twice, twice | saved, {"a.bias": saved["a.bias"]}, saved | {"a.bias": np.zeros(2)}):
        with pytest.raises(ValueError, match="not those of the network"):
            load_weights(module, unfit)


def test_other_kinds_and_later_versions_are_named(airl_run, tmp_path):
    with pytest.raises(irl.InputError, match="it is irl-reward"):
        irl.load_policy(airl_run.path / "reward.safetensors")
    StateFormat("irl-policy", 99).write(tmp_path / "future", {})
    with pytest.raises(irl.InputError, match=r"version 99.*Upgrade"):
        irl.load_policy(tmp_path / "future")


@given(st.floats(0, 0.999))
def test_a_policy_cut_off_anywhere_is_a_clean_error(airl_run, tmp_path_factory, share):
    whole, path = (airl_run.path / "policy.safetensors").read_bytes(), tmp_path_factory.mktemp("cut") / "p"
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(irl.InputError, match=r"cut off|is empty"):
        irl.load_policy(path)
