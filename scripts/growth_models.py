"""Graphs of any size that tempt a compiler to grow faster than they do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from model_writer import ModelWriter, table

Quantization = tuple[Any, int] | None


def floats(w: ModelWriter, *shape: int) -> int:
    return w.tensor("", "float32", shape)


def numbers(w: ModelWriter, values: Any) -> int:
    return w.constant("", np.array(values, np.int32))


def apply(
    w: ModelWriter,
    name: str,
    inputs: list[int],
    shape: Sequence[int] = (16,),
    options: Any = None,
    dtype: str = "float32",
    quantization: Quantization = None,
) -> int:
    result = w.tensor("", dtype, shape, quantization)
    w.operator(name, inputs, [result], options)
    return result


def finish(w: ModelWriter, inputs: list[int], outputs: list[int]) -> None:
    w.graph.inputs, w.graph.outputs = inputs, outputs


def squares(w: ModelWriter, size: int) -> None:
    x = y = floats(w, 16)
    for _ in range(size):
        y = apply(w, "MUL", [y, y])
    finish(w, [x], [y])


def quantized_squares(w: ModelWriter, size: int) -> None:
    x = y = w.tensor("", "int8", [64], (0.05, 0))
    for i in range(size):
        y = apply(w, "MUL", [y, y], [64], None, "int8", (0.05 + i * 1e-6, i % 7))
    finish(w, [x], [y])


def stack_then_slice(w: ModelWriter, size: int) -> None:
    x = y = floats(w, 16)
    flat, begin, length = numbers(w, [32]), numbers(w, [3]), numbers(w, [16])
    for _ in range(size // 4):
        pairs = apply(w, "PACK", [y, apply(w, "MUL", [y, y])], [16, 2], table("PackOptions", valuesCount=2, axis=1))
        y = apply(w, "SLICE", [apply(w, "RESHAPE", [pairs, flat], [32]), begin, length])
    finish(w, [x], [y])


def concat_of_inputs(w: ModelWriter, size: int) -> None:
    parts = [floats(w, 4, 3) for _ in range(size)]
    finish(w, parts, [apply(w, "CONCATENATION", parts, [4, 3 * size], table("ConcatenationOptions", axis=1))])


def concat_of_results(w: ModelWriter, size: int) -> None:
    x = floats(w, 16)
    parts = [apply(w, "MUL", [x, w.constant("", np.full(16, i, np.float32))]) for i in range(size)]
    finish(w, [x], [apply(w, "CONCATENATION", parts, [16 * size], table("ConcatenationOptions"))])


def rescaling_concat(w: ModelWriter, size: int) -> None:
    parts = [w.tensor("", "uint8", [2, 8], (0.01 + i * 1e-5, i % 256)) for i in range(size)]
    options = table("ConcatenationOptions", axis=1)
    finish(w, parts, [apply(w, "CONCATENATION", parts, [2, 8 * size], options, "uint8", (0.1, 128))])


def growing_concat(w: ModelWriter, size: int) -> None:
    x = y = floats(w, 16)
    for i in range(size):
        y = apply(w, "CONCATENATION", [x, y], [16 * (i + 2)], table("ConcatenationOptions"))
    finish(w, [x], [y])


def unstack_then_stack(w: ModelWriter, size: int) -> None:
    x, rows = floats(w, size, 16), [floats(w, 16) for _ in range(size)]
    w.operator("UNPACK", [x], rows, table("UnpackOptions", num=size))
    finish(w, [x], [apply(w, "PACK", rows[::-1], [16, size], table("PackOptions", valuesCount=size, axis=1))])


def sum_of_inputs(w: ModelWriter, size: int) -> None:
    terms = [floats(w, 16) for _ in range(size)]
    finish(w, terms, [apply(w, "ADD_N", terms)])


def many_ports(w: ModelWriter, size: int) -> None:
    inputs = [floats(w, 16) for _ in range(size)]
    finish(w, inputs, [apply(w, "NEG", [x]) for x in inputs])


def nested_skips(w: ModelWriter, size: int) -> None:
    """Tensors of many sizes that are all alive at once, with short-lived ones between them."""
    x, kept = floats(w, 16), []
    y, axis, repeats = x, numbers(w, [0]), [numbers(w, [count]) for count in range(1, 38)]
    for i in range(size // 4):
        kept.append(apply(w, "TILE", [apply(w, "SQUARE", [y]), repeats[i * 11 % 37]], [16 * (i * 11 % 37 + 1)]))
        kept[-1] = apply(w, "SOFTMAX", [kept[-1]], [-1], table("SoftmaxOptions", beta=1.0))
        y = apply(w, "ADD", [y, apply(w, "SUM", [kept[-1], axis], [])])
    for skip in reversed(kept):
        y = apply(w, "SOFTMAX", [apply(w, "ADD", [y, apply(w, "REDUCE_MAX", [skip, axis], [])])])
    finish(w, [x], [y])


def convolutions(w: ModelWriter, size: int) -> None:
    rng = np.random.default_rng(0)
    x = y = w.tensor("", "int8", [1, 4, 4, 8], (0.05, 0))
    options = table("Conv2DOptions", strideH=1, strideW=1)
    for i in range(size):
        weights = w.constant("", rng.integers(-127, 128, (8, 3, 3, 8), np.int8), (0.002, 0))
        y = apply(w, "CONV_2D", [y, weights, -1], [1, 4, 4, 8], options, "int8", (0.05 + i * 1e-6, i % 7))
    finish(w, [x], [y])


def shared_weights(w: ModelWriter, size: int) -> None:
    weights = w.constant("", np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8), (0.001, 120))
    x = y = w.tensor("", "uint8", [1, 512], (0.05, 128))
    for _ in range(size):
        y = apply(
            w, "FULLY_CONNECTED", [y, weights, -1], [1, 512], table("FullyConnectedOptions"), "uint8", (0.05, 128)
        )
    finish(w, [x], [y])


def shared_tables(w: ModelWriter, size: int) -> None:
    """Each 16-bit tangent is a table of 128 KiB."""
    inputs = [w.tensor("", "int16", [16], (2**-12, 0)) for _ in range(size)]
    finish(w, inputs, [apply(w, "TANH", [x], [16], None, "int16", (2**-15, 0)) for x in inputs])


def variables(w: ModelWriter, size: int) -> None:
    x = y = floats(w, 16)
    for i in range(size // 4):
        handle = apply(w, "VAR_HANDLE", [], [], table("VarHandleOptions", container="", sharedName=str(i)), "resource")
        y = apply(w, "ADD", [y, apply(w, "READ_VARIABLE", [handle])])
        w.operator("ASSIGN_VARIABLE", [handle, y], [])
    finish(w, [x], [y])


def branches(w: ModelWriter, size: int) -> None:
    condition, x = w.tensor("", "bool", []), floats(w, 16)
    y = x
    for _ in range(size):
        y = apply(w, "IF", [condition, y], options=table("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2))
    finish(w, [condition, x], [y])
    for name in ("NEG", "ABS"):
        w.begin(name)
        x = floats(w, 16)
        finish(w, [x], [apply(w, name, [x])])


MODELS = [
    squares,
    quantized_squares,
    stack_then_slice,
    concat_of_inputs,
    concat_of_results,
    rescaling_concat,
    growing_concat,
    unstack_then_stack,
    sum_of_inputs,
    many_ports,
    nested_skips,
    convolutions,
    shared_weights,
    shared_tables,
    variables,
    branches,
]
