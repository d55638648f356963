"""From preprocessed observations to features."""

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets.convolution import Convolution
from canter.nets.layers import HIDDEN_GAIN, Dense
from canter.nets.own import OwnEncoder
from canter.nets.preprocessing import Preprocessor, flat_size
from canter.nets.settings import NetworkSettings, Picture
from canter.spaces import EnvSpec

NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))  # Side and stride (Mnih et al., 2015).


class PictureEncoder(eqx.Module):
    """Convolutions and a dense layer: the Nature network for an image, a small one for a grid."""

    convolutions: tuple[Convolution, ...]
    dense: Dense

    def __init__(self, picture: Picture, settings: NetworkSettings, key: jax.Array) -> None:
        if picture.is_image:
            widths, features = settings.image_channels, settings.image_features
            kernels = list(NATURE_KERNELS[: len(widths)])
        else:
            widths, features = settings.grid_channels, settings.grid_features
            kernels = [(settings.grid_kernel, 1)] * len(widths)
        height, width, channels = picture.height, picture.width, picture.channels
        layers = []
        for index, (outputs, (side, stride)) in enumerate(zip(widths, kernels, strict=True)):
            side = min(side, height, width)
            layer = Convolution(channels, outputs, side, stride, jax.random.fold_in(key, index))
            height, width, channels = layer.output_side(height), layer.output_side(width), outputs
            layers.append(layer)
        self.convolutions = tuple(layers)
        last_key = jax.random.fold_in(key, len(layers))
        self.dense = Dense(height * width * channels, features, HIDDEN_GAIN, last_key)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x.reshape(-1, *x.shape[-3:])
        for layer in self.convolutions:
            y = jax.nn.relu(layer(y))
        return jax.nn.relu(self.dense(y.reshape(*x.shape[:-3], -1)))

    def __str__(self) -> str:
        layers = [f"{len(c.dense.bias)}@{c.kernel}x{c.kernel}" for c in self.convolutions]
        return " ".join([*layers, f"dense {len(self.dense.bias)}"])


class Encoder(eqx.Module):
    """One vector of features from all the preprocessed entries. Vectors pass unchanged."""

    parts: tuple[PictureEncoder | None, ...]
    own: OwnEncoder | None  # It takes the place of all parts.
    size: int = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: NetworkSettings, key: jax.Array) -> None:
        self.own = OwnEncoder(spec, settings, key) if settings.encoder else None
        parts, self.size = [], self.own.size if self.own else 0
        for index, entry in enumerate(() if self.own else spec.observations):
            picture = settings.picture(entry)
            part_key = jax.random.fold_in(key, index)
            part = PictureEncoder(picture, settings, part_key) if picture else None
            parts.append(part)
            self.size += len(part.dense.bias) if part else flat_size(entry)
        self.parts = tuple(parts)

    def describe(self, preprocessor: Preprocessor) -> list[str]:
        if self.own:
            return [str(self.own)]
        parts = zip(preprocessor.pictures, self.parts, strict=True)
        return [f"{picture} > {encoder}" for picture, encoder in parts if picture]

    def __call__(self, inputs: tuple[jax.Array, ...]) -> jax.Array:
        if self.own:
            return self.own(inputs)
        features = [part(x) if part else x for part, x in zip(self.parts, inputs, strict=True)]
        return jnp.concatenate(features, -1)
