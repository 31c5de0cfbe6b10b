"""Gymnasium's v5 robots with changed dynamics, and a reward that is a function of what they observe."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.utils import EzPickle


class ChangedRobot(MujocoEnv):
    """Gymnasium rewards the change in a position that it hides. This rewards the mean observed speed."""

    height_position = 1  # in qpos
    _forward_reward_weight: float
    _ctrl_cost_weight: float

    def __init__(
        self, mass: float = 1.0, friction: float = 1.0, disabled: Sequence[str] = (), **kwargs: Any
    ) -> None:
        """`mass` and `friction` are factors, and the motors of the `disabled` joints give no force."""
        super().__init__(**kwargs)
        EzPickle.__init__(self, mass, friction, disabled, **kwargs)  # type: ignore[arg-type]
        model = self.model
        motors = [model.joint(joint).name for joint in model.actuator_trnid[:, 0]]
        if not (mass > 0 and friction >= 0 and set(disabled) <= set(motors)):
            raise ValueError(f"mass must be above 0, friction at least 0, and disabled a list from {motors}")
        model.body_mass *= mass
        model.body_inertia *= mass
        model.geom_friction *= friction
        model.actuator_gear[np.isin(motors, disabled)] = 0
        mujoco.mj_setConst(model, self.data)
        self._hidden = self.observation_structure["skipped_qpos"]  # type: ignore[attr-defined]

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        before = self._get_obs()  # type: ignore[attr-defined]
        obs, _, terminated, truncated, info = super().step(action)
        kept = {key: value for key, value in info.items() if not key.startswith("reward_")}
        return obs, float(self.true_reward(before, np.asarray(action), obs)), terminated, truncated, kept

    def true_reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        speed = (obs + next_obs)[..., self.model.nq - self._hidden] / 2
        effort = np.square(action).sum(-1)
        # From the height on, wherever the observation starts.
        pose = next_obs[..., self.height_position - self._hidden :]
        return self._forward_reward_weight * speed - self._ctrl_cost_weight * effort + self._wage(pose)

    def _wage(self, pose: np.ndarray) -> np.ndarray | float:
        return 0.0


class HalfCheetah(ChangedRobot, HalfCheetahEnv):
    pass


class Hopper(ChangedRobot, HopperEnv):
    def _wage(self, pose: np.ndarray) -> np.ndarray:
        is_high = _inside(pose[..., 0], self._healthy_z_range)
        is_upright = _inside(pose[..., 1], self._healthy_angle_range)
        return self._healthy_reward * (is_high & is_upright)


class Ant(ChangedRobot, AntEnv):
    """It has no contact cost, since the forces need not be observed."""

    height_position = 2

    def _wage(self, pose: np.ndarray) -> np.ndarray:
        return self._healthy_reward * _inside(pose[..., 0], self._healthy_z_range)


def _inside(values: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
