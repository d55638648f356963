"""How compiled programs use this machine: cores, lanes, compiler options and the cache.

XLA runs a small network's operations one after another, so one seed would keep one core busy.
*Lanes* are two CPU devices that hold the same state and run the same program, except inside
`side_by_side` and `add_up`, where each does its own task and they then exchange results.
"""

import contextlib
import contextvars
import ctypes
import functools
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
import psutil
from jax import lax
from jax.flatten_util import ravel_pytree

MAX_LANES = 2
MOST_MAPS = 25_000
CACHE_BYTES = 2**30
AXIS = "lane"
# By default XLA ends the process when one lane waits 40 s for another, as it would behind a slow
# environment, a breakpoint or a closed laptop lid.
_PATIENT = {
    f"xla_cpu_collective_{name}_seconds": 10**8
    for name in ("timeout", "call_warn_stuck", "call_terminate_timeout")
}


_share: contextvars.ContextVar[int | None] = contextvars.ContextVar("cores", default=None)


@contextlib.contextmanager
def limited_to(cores: int) -> Iterator[None]:
    """For a run that shares the machine with others."""
    token = _share.set(cores)
    try:
        yield
    finally:
        _share.reset(token)


def core_count() -> int:
    """The cores that this run may use."""
    process = psutil.Process()
    own = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(_share.get() or own, own)


def mesh_of(first: int, count: int) -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array(jax.local_devices()[first : first + count]), (AXIS,))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def start() -> None:
    """Sets up the compilation cache and the lanes, where the user's program has not chosen."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Entries are machine code, so the folder is private to one user on one machine.
        folder = platformdirs.user_cache_path("canter") / platform.node()
        with contextlib.suppress(OSError):  # A read-only home only costs compilation time.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] >= 0
    if not chosen and "host_platform_device_count" not in flags:
        with contextlib.suppress(RuntimeError):  # JAX is already running.
            jax.config.update("jax_num_cpu_devices", min(MAX_LANES, core_count()))


def available_lanes() -> int:
    return min(MAX_LANES, core_count(), jax.local_device_count()) if on_cpu() else 1


def compiler_options(split: bool) -> dict[str, Any]:
    """To `split` each operation over cores pays only if it is large and some cores are idle."""
    if not on_cpu():
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, **_PATIENT}
    if not split:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        options["xla_cpu_multi_thread_eigen"] = False
    return options


def crowded() -> bool:
    """Each compiled program takes thousands of memory maps, and Linux ends a process at 65,530."""
    maps = Path("/proc/self/maps")
    return maps.exists() and maps.read_bytes().count(b"\n") > MOST_MAPS


def release_compiler_memory() -> None:
    """The GNU C library keeps the 200 MB that compiling frees, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@dataclass(frozen=True)
class Lanes:
    """One seed's `wanted` lanes, on `count` devices. Only `add_up` rounds by the count."""

    wanted: int = 1
    count: int = 1
    first: int = 0  # The number of its first device.
    split: int = 1  # In the place of lanes, the devices that `divide` deals rows to.

    @property
    def sharding(self) -> jax.NamedSharding:
        return jax.NamedSharding(mesh_of(self.first, self.count * self.split), jax.P())

    def divide(self, tree: Any, axis: int = 0) -> Any:
        """Deals an axis out to the devices. XLA then adds up whatever is summed along it."""
        if self.split == 1:
            return tree
        sharding = jax.NamedSharding(self.sharding.mesh, jax.P(*[None] * axis, AXIS))
        return lax.with_sharding_constraint(tree, sharding)

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes `function` run on every lane, on equal arguments."""
        if self.count == 1:
            return function
        mesh = self.sharding.mesh
        return jax.shard_map(
            function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
        )

    def side_by_side(self, *tasks: Callable[[], Any]) -> tuple[Any, ...]:
        """Runs each independent task once, and gives every lane all the results."""
        if self.wanted == 1:
            return tuple(task() for task in tasks)
        traced = [jax.jit(task) for task in tasks]  # So that shapes cost no second trace.
        shapes = tuple(task.eval_shape() for task in traced)

        def share(lane: int) -> jax.Array:
            return _pack(
                [
                    task() if index % self.wanted == lane else jax.tree.map(jnp.zeros_like, shape)
                    for index, (task, shape) in enumerate(zip(traced, shapes, strict=True))
                ]
            )

        branches = [functools.partial(share, lane) for lane in range(self.wanted)]
        # Lanes meet once per array, which is slow, so all travels as one. Integers add exactly.
        if self.count > 1:
            return _unpack(lax.psum(lax.switch(lax.axis_index(AXIS), branches), AXIS), shapes)
        # One device plays each lane in turn, still inside a branch. Called plainly, the tasks
        # would be fused with their surroundings, and round differently.
        always = lax.optimization_barrier(jnp.bool_(True))
        nothing = functools.partial(share, self.wanted)
        turns = sum(lax.cond(always, branch, nothing) for branch in branches)
        return _unpack(lax.optimization_barrier(turns), shapes)

    def add_up(self, task: Callable[[jax.Array], tuple[Any, Any]]) -> tuple[Any, Any]:
        """Runs `task(share)` for each of `wanted` shares of one job, and compiles it only once.

        It returns float32 arrays, which are summed, and arrays to keep, which are stacked by share.
        Those stay on their lane, so only a later task of the same share may read them.
        """
        if self.wanted == 1:
            total, kept = task(jnp.int32(0))
            return total, jax.tree.map(lambda x: x[None], kept)
        traced = jax.jit(task)
        summed, own = traced.eval_shape(jnp.int32(0))

        def body(share: jax.Array, carry: Any) -> Any:
            part, kept = traced(share)
            stacked = jax.tree.map(lambda table, x: table.at[share].set(x), carry[1], kept)
            return carry[0] + ravel_pytree(part)[0], stacked

        # The loop's bounds are hidden, so that one device does not unroll it.
        first = lax.axis_index(AXIS) if self.count > 1 else jnp.int32(0)
        begin, end = lax.optimization_barrier((first, first + self.wanted // self.count))
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, summed))
        tables = jax.tree.map(lambda x: jnp.zeros((self.wanted, *x.shape), x.dtype), own)
        total, tables = lax.fori_loop(begin, end, body, (zeros, tables))
        return unravel(lax.psum(total, AXIS) if self.count > 1 else total), tables


def _words(shape: Any) -> int:
    return -(-shape.size * shape.dtype.itemsize // 4)


def _pack(tree: Any) -> jax.Array:
    def words(leaf: jax.Array) -> jax.Array:
        flat = leaf.ravel().astype(jnp.uint8) if leaf.dtype == bool else leaf.ravel()
        return jnp.pad(flat, (0, 4 * _words(leaf) // leaf.itemsize - leaf.size)).view(jnp.int32)

    return jnp.concatenate([words(leaf) for leaf in jax.tree.leaves(tree)])


def _unpack(packed: jax.Array, like: Any) -> Any:
    def leaf(words: jax.Array, shape: Any) -> jax.Array:
        flat = words.view(jnp.uint8) != 0 if shape.dtype == bool else words.view(shape.dtype)
        return flat[: shape.size].reshape(shape.shape)

    shapes, structure = jax.tree.flatten(like)
    parts = jnp.split(packed, np.cumsum(list(map(_words, shapes)))[:-1])
    return jax.tree.unflatten(structure, map(leaf, parts, shapes, strict=True))
