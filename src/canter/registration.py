"""Makes Canter's JAX environments known to Gymnasium, without importing either library."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

NATIVE_ENVS = {  # id: (class, time limit)
    "canter/CartPole-v1": ("cartpole:CartPole", 500),
    "canter/CartPoleNoVel-v1": ("cartpole:CartPoleNoVel", 500),
    "canter/Acrobot-v1": ("acrobot:Acrobot", 500),
    "canter/Pendulum-v1": ("pendulum:Pendulum", 200),
    "canter/PendulumNoVel-v1": ("pendulum:PendulumNoVel", 200),
    "canter/MountainCar-v0": ("mountain_car:MountainCar", 200),
    "canter/MountainCarContinuous-v0": ("mountain_car:MountainCarContinuous", 999),
    "canter/OpenGrid-v0": ("open_grid:OpenGrid", None),
    "canter/FourRooms-v0": ("four_rooms:FourRooms", 1000),
}


def register_with_gymnasium() -> None:
    """Registers the ids now if Gymnasium is loaded, and otherwise as soon as it is."""
    if "gymnasium" in sys.modules:
        _register(importlib.import_module("gymnasium"))
    else:
        sys.meta_path.insert(0, _AfterGymnasium())


def _register(gymnasium: ModuleType) -> None:
    for env_id, (target, limit) in NATIVE_ENVS.items():
        gymnasium.register(
            env_id,
            entry_point="canter.envs.as_gymnasium:make_native",
            max_episode_steps=limit,
            kwargs={"target": target},
        )


class _AfterGymnasium:
    """An import hook that finds Gymnasium as usual and registers once it has loaded."""

    searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "gymnasium" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            _register(module)

        spec.loader.exec_module = load_and_register
        return spec
