"""A user's own Equinox module as a part of an agent, whose every leaf has to be an array."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.errors import UsageError
from canter.nets.preprocessing import as_given, flat_size
from canter.nets.settings import ObservationSettings, Picture
from canter.settings import Code
from canter.spaces import Choice, Entry, EnvSpec
from canter.storage import leaf_name

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # By key. A lone array has the key "".


def _shapes(entries: tuple[Entry, ...]) -> Shapes:
    return tuple(
        (
            ".".join(map(str, e.path)),
            (flat_size(e),) if isinstance(e.space, Choice) else e.space.shape,
        )
        for e in entries
    )


def _keyed(shapes: Shapes, values: Any) -> Any:
    return dict(zip(dict(shapes), values, strict=True)) if shapes[0][0] else values[0]


def _build(code: Code, shapes: Shapes, key: jax.Array) -> Any:
    module = code.target
    if not isinstance(module, eqx.Module):
        try:
            module = module(_keyed(shapes, [shape for _, shape in shapes]), key=key)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next and "argument" not in str(error):
                raise
            raise UsageError(
                f"Canter makes the encoder by {code}(shape, key=key), which failed: {error}. Take "
                "those arguments or, in Python, pass a module that is already made."
            ) from None
    if not (isinstance(module, eqx.Module) and callable(module)):
        raise UsageError(f"{code} gave {module!r}. An encoder is an eqx.Module with a __call__.")
    return eqx.nn.inference_mode(module)


@functools.lru_cache(maxsize=16)
def _skeleton(code: Code, shapes: Shapes) -> tuple[Any, int]:
    """The module with any weights, and the size of its output."""
    with jax.ensure_compile_time_eval():
        module = _build(code, shapes, jax.random.key(0))
    blank = [jax.ShapeDtypeStruct(shape, jnp.float32) for _, shape in shapes]
    output = jax.eval_shape(lambda x: module(x), _keyed(shapes, blank))
    if getattr(output, "ndim", None) != 1:
        found = jax.tree.map(lambda x: x.shape, output)
        raise UsageError(
            f"The encoder {code} gives the shape {found} for one observation. Return one vector."
        )
    return module, output.size


class OwnEncoder(eqx.Module):
    """It holds the module's floating-point arrays by name. All else comes from the user's code."""

    weights: dict[str, jax.Array]
    code: Code = eqx.field(static=True)
    entries: tuple[Entry, ...] = eqx.field(static=True)
    pictures: tuple[Picture | None, ...] = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: ObservationSettings, key: jax.Array) -> None:
        assert settings.encoder
        self.code, self.entries = settings.encoder, spec.observations
        self.pictures = tuple(map(settings.picture, self.entries))
        module = _build(self.code, _shapes(self.entries), key)
        leaves = jax.tree.leaves_with_path(eqx.filter(module, eqx.is_inexact_array))
        self.weights = {leaf_name(path): jnp.asarray(x, jnp.float32) for path, x in leaves}

    @property
    def size(self) -> int:
        return _skeleton(self.code, _shapes(self.entries))[1]

    def __call__(self, inputs: tuple[jax.Array, ...]) -> jax.Array:
        """Each entry goes back to the layout that the environment gives it."""
        shapes, rows = _shapes(self.entries), []
        for entry, picture, x in zip(self.entries, self.pictures, inputs, strict=True):
            batch = x.shape[: -3 if picture else -1]
            x = x.reshape(-1, *x.shape[len(batch) :])
            rows.append(x if isinstance(entry.space, Choice) else as_given(entry, picture, x))
        module = jax.tree.map_with_path(
            lambda path, x: self.weights.get(leaf_name(path), x), _skeleton(self.code, shapes)[0]
        )
        features = jax.vmap(lambda x: module(x))(_keyed(shapes, rows))
        return features.astype(jnp.float32).reshape(*batch, -1)

    def __str__(self) -> str:
        return f"{self.code} with {self.size} features"
