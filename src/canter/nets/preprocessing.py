"""Fixed preprocessing: from stored observations to scaled float32 arrays, and back."""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.nets.settings import ObservationSettings, Picture
from canter.rl.distributions import Categorical, one_hot
from canter.rl.moments import Moments
from canter.spaces import Box, Choice, Entry, EnvSpec

IGNORED = np.float32(1e36)  # As a variance, it makes a feature zero.


def is_pixels(entry: Entry, picture: Picture | None) -> bool:
    return picture is not None and picture.is_image and entry.space.dtype == "uint8"


def _channels_last(entry: Entry, picture: Picture | None, x: jax.Array) -> jax.Array:
    if picture is None:
        return x
    if len(entry.space.shape) == 2:
        return x[..., None]
    x = jnp.moveaxis(x, -3, -1) if picture.channels_first else x
    if len(entry.space.shape) == 4:  # A stack of frames.
        x = jnp.moveaxis(x, -4, -2)
        x = x.reshape(*x.shape[:-2], -1)
    return x


def as_given(entry: Entry, picture: Picture | None, x: jax.Array) -> jax.Array:
    """Undoes `_channels_last`, for [count, ...]."""
    shape = entry.space.shape
    if picture and len(shape) == 4:
        x = jnp.moveaxis(x.reshape(*x.shape[:-1], shape[0], -1), -2, -4)
    x = jnp.moveaxis(x, -1, -3) if picture and picture.channels_first else x
    return x.reshape(len(x), *shape)


def flat_size(entry: Entry) -> int:
    """The numbers that an entry is turned into."""
    return (
        sum(entry.space.sizes) if isinstance(entry.space, Choice) else math.prod(entry.space.shape)
    )


class Preprocessor(eqx.Module):
    """Turns each entry into float32: [..., width], or [..., height, width, channels].

    Choices become one-hot, and an image's bytes are divided by their bound. Other numbers are
    standardised, a picture's by channel, so a grid of small codes is not dimmed.
    """

    moments: tuple[Moments | None, ...]
    entries: tuple[Entry, ...] = eqx.field(static=True)
    pictures: tuple[Picture | None, ...] = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: ObservationSettings) -> None:
        self.entries = spec.observations
        self.pictures = tuple(map(settings.picture, self.entries))
        self.moments = tuple(
            Moments.empty((picture.channels,) if picture else entry.space.shape)
            if settings.normalize_observations
            and isinstance(entry.space, Box)
            and entry.space.dtype != "bool"
            and not is_pixels(entry, picture)
            else None
            for entry, picture in zip(self.entries, self.pictures, strict=True)
        )

    def update(self, observation: tuple[jax.Array, ...], weights: jax.Array) -> Self:
        parts = zip(self.moments, self.entries, self.pictures, observation, strict=True)
        moments = tuple(
            old and old.update(_channels_last(entry, picture, x), weights)
            for old, entry, picture, x in parts
        )
        return jax.tree.unflatten(jax.tree.structure(self), jax.tree.leaves(moments))

    def fixed_to(self, observation: tuple[jax.Array, ...]) -> Self:
        """The statistics of these rows alone. What never varies in them comes out as zero."""
        fitted = self.update(observation, jnp.ones(len(observation[0]), bool))
        moments = tuple(
            x and x._replace(variance=jnp.where(x.variance > 0, x.variance, IGNORED))
            for x in fitted.moments
        )
        return jax.tree.unflatten(jax.tree.structure(self), jax.tree.leaves(moments))

    @property
    def ready(self) -> jax.Array | bool:
        """Whether there are statistics yet. Until then, what needs them comes out as zero."""
        return next((moments.samples > 0 for moments in self.moments if moments), True)

    def __call__(self, observation: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        parts = zip(self.moments, self.entries, self.pictures, observation, strict=True)
        return tuple(self._prepare(*part) for part in parts)

    @staticmethod
    def _prepare(
        moments: Moments | None, entry: Entry, picture: Picture | None, x: jax.Array
    ) -> jax.Array:
        space = entry.space
        flat_shape = (*x.shape[: x.ndim - len(space.shape)], -1)
        if isinstance(space, Choice):
            return one_hot(x.reshape(flat_shape), space.sizes).astype(jnp.float32)
        x = _channels_last(entry, picture, x).astype(jnp.float32)
        if moments:
            x = jnp.where(moments.samples > 0, moments.normalize(x), 0.0)
        elif isinstance(space, Box) and is_pixels(entry, picture):
            x *= 1 / max(*space.high, 1)
        return x if picture else x.reshape(flat_shape)

    def restore(self, prepared: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        """Undoes a call, for [count, ...], without rounding. A choice is its highest score."""
        parts = zip(self.moments, self.entries, self.pictures, prepared, strict=True)
        return tuple(self._restore(*part) for part in parts)

    @staticmethod
    def _restore(
        moments: Moments | None, entry: Entry, picture: Picture | None, x: jax.Array
    ) -> jax.Array:
        space = entry.space
        if isinstance(space, Choice):
            x = Categorical(x, space.sizes).mode()
        elif moments:
            x = moments.denormalize(x if picture else x.reshape(len(x), *space.shape))
        elif isinstance(space, Box) and is_pixels(entry, picture):
            x *= max(*space.high, 1)
        return as_given(entry, picture, x)
