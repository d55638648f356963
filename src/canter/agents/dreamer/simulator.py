"""The world model as users meet it: in the environment's own units, one step at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.dreamer.model import Model
from canter.agents.protocol import Simulator
from canter.nets.preprocessing import Preprocessor


class DreamSimulator(Simulator):
    preprocessor: Preprocessor
    model: Model
    unit: jax.Array  # Of the model's rewards.
    discount: jax.Array

    def _noise(self, key: jax.Array | None, memory: jax.Array) -> jax.Array | None:
        return None if key is None else self.model.filter.latents.noise(key, memory.shape[:1])

    def accepts(self, memory: Any, latents: Any) -> bool:
        follower = self.model.filter
        if (memory.shape, latents.shape) != ((follower.memory_size,), (follower.latents.count,)):
            return False
        return bool(np.isfinite(memory).all() and follower.latents.is_code(latents))

    def observe(self, state: Any, action: Any, observation: Any, mask: Any, key: Any) -> Any:
        follower = self.model.filter
        if state is None:
            memory = jnp.repeat(follower.start(), len(observation[0]), 0)
        else:
            memory = follower.advance(state[0], follower.latents.expand(state[1]), action)
        inputs = self.preprocessor(observation)
        return memory, follower.infer(memory, inputs, mask, self._noise(key, memory))

    def imagine(self, state: Any, action: jax.Array, key: jax.Array | None) -> tuple[Any, Any]:
        model = self.model
        memory, code = model.imagine(state[0], state[1], action, self._noise(key, state[0]))
        latents, (reward, chance) = (
            model.filter.latents.expand(code),
            model.outcome(memory, code, state[1]),
        )
        decoded = zip(model.filter.encoder.readings, model.decoder(memory, latents), strict=True)
        observation = self.preprocessor.restore(tuple(read.predict(x) for read, x in decoded))
        chance = jnp.minimum(chance / self.discount, 1) if model.reads_arrival else chance
        return (memory, code), (
            observation,
            self.unit * reward,
            chance,
            model.allowed(memory, latents),
        )
