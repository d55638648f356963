import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import canter
from canter.rl.distributions import distribution, output_size
from canter.spaces import Box

COMMAND = [sys.executable, "-m", "canter"]
POLE = "canter/CartPole-v1"
# Tests that share these settings also share a compiled program.
TINY = {"num_envs": 4, "rollout_length": 16, "epochs": 1, "minibatch_size": 32, "hidden_sizes": 8}
DREAMER = {
    "hidden_sizes": 32,
    "memory_size": 16,
    "latents": 4,
    "classes": 4,
    "encoder_layers": 0,
    "prior_layers": 0,
    "image_depth": 2,
    "bins": 31,
    "bin_limit": 4,
    "batch_size": 8,
    "window_length": 8,
    "imagined_rows": 4,
    "horizon": 6,
    "recall_weight": 0.5,
    "reward_weight": 4,
    "recall_decay": 0.99,
    "update_every": 8,
    "replay_capacity": 2000,
    "learning_rate_warmup": 10,
}


def train(algorithm, env, **settings):
    return canter.train(algorithm, env, progress=False, **settings)


def tiny(env=POLE, **settings):
    return train("ppo", env, **{"steps": 1000, **TINY, **settings})


def flags(settings):
    return [word for k, v in settings.items() for word in (f"--{k.replace('_', '-')}", str(v))]


def command(*words, **options):
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, **options)


def wait_for(condition, seconds=120, pause=0.002):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)


def results(run, seed=0, logs=("episodes.csv", "metrics.csv")):
    """All that a seed has learned and logged, in a form that compares exactly."""
    folder = Path(getattr(run, "path", run), f"seed-{seed}")
    arrays = safetensors.numpy.load_file(folder / "checkpoint.safetensors")
    arrays = {name: x for name, x in arrays.items() if name.startswith("state/agent")}
    arrays |= safetensors.numpy.load_file(folder / "policy.safetensors")
    texts = {name: (folder / name).read_text() for name in logs}
    return {name: x.tobytes() for name, x in arrays.items()} | texts


def onnx_player(path):
    """A function from an exported policy's inputs, by name, to its outputs."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    types = {
        x.name: x.type[7:-1].replace("float", "float32").replace("double", "float64")
        for x in session.get_inputs()
    }
    return lambda **feed: session.run(None, {k: np.asarray(feed[k], types[k]) for k in types})


_seen = []


@dataclass(frozen=True, kw_only=True)
class Spy(canter.Algorithm):
    """Acts at random, and keeps what it is given to learn from."""

    rollout_length: int = 12

    def build(self, spec):
        return _SpyAgent(self, spec)


class _Uniform(canter.Actor):
    def act(self, observation, mask, memory, noise):
        return jnp.zeros((len(memory), 1), jnp.int32), memory


class _SpyAgent(canter.Agent):
    def init(self, key):
        return ()

    def actor(self, state):
        return _Uniform()

    def act(self, state, rows, memory, noise, progress):
        outputs = jnp.zeros((len(memory), output_size(self.spec)))
        log_std = jnp.zeros(1) if isinstance(self.spec.action, Box) else None
        return distribution(self.spec, outputs, log_std, rows.mask).sample(noise), memory, None

    def learn(self, state, rollout, context):
        jax.debug.callback(lambda x: _seen.append(jax.tree.map(np.array, x)), rollout)
        return state, {}


def spy_on(env, **settings):
    """The run, and the rows [ticks, environments] that its agent saw."""
    _seen.clear()
    run = train(Spy, env, **{"steps": 60, **settings})
    return run, jax.tree.map(lambda *parts: np.concatenate([p[1:] for p in parts]), *_seen_rows())


def _seen_rows():
    jax.effects_barrier()
    return [rollout.rows for rollout in _seen]
