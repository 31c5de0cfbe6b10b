"""What of an env and its demos decides which settings can work."""

from typing import NamedTuple


class Traits(NamedTuple):
    discrete: bool = False  # the actions
    obs_size: int = 0  # in numbers, once encoded
    action_size: int = 0
    images: bool = False
    backbone: bool = False  # which has turned the images into features
    goals: bool = False
    tasks: int = 1
    finite: bool = False  # an MDP that publishes its table
    terminates: bool = False  # known only of a finite MDP
    has_actions: bool = True  # the demos
    bundled_demos: bool = False  # recorded from the env's bundled expert, and not read
    factored: bool = False  # actions with several choices, or with choices beside numbers
    has_env: bool = True  # otherwise all of these come from the demos
    agents: bool = False  # several, of a PettingZoo env
    vector: bool = False  # a VectorEnv
    n_envs: int | None = None  # that a vector env or a single instance has, whatever the agent asks for
    device: str | None = None  # of a vector env's tensors
    fps: float = 0.0  # steps in a second of its own time, where the env says
    least_eval_period: int = 1  # an evaluation cuts a shared env's episodes, which need time to end
