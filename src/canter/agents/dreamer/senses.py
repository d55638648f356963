"""From preprocessed observations to features, and from the model's state back to observations."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.dreamer.pictures import PictureDecoder, PictureEncoder, make_plan
from canter.nets.own import OwnEncoder
from canter.nets.preprocessing import flat_size, is_pixels
from canter.nets.stacks import Input, Matrix, Stack, Style
from canter.rl.distributions import Categorical
from canter.rl.losses import bernoulli_loss
from canter.rl.scalars import symexp, symlog
from canter.spaces import Binary, Choice, Entry, EnvSpec


class Reading(NamedTuple):
    """How one entry is modelled. Its values are flat, and as the preprocessor leaves them."""

    kind: str  # "choice", "binary", "pixels" or "numbers".
    shape: tuple[int, ...]  # Before they are made flat.
    choices: tuple[int, ...]
    symlog: bool

    @classmethod
    def of(cls, entry: Entry, settings: Any) -> Reading:
        space, picture, binary = entry.space, settings.picture(entry), settings.binary_observations
        shape = (
            (picture.height, picture.width, picture.channels) if picture else (flat_size(entry),)
        )
        if isinstance(space, Choice):
            return cls("choice", shape, space.sizes, settings.symlog)
        if isinstance(space, Binary) or (space.dtype == "bool" if binary is None else binary):
            return cls("binary", shape, (), settings.symlog)
        return cls("pixels" if is_pixels(entry, picture) else "numbers", shape, (), settings.symlog)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def compressed(self) -> bool:
        return self.symlog and self.kind == "numbers"

    def flat(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[: -len(self.shape)], -1)

    def loss(self, outputs: jax.Array, x: jax.Array) -> jax.Array:
        """Summed over the entry."""
        x = self.flat(x)
        if self.kind == "choice":
            return -jnp.sum(x * Categorical(outputs, self.choices).log_probabilities(), -1)
        if self.kind == "binary":
            return bernoulli_loss(outputs, x).sum(-1)
        mean = jax.nn.sigmoid(outputs) if self.kind == "pixels" else outputs
        error = jnp.sum((mean - (symlog(x) if self.compressed else x)) ** 2, -1)
        return error if self.symlog else 0.5 * (error + self.size * math.log(2 * math.pi))

    def predict(self, outputs: jax.Array) -> jax.Array:
        if self.kind in ("binary", "pixels"):
            outputs = jax.nn.sigmoid(outputs)
        return (symexp(outputs) if self.compressed else outputs).reshape(-1, *self.shape)


class Encoder(eqx.Module):
    """Gives the observation's share of the posterior's first product. A mask is seen too."""

    pictures: tuple[PictureEncoder | None, ...]
    vectors: Stack | None
    matrix: Matrix
    own: OwnEncoder | None  # Its features take the place of the entries.
    readings: tuple[Reading, ...] = eqx.field(static=True)
    masked: bool = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: Any, style: Style, key: jax.Array) -> None:
        self.own = OwnEncoder(spec, settings, key) if settings.encoder else None
        self.readings = tuple(Reading.of(entry, settings) for entry in spec.observations)
        plans = [make_plan(settings.picture(entry), settings) for entry in spec.observations]
        flat = sum(read.size for read, plan in zip(self.readings, plans, strict=True) if not plan)
        if self.own:
            flat, plans = self.own.size, [None] * len(plans)
        self.pictures = tuple(plan and PictureEncoder(plan, style) for plan in plans)
        flat += spec.mask_size * spec.masked
        hidden = [settings.units] * settings.encoder_layers
        self.vectors = Stack([flat], hidden, None, style) if flat else None
        size = sum(plan.size for plan in plans if plan) + (flat and [flat, *hidden][-1])
        self.matrix = Matrix(size, settings.units, (size + settings.memory_size) ** -0.5)
        self.masked = spec.masked

    def __call__(self, inputs: tuple[jax.Array, ...], mask: jax.Array | None) -> jax.Array:
        features, vectors = [], [self.own(inputs)] if self.own else []
        entries = () if self.own else zip(self.readings, self.pictures, inputs, strict=True)
        for reading, picture, x in entries:
            x = symlog(x) if reading.compressed else x
            if picture:
                features.append(picture(x - 0.5 if reading.kind == "pixels" else x))
            else:
                vectors.append(reading.flat(x))
        if self.masked and mask is not None:
            vectors.append(mask.astype(jnp.float32))
        if self.vectors:
            features.append(self.vectors(jnp.concatenate(vectors, -1)))
        return self.matrix(jnp.concatenate(features, -1))


class Decoder(eqx.Module):
    pictures: tuple[PictureDecoder | None, ...]
    vectors: Stack | None
    sizes: tuple[int, ...] = eqx.field(static=True)  # Of the entries that `vectors` gives.

    def __init__(self, spec: EnvSpec, settings: Any, state: tuple[int, int], style: Style) -> None:
        pictures = [settings.picture(entry) for entry in spec.observations]
        plans = [make_plan(picture, settings) for picture in pictures]
        self.pictures = tuple(
            plan and PictureDecoder(plan, picture, state, style)
            for plan, picture in zip(plans, pictures, strict=True)
        )
        entries = zip(spec.observations, plans, strict=True)
        self.sizes = tuple(flat_size(entry) for entry, plan in entries if not plan)
        size = sum(self.sizes)
        self.vectors = Stack(state, settings.hidden_sizes, size, style) if size else None

    def __call__(self, memory: jax.Array, latents: Input) -> tuple[jax.Array, ...]:
        """Flat outputs for each entry."""
        flat = []
        if self.vectors:
            flat = jnp.split(self.vectors(memory, latents), np.cumsum(self.sizes)[:-1], -1)
        return tuple(part(memory, latents) if part else flat.pop(0) for part in self.pictures)
