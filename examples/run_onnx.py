"""Plays an exported policy with onnxruntime, NumPy and Gymnasium alone.

python run_onnx.py policy.onnx CartPole-v1
"""

import sys
from typing import Any

import gymnasium
import numpy as np
import onnxruntime

DTYPES = {"float": "float32", "double": "float64"}  # ONNX's other names are NumPy's too.


def pick(observation: Any, name: str) -> Any:
    """The part of an observation that an input such as `observation.stock` stands for."""
    for key in name.split(".")[1:]:
        observation = observation[int(key) if isinstance(observation, tuple) else key]
    return observation


def play(session: Any, env: Any, seed: int) -> float:
    (observation, info), total, memory = env.reset(seed=seed), 0.0, None
    while True:
        feed = {}
        for port in session.get_inputs():
            if port.name == "memory":
                value = np.zeros(port.shape[1]) if memory is None else memory
            elif port.name != "action_mask":
                value = pick(observation, port.name)
            elif env.has_wrapper_attr("action_masks"):
                value = env.get_wrapper_attr("action_masks")()
            else:
                value = (info if port.name in info else observation)[port.name]
            kind = port.type.removeprefix("tensor(").removesuffix(")")
            feed[port.name] = np.array([value], DTYPES.get(kind, kind))
        action, *rest = (batch[0] for batch in session.run(None, feed))
        observation, reward, terminated, truncated, info = env.step(action)
        total, memory = total + reward, rest[0] if rest else None
        if terminated or truncated:
            return total


if __name__ == "__main__":
    session, env = onnxruntime.InferenceSession(sys.argv[1]), gymnasium.make(sys.argv[2])
    print("return", play(session, env, seed=0))
