import numpy as np
import pytest
from msgspec.structs import replace

from irl import InputError
from irl.config.resolve import resolve_imitation
from irl.config.schema import ImitationConfig
from irl.config.sources import read_settings
from irl.config.traits import Traits


def resolve(discrete=False, has_actions=True, **settings):
    return resolve_imitation(settings, Traits(discrete=discrete, has_actions=has_actions))


def test_the_default_agent_follows_the_action_space():
    assert (resolve().agent, resolve(discrete=True).agent) == ("sac", "ppo")


@pytest.mark.parametrize(
    ("body", "width", "calm_share"),
    [
        ({"obs_size": 64, "action_size": 4}, 64, 0),
        ({"obs_size": 65, "action_size": 5}, 128, 0.5),
        ({"obs_size": 768, "action_size": 6, "images": True, "discrete": True}, 64, 0),
    ],
)
def test_a_large_body_gets_wider_networks_and_deterministic_episodes(body, width, calm_share):
    config = resolve_imitation({"agent": "sac"}, Traits(**body))
    assert config.policy.hidden == config.sac.critic_hidden == (width, width)
    assert (config.sac.calm_share, config.sac.centering) == (calm_share, width > 64)
    assert config.cloning.cut_episodes == (width > 64)


def test_a_users_setting_wins_over_the_preset_and_leaves_the_rest_of_it():
    config = resolve(method="w1", seed=np.int64(3), discriminator={"penalty_weight": 2})
    assert (config.discriminator.loss, config.discriminator.penalty_weight, config.seed) == (
        "wasserstein",
        2,
        3,
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sac": {"batchsize": 1}}, "Did you mean 'sac.batch_size'"),
        ({"method": "gial"}, "Unknown method 'gial'. Choose from: .*gail"),
        ({"gamma": 1}, "< 1.0 - at `gamma`"),
        ({"sac": {"lr": float("nan")}}, "sac.lr"),
        ({"sac": 3}, "Expected `object`"),
        ({"agent": "td3", "discrete": True}, "Use --agent sac, ppo or dqn"),
        ({"method": "airl", "has_actions": False}, "no actions, which AIRL"),
        ({"method": "bc", "has_actions": False}, "cloning"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        resolve(**settings)


@pytest.mark.parametrize(
    "content",
    [
        b"[sac]\nbatch_size = 7\n",
        b"sac.batch_size = 0.7e1",
        b"\xef\xbb\xbf[sac]\r\nbatch-size = 7\r\n",
        b'\xef\xbb\xbf\n{"sac": {"batch_size": 7}}',
    ],
)
def test_files_read_as_people_save_them(tmp_path, content):
    (tmp_path / "settings").write_bytes(content)
    assert resolve(**read_settings(tmp_path / "settings")).sac.batch_size == 7


def test_an_empty_file_is_not_taken_for_the_defaults(tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(InputError, match="holds no settings"):
        read_settings(tmp_path / "empty.toml")


@pytest.mark.parametrize("change", [{"shaped": True}, {"loss": "wasserstein"}])
def test_another_loss_or_structure_changes_no_other_setting(change):
    default = resolve()
    assert resolve(discriminator=change) == replace(
        default, discriminator=replace(default.discriminator, **change)
    )


def test_the_schema_holds_the_default():
    config, schema = resolve(), ImitationConfig()
    assert replace(config, agent=None, eval=schema.eval) == schema
