"""JAX's primitives in ONNX's operators. A rule takes the graph, the equation and its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.exporting.graph import Graph, working_dtype

RULES: dict[str, Callable[..., Any]] = {}
_ONE = np.float32(1)


def _rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _shape(equation: Any, index: int | None = None) -> tuple[Any, ...]:
    """Of the output, or else of an input."""
    return tuple((equation.outvars[0] if index is None else equation.invars[index]).aval.shape)


def _dtype(equation: Any) -> Any:
    return working_dtype(equation.outvars[0].aval.dtype)


def _plain(kind: str, g: Graph, e: Any, *inputs: Any) -> str:
    if kind in ("And", "Or", "Xor", "Not") and _dtype(e) != np.bool_:
        kind = f"Bitwise{kind}"
    return g.op(kind, *inputs)


_RENAMED = {
    "add_any": "Add",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_ALIKE = "add sub mul div neg abs exp log tanh sqrt pow max min sign floor ceil erf sin cos"
_ALIKE += " and or xor not"
for _name, _kind in ({name: name.title() for name in _ALIKE.split()} | _RENAMED).items():
    RULES[_name] = functools.partial(_plain, _kind)

RULES |= {
    "ne": lambda g, e, a, b: g.op("Not", g.op("Equal", a, b)),
    "rem": lambda g, e, a, b: g.op("Mod", a, b, fmod=1),
    "log1p": lambda g, e, x: g.op("Log", g.op("Add", x, _ONE)),
    "expm1": lambda g, e, x: g.op("Sub", g.op("Exp", x), _ONE),
    "erfc": lambda g, e, x: g.op("Sub", _ONE, g.op("Erf", x)),
    "rsqrt": lambda g, e, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "square": lambda g, e, x: g.op("Mul", x, x),
    "round": lambda g, e, x: g.op("Round", x),
    "is_finite": lambda g, e, x: g.op("Less", g.op("Abs", x), np.float32("inf")),
    "integer_pow": lambda g, e, x: g.op("Pow", x, np.array(e.params["y"], _dtype(e))),
    "clamp": lambda g, e, low, x, high: g.op("Min", g.op("Max", x, low), high),
    "convert_element_type": lambda g, e, x: g.cast(x, _dtype(e)),
    "transpose": lambda g, e, x: g.transpose(x, e.params["permutation"]),
    "concatenate": lambda g, e, *parts: g.op("Concat", *parts, axis=e.params["dimension"]),
    "tile": lambda g, e, x: g.op("Tile", x, g.sizes(e.params["reps"])),
}


@_rule("stop_gradient", "copy", "optimization_barrier", "device_put", "name")
def _same(g: Graph, e: Any, *inputs: Any) -> Any:
    return list(inputs)


@_rule("reshape", "squeeze")
def _reshape(g: Graph, e: Any, x: Any) -> str:
    return g.reshape(
        g.transpose(x, e.params.get("dimensions") or ()) if e.primitive.name == "reshape" else x,
        _shape(e),
    )


@_rule("broadcast_in_dim")
def _broadcast(g: Graph, e: Any, x: Any) -> str:
    sizes = dict(zip(e.params["broadcast_dimensions"], _shape(e, 0), strict=True))
    spaced = g.reshape(x, [sizes.get(axis, 1) for axis in range(len(_shape(e)))])
    return g.op("Expand", spaced, g.sizes(_shape(e)))


@_rule("iota")
def _iota(g: Graph, e: Any) -> str:
    numbers = g.cast(g.count_along(_shape(e), e.params["dimension"]), _dtype(e))
    return g.op("Expand", numbers, g.sizes(_shape(e)))


@_rule("select_n")
def _select(g: Graph, e: Any, which: Any, *cases: Any) -> Any:
    working = "int32" if _dtype(e) == np.bool_ else _dtype(e)
    result, *others = (g.cast(case, working) for case in cases)
    for number, case in enumerate(others, 1):
        result = g.op(
            "Where", g.op("Equal", g.cast(which, "int32"), np.int32(number)), case, result
        )
    return g.cast(result, _dtype(e))


def _cut(g: Graph, x: Any, starts: Any, ends: Any, axes: Any, steps: Any = None) -> str:
    return g.op("Slice", x, *map(g.sizes, (starts, ends, axes, steps or [1] * len(axes))))


@_rule("slice")
def _slice(g: Graph, e: Any, x: Any) -> str:
    starts, ends, steps = (e.params[k] for k in ("start_indices", "limit_indices", "strides"))
    return _cut(g, x, starts, ends, range(len(starts)), steps)


@_rule("rev")
def _reverse(g: Graph, e: Any, x: Any) -> str:
    count = len(axes := e.params["dimensions"])
    return _cut(g, x, [-1] * count, [-(2**62)] * count, axes, [-1] * count)


@_rule("split", "unstack")
def _split(g: Graph, e: Any, x: Any) -> list[str]:
    axis, sizes = e.params["axis"], e.params.get("sizes", [1] * len(e.outvars))
    return [
        g.reshape(_cut(g, x, [end - size], [end], [axis]), out.aval.shape)
        for out, size, end in zip(e.outvars, sizes, np.cumsum(sizes), strict=True)
    ]


@_rule("stack")
def _stack(g: Graph, e: Any, *parts: Any) -> str:
    axis = e.params["axis"]
    return g.op("Concat", *(g.op("Unsqueeze", x, g.sizes([axis])) for x in parts), axis=axis)


@_rule("pad")
def _pad(g: Graph, e: Any, x: Any, value: Any) -> str:
    before, after, between = zip(*e.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError
    return g.op("Pad", x, g.sizes(before + after), value)


_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


@_rule(*(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(g: Graph, e: Any, x: Any) -> str:
    kind = f"Reduce{_REDUCTIONS[e.primitive.name.removeprefix('reduce_')]}"
    x = g.cast(x, "int32") if _dtype(e) == np.bool_ else x
    reduced = g.op(kind, x, g.sizes(e.params["axes"]), keepdims=0, noop_with_empty_axes=1)
    return g.cast(reduced, _dtype(e))


@_rule("argmax", "argmin")
def _best(g: Graph, e: Any, x: Any) -> str:
    kind = "ArgMax" if e.primitive.name == "argmax" else "ArgMin"
    return g.cast(g.op(kind, g.cast(x, "float32"), axis=e.params["axes"][0], keepdims=0), "int32")


@_rule("cumsum")
def _running_sum(g: Graph, e: Any, x: Any) -> str:
    return g.op("CumSum", x, np.int64(e.params["axis"]), reverse=int(e.params["reverse"]))


@_rule("dot_general")
def _product(g: Graph, e: Any, *operands: Any) -> str:
    (summed, shared), matrices = e.params["dimension_numbers"], []
    for side, x in enumerate(operands):
        shape = _shape(e, side)
        free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *shared[side])]
        groups = [[axis] for axis in shared[side]]
        groups += [summed[side], free] if side else [free, summed[side]]
        x = g.transpose(g.cast(x, _dtype(e)), [axis for group in groups for axis in group])
        matrices.append(g.reshape(x, [math.prod(shape[k] for k in group) for group in groups]))
    return g.reshape(g.op("MatMul", *matrices), _shape(e))


def _pads(pairs: Any) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in pairs]


@_rule("conv_general_dilated")
def _convolution(g: Graph, e: Any, x: Any, kernel: Any) -> Any:
    p = e.params
    if p["batch_group_count"] > 1 or max(p["lhs_dilation"]) > 1:
        raise NotImplementedError
    of_input, of_kernel, of_output = p["dimension_numbers"]
    result = g.op(
        "Conv",
        g.transpose(x, of_input),
        g.transpose(kernel, of_kernel),
        strides=p["window_strides"],
        pads=_pads(p["padding"]),
        dilations=p["rhs_dilation"],
        group=p["feature_group_count"],
    )
    return g.transpose(result, np.argsort(of_output).tolist())


@_rule("reduce_window_max", "reduce_window_sum")
def _pool(g: Graph, e: Any, x: Any) -> str:
    p, shape = e.params, _shape(e, 0)
    plan = list(zip(p["window_dimensions"], p["window_strides"], p["padding"], strict=True))
    first = next((k for k, one in enumerate(plan) if one != (1, 1, (0, 0))), len(plan) - 1)
    if max(p["base_dilation"] + p["window_dilation"]) > 1:
        raise NotImplementedError
    sides, strides, padding = zip(*plan[first:], strict=True)
    x = g.reshape(x, [math.prod(shape[:first]), 1, *shape[first:]])
    options: dict[str, Any] = {"kernel_shape": sides, "strides": strides, "pads": _pads(padding)}
    if e.primitive.name == "reduce_window_max":
        return g.reshape(g.op("MaxPool", x, **options), _shape(e))
    means = g.op("AveragePool", x, count_include_pad=1, **options)
    return g.reshape(g.op("Mul", means, np.float32(math.prod(sides))), _shape(e))


def _take(g: Graph, x: Any, shape: Any, places: list[Any], out: Any) -> str:
    """The elements at these places along each axis, which broadcast to the shape `out`."""
    flat: Any = np.int64(0)
    for size, place in zip(shape, places, strict=True):
        flat = g.op("Add", g.op("Mul", flat, g.reshape(g.sizes([size]), ())), place)
    return g.op("Gather", g.reshape(x, [math.prod(shape)]), g.op("Expand", flat, g.sizes(out)))


def _inside(g: Graph, start: Any, last: Any) -> str:
    return g.op("Clip", g.cast(start, "int64"), np.int64(0), g.reshape(g.sizes([last]), ()))


@_rule("dynamic_slice")
def _window(g: Graph, e: Any, x: Any, *starts: Any) -> str:
    shape, out = _shape(e, 0), _shape(e)
    places = [
        g.op("Add", _inside(g, start, shape[axis] - out[axis]), g.count_along(out, axis))
        for axis, start in enumerate(starts)
    ]
    return _take(g, x, shape, places, out)


@_rule("gather")
def _gather(g: Graph, e: Any, x: Any, indices: Any) -> str:
    """Indices out of range are moved inside."""
    numbers, sizes = e.params["dimension_numbers"], e.params["slice_sizes"]
    shape, out = _shape(e, 0), _shape(e)
    outer = [axis for axis in range(len(out)) if axis not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    along = dict(
        zip([k for k in range(len(shape)) if k not in dropped], numbers.offset_dims, strict=True)
    )
    for axis, of_indices in zip(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
    ):
        along[axis] = outer[of_indices]
    places: list[Any] = [
        g.count_along(out, along[k]) if k in along else np.int64(0) for k in range(len(shape))
    ]
    spaced = [size if axis in outer else 1 for axis, size in enumerate(out)]
    for column, axis in enumerate(numbers.start_index_map):
        start = g.reshape(_cut(g, indices, [column], [column + 1], [-1]), spaced)
        places[axis] = g.op("Add", places[axis], _inside(g, start, shape[axis] - sizes[axis]))
    return _take(g, x, shape, places, out)
