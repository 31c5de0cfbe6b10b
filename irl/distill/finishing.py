"""A run ends by distilling its reward, since a discriminator goes flat once its policy imitates well."""

import logging

from irl.core.signals import immediate_signals
from irl.distill.columns import Choice
from irl.distill.fitting import fit
from irl.distill.material import Trained, column_names, gather
from irl.distill.preferences import NO_PREFERENCES
from irl.distill.ranking import past
from irl.distill.stages import fit_stages
from irl.errors import EnvError, InputError
from irl.policies.kinds import load_trained
from irl.replay.buffer import Replay
from irl.rewards.saved import REWARD_FILE, save_reward
from irl.runs.advice import can_distill
from irl.runs.folder import DISCRIMINATOR_FILE, POLICY_FILE, Run
from irl.runs.revisiting import Revisited
from irl.runs.setup import Setup

log = logging.getLogger(__name__)

PLAYED_SHARE = 0.1  # of the run's env steps


def distill_own_reward(run: Run, setup: Setup, replay: Replay) -> None:
    """The training is done, and must not depend on this. If it fails, the reward stays the discriminator."""
    config, file, discriminator = setup.config, run.path / REWARD_FILE, run.path / DISCRIMINATOR_FILE
    # Until it is distilled, the reward of a run that keeps its discriminator apart is a copy of that.
    is_due = file.exists() and discriminator.read_bytes() == file.read_bytes()
    if not (is_due and setup.target and can_distill(run)):
        return
    source = Revisited(
        run, config, setup.env, load_trained(run.path / POLICY_FILE, setup.encoder, setup.base)
    )
    try:
        with immediate_signals():
            trained = Trained(setup.target, past(replay, setup.env.spaces, "past"))
            columns, budget = Choice(column_names(source)), PLAYED_SHARE * config.steps
            material = gather(source, config.seed, columns, trained, budget)
            reward = fit_stages(material) or fit(material, "state", NO_PREFERENCES, config.seed)
    except (EnvError, InputError) as error:
        log.warning("The reward could not be distilled, so %s is the discriminator. %s", REWARD_FILE, error)
        return
    save_reward(reward, setup.env.id, file)
    log.info("Distilled the reward for reuse. It reads %s.", "; ".join(term.name for term in reward.terms))
