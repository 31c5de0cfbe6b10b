"""Settings of runs that earlier releases wrote."""

from irl.config.presets import Settings

RUN_FORMAT, RUN_VERSION = "irl-run", 8

# By the version that added them: the values under which a run behaves as it did without them.
ADDED: dict[int, Settings] = {
    2: {
        "averaging": 0,
        "sac": {"actor_period": 1, "n_steps": 1, "recency": 1, "calm_share": 0, "burst_steps": 1},
    },
}
ADDED_TO_IMITATION: dict[int, Settings] = {
    2: {"cloning": {"anchor_weight": 0}},
    3: {"discriminator": {"log_prob_clamp": 1e30}},
    6: {
        "discriminator": {"endings": False},
        "cloning": {"lr_schedule": "constant"},
        "sac": {"centering": False, "critic_scale": 1.0, "backup_entropy": True},
    },
    7: {"cloning": {"restarts": 0}},
    8: {
        "keep_pauses": True,
        "keep_noise": True,
        "read": {"without": ["*"], "pool_anyway": True, "incomplete": True, "subset": "all"},
    },
}


def missing_settings(record: Settings) -> list[Settings]:
    """Layers to put under a run's config.json, for the settings that its release did not have."""
    version = record.get("format_version")
    tables = (ADDED, ADDED_TO_IMITATION) if "method" in record else (ADDED,)
    if not isinstance(version, int):
        return []
    return [settings for table in tables for since, settings in table.items() if version < since]
