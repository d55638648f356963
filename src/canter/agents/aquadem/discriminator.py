"""A reward for looking like the demonstrations (Ho and Ermon, 2016)."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import optax

from canter.agents.replay.experience import Batch
from canter.nets.encoders import Encoder
from canter.nets.layers import Dense
from canter.nets.preprocessing import Preprocessor
from canter.nets.settings import ObservationSettings
from canter.rl import options
from canter.rl.dropout import drop
from canter.rl.losses import bernoulli_loss
from canter.spaces import EnvSpec


def imitation_reward(logit: jax.Array, balance: jax.Array | float) -> jax.Array:
    """b ln p - (1 - b) ln(1 - p), where p is the chance of a demonstration."""
    return balance * jax.nn.log_sigmoid(logit) - (1 - balance) * jax.nn.log_sigmoid(-logit)


class Judge(eqx.Module):
    """A logit for each candidate: was choosing it here a demonstration?"""

    encoder: Encoder
    hidden: Dense
    output: Dense

    def __call__(self, inputs: Any, action: jax.Array, rate: Any = 0, seeds: Any = None) -> Any:
        first, second = (None, None) if seeds is None else seeds
        hidden = jax.nn.relu(self.hidden(drop(self.encoder(inputs), rate, first)))
        return options.pick(self.output(drop(hidden, rate, second)), action)


class Discriminator(NamedTuple):
    judge: Judge
    optimizer: Any
    preprocessor: Preprocessor  # With the demonstrations' statistics.

    @classmethod
    def new(cls, spec: EnvSpec, settings: Any, key: jax.Array) -> Self:
        keys, size = jax.random.split(key, 3), settings.discriminator_size
        encoder = Encoder(spec, settings, keys[0])
        hidden = Dense(encoder.size, size, 2**0.5, keys[1])
        judge = Judge(encoder, hidden, Dense(size, settings.num_candidates, 0.01, keys[2]))
        return cls(
            judge,
            optax.scale_by_adam().init(judge),
            Preprocessor(spec, ObservationSettings(image_layout=settings.image_layout)),
        )

    def step(
        self, settings: Any, own: Batch, shown: Batch, seeds: jax.Array
    ) -> tuple[Self, tuple[jax.Array, jax.Array]]:
        """One gradient step. Then, for each of `own`, its reward and its share of the loss."""

        def logits(judge: Judge, batch: Batch, *dropout: Any) -> jax.Array:
            start = settings.reach[0]
            seen = tuple(x[start : start + len(batch.action)] for x in batch.observation)
            return judge(self.preprocessor(seen), batch.action, *dropout)

        def loss(judge: Judge) -> tuple[jax.Array, jax.Array]:
            rows: Any = sum(
                bernoulli_loss(logits(judge, batch, settings.discriminator_dropout, pair), label)
                * batch.real
                for batch, label, pair in zip((own, shown), (0.0, 1.0), seeds, strict=True)
            )
            return rows.mean() / 2, rows / 2

        gradient, losses = jax.grad(loss, has_aux=True)(self.judge)
        direction, optimizer = optax.scale_by_adam().update(gradient, self.optimizer)
        rate = settings.discriminator_learning_rate
        judge = jax.tree.map(lambda old, x: old - rate * x, self.judge, direction)
        rewards = imitation_reward(logits(judge, own), settings.reward_balance)
        return self._replace(judge=judge, optimizer=optimizer), (rewards, losses)
