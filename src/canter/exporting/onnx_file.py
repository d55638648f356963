"""A policy's deterministic `act` as an ONNX model, and the check that the two agree."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
import onnxruntime
from onnx import helper

from canter import storage
from canter.errors import TrainingError
from canter.exporting.graph import Graph, working_dtype
from canter.exporting.translate import as_operand, translate
from canter.nets.preprocessing import Preprocessor
from canter.policy.policy import Policy
from canter.spaces import MASK_KEY, Box, Choice, Entry

CHECKED_BATCHES, CHECKED_STEPS = (1, 64), 8
TOLERANCE = 1e-3
TIES = 0.01  # The share of rows in which rounding may tip a choice between near equals.


class Port(NamedTuple):
    """An input or an output, without its batch axis."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, ('batch', *self.shape)))}]"


class Exported(NamedTuple):
    path: Path
    inputs: list[Port]
    outputs: list[Port]
    checked: int  # The rows on which onnxruntime was compared with the policy.


def _ports(policy: Policy) -> tuple[list[Port], list[Port]]:
    spec, memory = policy.spec, ("float32", (policy.memory_size,))
    inputs = [Port(entry.name, entry.space.dtype, entry.space.shape) for entry in spec.observations]
    inputs += [Port(MASK_KEY, "bool", (spec.mask_size,))] * spec.masked
    outputs = [Port("action", spec.action.dtype, spec.action.shape)]
    if policy.memory_size:
        return [*inputs, Port("memory", *memory)], [*outputs, Port("next_memory", *memory)]
    return inputs, outputs


def _model(policy: Policy) -> Any:
    spec, (inputs, outputs) = policy.spec, _ports(policy)
    actor = jax.tree.map(jax.numpy.asarray, policy.actor)
    stored = {entry.name: entry.space.stored_dtype for entry in spec.observations}

    def act(*arrays: Any) -> Any:
        """On one row, since an actor may count its rows."""
        given = {port.name: x[None] for port, x in zip(inputs, arrays, strict=True)}
        observation = tuple(
            given[e.name] if e.offset is None else given[e.name] - e.offset[None]
            for e in spec.observations
        )
        memory = given.get("memory", np.zeros((1, 0), np.float32))
        action, memory = actor.act(observation, given.get(MASK_KEY), memory, None)
        return [spec.env_action(action[0]), memory[0]][: len(outputs)]

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *x.shape), stored.get(x.name, x.dtype)) for x in inputs]
    graph = Graph(batch, inputs[0].name)
    values = [
        graph.cast(x.name, working_dtype(y.dtype)) for x, y in zip(inputs, shapes, strict=True)
    ]
    action, *memory = translate(graph, jax.make_jaxpr(jax.vmap(act))(*shapes), values)
    action = graph.cast(as_operand(action), spec.action.dtype)
    if isinstance(space := spec.action, Box) and space.dtype == "float64":  # Bounds were rounded.
        low, high = (np.reshape(bound, space.shape) for bound in (space.low, space.high))
        action = graph.op("Min", graph.op("Max", action, low), high)
    for port, value in zip(outputs, [action, *memory], strict=True):
        graph.op("Identity", value, out=port.name)

    def declared(port: Port) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        return helper.make_tensor_value_info(port.name, kind, ["batch", *port.shape])

    return graph.model(list(map(declared, inputs)), list(map(declared, outputs)))


def _likely(entry: Entry, moments: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Values of the size that the policy saw, or its preprocessing would clip them all."""
    space, shape = entry.space, (count, *entry.space.shape)
    value: np.ndarray
    if isinstance(space, Choice):
        value = rng.integers(np.reshape(space.sizes, space.shape), size=shape)
        value += np.reshape(space.starts, space.shape)
    elif space.stored_dtype == "bool":
        value = rng.integers(2, size=shape)
    else:
        assert isinstance(space, Box)
        known = moments is not None and moments.mean.shape == space.shape
        mean, deviation = (moments.mean, moments.variance**0.5) if known else (0, 1)
        value = rng.normal(mean, deviation, shape)
        if space.dtype == "uint8":
            value = rng.uniform(space.low[0], space.high[0], shape)
    return value.astype(space.dtype)


def _check(policy: Policy, data: bytes) -> int:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    spec, rng = policy.spec, np.random.default_rng(0)
    agreed: list[bool] = []
    nodes = jax.tree.leaves(policy.actor, lambda node: isinstance(node, Preprocessor))
    moments = next(
        (x.moments for x in nodes if isinstance(x, Preprocessor)), [None] * len(spec.observations)
    )
    for count in CHECKED_BATCHES:
        memory = np.zeros((count, policy.memory_size), np.float32)
        for _ in range(CHECKED_STEPS):
            pairs = zip(spec.observations, moments, strict=True)
            feed = {entry.name: _likely(entry, own, count, rng) for entry, own in pairs}
            observation = tuple(
                (feed[e.name] - (0 if e.offset is None else e.offset)).astype(e.space.stored_dtype)
                for e in spec.observations
            )
            if spec.masked:
                feed[MASK_KEY] = mask = rng.random((count, spec.mask_size)) < 0.7
                mask |= spec.lacks_action(mask)[:, None]
            found = session.run(None, feed | ({"memory": memory} if policy.memory_size else {}))
            action, after = policy.act_on_rows(observation, feed.get(MASK_KEY), memory, None)
            memory = np.asarray(after)
            scale = spec.action.radius if isinstance(spec.action, Box) else 1
            gaps = [
                (np.float64(found[0]) - spec.env_action(action)).reshape(count, -1)
                / np.maximum(scale, 1e-30)
            ]
            gaps += [(x - memory) / (1 + abs(memory)) for x in found[1:]]
            agreed += [bool(row.all()) for row in abs(np.hstack(gaps)) <= TOLERANCE]
    if np.mean(agreed) < 1 - TIES:
        raise TrainingError(
            f"Under onnxruntime, the export differs from the policy in {agreed.count(False)} of "
            f"{len(agreed)} rows, so it was not written. Deploy the policy file with "
            "canter.load_policy, and report this as a fault in Canter."
        )
    return len(agreed)


def export_policy(policy: Policy, path: Path) -> Exported:
    model = _model(policy)
    model.doc_string = repr(policy)
    onnx.checker.check_model(model)
    checked = _check(policy, data := model.SerializeToString())
    storage.write_whole(path, data)
    return Exported(path, *_ports(policy), checked)
