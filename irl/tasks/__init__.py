"""Small envs for studying rewards and agents, and robots whose dynamics can be changed."""

import gymnasium as gym

# Each id names a robot and its change. The kwargs can be given to any of them, and combine.
CHANGED_ROBOTS: dict[str, tuple[str, dict[str, object]]] = {
    "HeavyHopper": ("Hopper", {"mass": 1.5}),
    "SlipperyHopper": ("Hopper", {"friction": 0.5}),
    "HeavyHalfCheetah": ("HalfCheetah", {"mass": 1.5}),
    "SlipperyHalfCheetah": ("HalfCheetah", {"friction": 0.5}),
    "DisabledHalfCheetah": ("HalfCheetah", {"disabled": ["fthigh", "fshin", "ffoot"]}),
    "HeavyAnt": ("Ant", {"mass": 1.5}),
    "SlipperyAnt": ("Ant", {"friction": 0.5}),
    "DisabledAnt": ("Ant", {"disabled": ["hip_1", "ankle_1", "hip_2", "ankle_2"]}),
}


def register() -> None:
    """By entry point, so that no simulator is imported until its env is made."""

    def add(name: str, entry_point: str, time_limit: int, **kwargs: object) -> None:
        if (env_id := f"irl/{name}-v0") not in gym.registry:
            gym.register(env_id, f"irl.tasks.{entry_point}", max_episode_steps=time_limit, kwargs=kwargs)

    add("Gridworld", "gridworld:Gridworld", 15)
    add("PointMass", "point:Point", 100)
    add("PointMaze", "point:Point", 100, wall=[-1.0, 0.3])
    add("MirroredPointMaze", "point:Point", 100, wall=[-0.3, 1.0])
    add("SparseMaze", "maze:SparseMaze", 100)
    add("GoalReach", "reach:GoalReach", 50)
    add("Arms", "mujoco_arms:Arms", 50)
    add("PixelReach", "reach:PixelReach", 25)
    add("Tank", "plants:Tank", 50)
    add("Dock", "plants:Dock", 60)
    add("Detour", "detour:Detour", 60)
    add("Drift", "drift:Drift", 30)
    add("Homing", "homing:Homing", 25)
    add("Recall", "recall:Recall", 1000)
    add("LinearBandit", "bandit:LinearBandit", 1)
    add("PointTasks", "point_tasks:point_tasks", 30)
    add("PointGoals", "point_goals:point_goals", 20)
    add("HiddenGoal", "point_goals:HiddenGoal", 20)
    add("MetaWorld", "meta_world:one_task", 100)
    add("MT10", "meta_world:mt10", 500)
    for name, (robot, change) in CHANGED_ROBOTS.items():
        add(name, f"mujoco:{robot}", 1000, **change)
