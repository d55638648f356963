"""An ONNX graph under construction, whose batch size is only known when it runs."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 9


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Runtimes lack many operators for narrow integers and floats."""
    dtype = np.dtype(dtype)
    return dtype if dtype.kind == "b" else np.dtype("int32" if dtype.kind in "iu" else "float32")


class Graph:
    """A value is the name of a node's output, or a constant. A size is an int or `k * batch`."""

    def __init__(self, batch: Any, an_input: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"v{number}" for number in itertools.count())
        self._batch, self._count = batch, self.op("Shape", an_input, end=1)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return str(self.constants[-1].name)

    def op(self, kind: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        names, out = list(map(self._name, inputs)), out or next(self._names)
        self.nodes.append(helper.make_node(kind, names, [out], **attributes))
        return out

    def cast(self, value: Any, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, sizes: Sequence[Any]) -> Any:
        """A vector of int64."""
        fixed = np.array([x if isinstance(x, int | np.integer) else 0 for x in sizes], np.int64)
        factors = [0 if isinstance(x, int | np.integer) else x // self._batch for x in sizes]
        if not any(factors):
            return fixed
        return self.op("Add", self.op("Mul", self._count, np.array(factors, np.int64)), fixed)

    def reshape(self, value: Any, shape: Sequence[Any]) -> str:
        return self.op("Reshape", value, self.sizes(shape), allowzero=1)

    def transpose(self, value: Any, order: Sequence[int]) -> Any:
        order = list(map(int, order))
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)

    def count_along(self, shape: Sequence[Any], axis: int) -> str:
        """0, 1, 2... in int64 along one axis, and of size 1 along the others."""
        end = self.reshape(self.sizes([shape[axis]]), ())
        numbers = self.op("Range", np.int64(0), end, np.int64(1))
        return self.reshape(numbers, [size if k == axis else 1 for k, size in enumerate(shape)])

    def model(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """Leaves out what no output depends on."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = [constant for constant in self.constants if constant.name in needed]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "policy", inputs, outputs, constants),
            producer_name="canter",
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
