"""The world model: a recurrent memory, and latents that are inferred or predicted at each row."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.dreamer.cores import Core, Projection, make_core
from canter.agents.dreamer.senses import Decoder, Encoder
from canter.nets import recurrence
from canter.nets.stacks import Finish, Input, Layer, Matrix, Stack, Style
from canter.rl.distributions import one_hot, output_size
from canter.rl.latents import CategoricalLatents, GaussianLatents, Latents
from canter.rl.scalars import Normal, Point, Scalar, TwoHot
from canter.spaces import Choice, EnvSpec


def style_of(settings: Any) -> Style:
    return Style(settings.activation, settings.rms_norm)


def latents_of(settings: Any) -> Latents:
    if settings.latent_kind == "gaussian":
        return GaussianLatents(settings.latents, settings.std_activation, settings.min_std)
    return CategoricalLatents(settings.latents, settings.classes, settings.unimix)


def state_sizes(settings: Any) -> tuple[int, int]:
    return settings.memory_size, latents_of(settings).size


class ScalarHead(eqx.Module):
    """Predicts a reward or a value from the memory and the latents."""

    stack: Stack
    form: Scalar = eqx.field(static=True)

    def __init__(self, settings: Any, hidden: Any, without_bins: Normal | Point) -> None:
        self.form = TwoHot(settings.bins, settings.bin_limit) if settings.two_hot else without_bins
        scale = 0 if settings.two_hot else 1
        self.stack = Stack(state_sizes(settings), hidden, self.form.size, style_of(settings), scale)

    def mean(self, memory: jax.Array, latents: Input) -> jax.Array:
        return self.form.mean(self.stack(memory, latents))


class Posterior(eqx.Module):
    memory: Matrix
    finish: Finish
    rest: Stack

    def __call__(self, memory: jax.Array, seen: jax.Array) -> jax.Array:
        return self.rest(self.finish(self.memory(memory) + seen))


class Filtered(NamedTuple):
    """[T, N, ...]"""

    memory: jax.Array  # Before each row's observation.
    posterior: jax.Array
    code: jax.Array
    after: jax.Array  # The memory after each row's action.


def _filter_step(latents: Latents, parts: Any, memory: jax.Array, row: Any) -> Any:
    (core, posterior, start), (seen, drive, first, noise) = parts, row
    memory = jnp.where(first[:, None], start, memory)
    outputs = posterior(memory, seen)
    code = latents.draw(outputs, noise)
    after = core(memory, latents.attach(outputs, code), drive)
    return after, Filtered(memory, outputs, code, after)


class Filter(eqx.Module):
    """The part of the model that follows real observations, which is all that acting needs."""

    encoder: Encoder
    posterior: Posterior
    drive: Projection
    core: Core
    latents: Latents = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    memory_size: int = eqx.field(static=True)
    learned_start: bool = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: Any, key: jax.Array) -> None:
        style, units, self.latents = style_of(settings), settings.units, latents_of(settings)
        self.encoder, self.memory_size = Encoder(spec, settings, style, key), settings.memory_size
        deviation = (len(self.encoder.matrix.weight) + self.memory_size) ** -0.5
        hidden = [units] * (settings.posterior_layers - 1)
        self.posterior = Posterior(
            Matrix(self.memory_size, units, deviation),
            Finish(units, style),
            Stack([units], hidden, self.latents.output_size, style),
        )
        self.core, self.drive = make_core(settings, self.latents.size, output_size(spec), style)
        self.spec, self.learned_start = spec, settings.core == "block"

    def start(self) -> jax.Array:
        """[1, size]: an episode's first memory. V3 steps its core from zeros, and V2 keeps them."""
        sizes = (self.memory_size, self.latents.size, output_size(self.spec))
        memory, latents, action = (jnp.zeros((1, size), jnp.float32) for size in sizes)
        return self.core(memory, latents, self.drive(action)) if self.learned_start else memory

    def drive_of(self, action: jax.Array) -> jax.Array:
        if isinstance(self.spec.action, Choice):
            action = one_hot(action, self.spec.action.sizes)
        return self.drive(jnp.clip(action.astype(jnp.float32), -1, 1))

    def advance(self, memory: jax.Array, latents: Input, action: jax.Array) -> jax.Array:
        return self.core(memory, latents, self.drive_of(action))

    def infer(
        self, memory: jax.Array, inputs: tuple[jax.Array, ...], mask: Any, noise: jax.Array | None
    ) -> jax.Array:
        """The code for one row of preprocessed observations."""
        return self.latents.draw(self.posterior(memory, self.encoder(inputs, mask)), noise)

    def unroll(
        self,
        memory: jax.Array,
        inputs: tuple[jax.Array, ...],
        mask: jax.Array | None,
        action: jax.Array,
        first: jax.Array,
        noise: jax.Array,
    ) -> Filtered:
        """Follows windows [T, N, ...] from the `memory` before their first rows."""
        rows = (self.encoder(inputs, mask), self.drive_of(action), first, noise)
        step = functools.partial(_filter_step, self.latents)
        return recurrence.scan(step, (self.core, self.posterior, self.start()), memory, rows)[1]


class Model(eqx.Module):
    filter: Filter
    prior: Stack
    decoder: Decoder
    reward: ScalarHead
    goes_on: Stack
    mask: Stack | None
    recall: Layer | None
    reads_arrival: bool = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: Any, key: jax.Array) -> None:
        style, state, units = style_of(settings), state_sizes(settings), settings.units
        self.filter, hidden = Filter(spec, settings, key), [units] * settings.head_layers
        outputs = self.filter.latents.output_size
        self.prior = Stack(state[:1], [units] * settings.prior_layers, outputs, style)
        self.decoder = Decoder(spec, settings, state, style)
        normal = Normal(settings.min_std if settings.learn_reward_variance else None)
        self.reward = ScalarHead(settings, hidden, normal)
        self.goes_on = Stack(state, hidden, 1, style)
        self.mask = Stack(state, hidden, spec.mask_size, style) if spec.masked else None
        self.recall = Layer(state[:1], state[1], None, 0) if settings.recall_weight else None
        self.reads_arrival = settings.heads_read == "arrival"

    def imagine(
        self, memory: jax.Array, code: jax.Array, action: jax.Array, noise: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """The next memory and code, without an observation."""
        latents = self.filter.latents
        after = self.filter.advance(memory, latents.expand(code), action)
        return after, latents.draw(self.prior(after), noise)

    def outcome(self, memory: jax.Array, code: jax.Array, before: jax.Array) -> tuple[Any, Any]:
        """The reward and the chance of going on, for a step to this state from the code `before`.

        Heads that read arrivals have the discount folded into that chance.
        """
        state = memory, self.filter.latents.expand(code if self.reads_arrival else before)
        return self.reward.mean(*state), jax.nn.sigmoid(self.goes_on(*state)[..., 0])

    def allowed(self, memory: jax.Array, latents: Input) -> jax.Array | None:
        """The predicted mask. Each dimension of the action keeps at least its likeliest value."""
        if not self.mask:
            return None
        ends = np.cumsum(self.filter.spec.mask_parts)[:-1]
        parts = jnp.split(self.mask(memory, latents), ends, -1)
        return jnp.concatenate([x >= jnp.minimum(x.max(-1, keepdims=True), 0) for x in parts], -1)
