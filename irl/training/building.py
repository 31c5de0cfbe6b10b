"""Which loop a run gets."""

from irl.config.schema import Config
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import Controller
from irl.demos.expert import ExpertData
from irl.envs.factory import EnvFactory
from irl.interfaces import Method
from irl.nets.encoders import OwnEncoder
from irl.training import checks
from irl.training.assembly import plain_trainer
from irl.training.distributed import DistributedTrainer
from irl.training.job import Job
from irl.training.offline import OfflineTrainer
from irl.training.overlap import OverlappingTrainer, SecondCoreTrainer
from irl.training.parts import agent_of
from irl.training.team import Team
from irl.training.trainer import Trainer


def build_trainer(
    config: Config,
    env: EnvFactory,
    method: Method,
    demos: ExpertData | None = None,
    encoder: OwnEncoder | None = None,
    expert: Controller | None = None,
    plugins: Plugins = NO_PLUGINS,
    team: Team | None = None,
    base: Controller | None = None,
) -> Trainer:
    agent = agent_of(config, plugins, method)
    collection = agent.collection(config)
    job = Job(
        config,
        env,
        method,
        agent,
        collection,
        config.seed,
        config.device,
        demos,
        encoder,
        expert,
        plugins,
        base,
    )

    trainer: Trainer
    if team:
        trainer = DistributedTrainer(job, team)
    elif config.overlap:
        trainer = OverlappingTrainer(job)
    elif SecondCoreTrainer.suits(job):
        trainer = SecondCoreTrainer(job)
    elif config.counts_updates:
        trainer = OfflineTrainer(job)
    else:
        trainer = plain_trainer(job)

    if plugins:
        lasting = [each for each in trainer.learners if each is not trainer.context.cloning]
        checks.require_saved(lasting, trainer.modules)
    if "method" in plugins and trainer.signal.reward:
        checks.require_one_reward_each(trainer.signal.reward, trainer.context)
    return trainer
