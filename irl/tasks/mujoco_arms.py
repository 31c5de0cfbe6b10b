"""Arms that differ in their joints and links, behind one pair of spaces."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

from irl.tasks.base import Step, Task

MOST_JOINTS = 6
LIMIT, SPEED = 1.2, 3.0  # of each joint, in radians and radians a second
TIMESTEP, SUBSTEPS = 0.01, 5

# The lengths of each arm's links in metres, from its base to its tip.
ARMS = (
    (0.15, 0.15, 0.15, 0.15),
    (0.10, 0.20, 0.12, 0.10),
    (0.12, 0.12, 0.12, 0.12, 0.12),
    (0.08, 0.18, 0.16, 0.14, 0.10),
    (0.10, 0.10, 0.10, 0.10, 0.10, 0.10),
    (0.14, 0.14, 0.12, 0.10, 0.08, 0.08),
)


class Arms(Task):
    """Each episode draws an arm, its pose, and a goal that its tip can reach. A step away from it loses 1.

    The action sets the joints' speeds. A joint that an arm lacks reads as zero, and its action is ignored.
    Nothing numbers the arms: a policy tells them apart by their `body`, and so can drive a new one.
    """

    def __init__(self, arms: Sequence[Sequence[float]] = ARMS, radius: float = 0.05) -> None:
        if not (isinstance(arms, Sequence) and arms and all(map(_is_arm, arms))):
            raise ValueError(f"arms must list, for each arm, the lengths of its 1 to {MOST_JOINTS} links")
        self.arms, self.radius = arms, radius
        self._models = [mujoco.MjModel.from_xml_string(_mjcf(lengths)) for lengths in arms]
        self._states = [mujoco.MjData(model) for model in self._models]
        joints = {"body": (MOST_JOINTS, 2), "observation": (MOST_JOINTS, 5)}
        shapes = joints | {"achieved_goal": (3,), "desired_goal": (3,)}
        self.observation_space = Dict({key: Box(-np.inf, np.inf, shape) for key, shape in shapes.items()})
        self.action_space = Box(-1, 1, (MOST_JOINTS,))

    def _begin(self) -> None:
        arm = int(self.np_random.integers(len(self.arms)))
        self.model, self.data = self._models[arm], self._states[arm]
        self._body = _padded([(1, length) for length in self.arms[arm]])
        self.goal = self._random_pose()
        self._random_pose()

    def step(self, action: np.ndarray) -> Step:
        self.data.ctrl = SPEED * np.asarray(action)[: self.model.nu]
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        obs = self._observe()
        reward = float(self.compute_reward(obs["achieved_goal"], self.goal, {}))
        return obs, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.radius) - np.float32(1)

    def _random_pose(self) -> np.ndarray:
        """Put the arm at rest in one, and return where its tip is."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self.np_random.uniform(-LIMIT, LIMIT, self.model.nq)
        return self._tip()

    def _tip(self) -> np.ndarray:
        mujoco.mj_kinematics(self.model, self.data)  # a step leaves the positions of before its last substep
        return self.data.site_xpos[0].astype(np.float32)

    def _observe(self) -> dict[str, np.ndarray]:
        """For each joint: its angle, its speed, and its column of the tip's Jacobian."""
        tip, jacobian = self._tip(), np.zeros((3, self.model.nv))
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_jacSite(self.model, self.data, jacobian, None, 0)
        joints = _padded(np.column_stack([self.data.qpos, self.data.qvel, jacobian.T]))
        goals = {"achieved_goal": tip, "desired_goal": self.goal.copy()}
        return {"body": self._body.copy(), "observation": joints, **goals}


def _is_arm(lengths: Any) -> bool:
    is_list = np.ndim(lengths) == 1 and 0 < len(lengths) <= MOST_JOINTS
    return is_list and all(isinstance(length, int | float) and 0 < length < np.inf for length in lengths)


def _padded(rows: Any) -> np.ndarray:
    padded = np.zeros((MOST_JOINTS, len(rows[0])), np.float32)
    padded[: len(rows)] = rows
    return padded


def _mjcf(lengths: Sequence[float]) -> str:
    """The hinges yaw and pitch in turn. Each has a velocity servo, and the links' weight is compensated."""
    links = "".join(
        f'<body pos="{start} 0 0" gravcomp="1"><joint name="{joint}" axis="0 {joint % 2} {1 - joint % 2}"/>'
        f'<geom fromto="0 0 0 {length} 0 0"/>'
        for joint, (start, length) in enumerate(zip([0, *lengths], lengths, strict=False))
    )
    servos = "".join(f'<velocity joint="{joint}"/>' for joint in range(len(lengths)))
    return f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="{TIMESTEP}" integrator="implicitfast"><flag contact="disable"/></option>
      <default>
        <joint range="{-LIMIT} {LIMIT}" armature="0.05"/>
        <geom type="capsule" size="0.02"/>
        <velocity kv="5" ctrlrange="{-SPEED} {SPEED}"/>
      </default>
      <worldbody>{links}<site pos="{lengths[-1]} 0 0"/>{"</body>" * len(lengths)}</worldbody>
      <actuator>{servos}</actuator>
    </mujoco>"""
