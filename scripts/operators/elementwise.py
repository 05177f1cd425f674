"""Operators that work element by element."""

from dataclasses import replace

import numpy as np
from model_writer import table

from .case import EVERY_TYPE, QUANTIZED, RUNS, Case, Draw, Tensor, forms

EXACT = "ABS NEG SIGN SQUARE SQRT RSQRT CEIL FLOOR ROUND RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU"
ROUNDED = "HARD_SWISH EXP LOG SIN COS ELU GELU LOGISTIC TANH"


def tolerance(dtype: str) -> float:
    """For floats that are summed, or go through a transcendental function."""
    return 2e-3 if dtype == "float16" else 2e-6


@forms("LOGICAL_NOT", "bool")
@forms("ABS NEG SIGN", "int32 int64")
@forms(f"{EXACT} {ROUNDED}", f"float32 float16 {QUANTIZED}")
def unary(draw: Draw, operator: str, dtype: str) -> Case:
    x, y = draw.input(dtype, draw.shape(0, 8) if draw.small or draw.chance() else [700]), draw.result(dtype)
    assert x.data is not None
    if operator in ("SQRT", "RSQRT", "LOG"):
        x.data = np.maximum(x.data, x.zero_point) if x.quantization else np.abs(x.data)
    if operator == "ROUND" and not x.quantization:
        x.data = np.round(x.data * 4) / 4
    if operator in ("LOGISTIC", "TANH") and x.quantization:
        unsigned = dtype == "uint8"
        y.quantization = (1 / 256, 128 * unsigned - 128) if operator == "LOGISTIC" else (1 / 128, 128 * unsigned)
        if dtype == "int16":
            y.quantization = (2**-15, 0)
            x.quantization = (draw.choice(x.scale, x.scale, 2**-12, 2**-11), 0)
    draw.add_extremes(x)
    options = {
        "LEAKY_RELU": table("LeakyReluOptions", alpha=draw.choice(0.2, 0.01, 1.5, -0.3)),
        "GELU": table("GeluOptions", approximate=draw.chance()),
    }
    return Case([x], [y], options.get(operator), tolerance(dtype) if operator in ROUNDED.split() else 0)


def pair(draw: Draw, dtype: str) -> tuple[Tensor, Tensor]:
    shape = draw.shape(0, draw.choice(4, 6))
    a, b = (
        draw.input(dtype, shape if draw.chance(0.7) else draw.narrowed(shape)),
        draw.input(dtype, draw.narrowed(shape)),
    )
    draw.add_extremes(a)
    draw.add_extremes(b)
    return a, b


@forms("LOGICAL_AND LOGICAL_OR", "bool")
@forms("POW", "float32 int32")
@forms("ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE", EVERY_TYPE.removesuffix("bool"))
def binary(draw: Draw, operator: str, dtype: str) -> Case:
    (a, b), y = pair(draw, dtype), draw.result(dtype, 30 if operator == "SQUARED_DIFFERENCE" else 8)
    assert a.data is not None and b.data is not None
    if operator in ("MAXIMUM", "MINIMUM"):
        b.quantization = y.quantization = a.quantization
    if operator.startswith("FLOOR"):
        a.quantization = b.quantization = y.quantization = None
    if operator in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        b.data = np.where(b.data == b.zero_point, b.data + 1, b.data)
    if operator == "DIV" and a.quantization:
        # LiteRT is wrong for quotients near zero.
        a.data = np.where(
            np.abs(a.data.astype(int) - a.zero_point) < np.iinfo(dtype).max // 8, np.iinfo(dtype).max, a.data
        )
        y.quantization = (a.scale / b.scale / 30, y.zero_point)
    if operator == "POW":
        a.data, b.data = (np.abs(a.data), b.data) if dtype == "float32" else (a.data % 9 - 4, b.data % 7)
    options = None
    if operator in ("ADD", "SUB", "MUL", "DIV"):
        options = table(f"{operator.title()}Options", fusedActivationFunction=draw.activation())
        if dtype == "int16" and operator in ("ADD", "SUB") and draw.chance(0.3):
            options.potScaleInt16 = draw.chance()
            b = draw.input(dtype, a.shape)
            a.quantization, b.quantization, y.quantization = (
                (2**-12, 0),
                (2.0 ** -draw.integer(12, 15), 0),
                (2**-12, 0),
            )
    return Case([a, draw.perhaps_constant(b)], [y], options, tolerance(dtype) if operator == "POW" else 0)


@forms("PRELU", f"float32 {QUANTIZED}")
def prelu(draw: Draw, _: str, dtype: str) -> Case:
    x = draw.input(dtype, draw.shape(1, 4))
    slopes = draw.input("int8" if dtype == "int16" else dtype, draw.narrowed(x.shape), 1)
    if dtype == "int16":
        slopes.quantization = (slopes.scale, 0)
    return Case([x, draw.perhaps_constant(slopes, 0.8)], [draw.result(dtype)])


@forms("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", EVERY_TYPE)
def comparison(draw: Draw, _: str, dtype: str) -> Case:
    a, b = pair(draw, dtype)
    if draw.chance() and dtype != "bool":
        assert a.data is not None and b.data is not None
        a.data, b.data = (draw.rng.integers(0, 4, x.shape).astype(dtype) for x in (a.data, b.data))
        b.quantization = a.quantization
    return Case([a, draw.perhaps_constant(b)], [Tensor("bool")])


@forms("ADD_N", "float32 int32")
def add_n(draw: Draw, _: str, dtype: str) -> Case:
    shape = draw.shape()
    return Case([draw.input(dtype, shape) for _ in range(draw.integer(2, 5))], [Tensor(dtype)], None, tolerance(dtype))


@forms("SELECT SELECT_V2", EVERY_TYPE)
def select(draw: Draw, operator: str, dtype: str) -> Case:
    a = draw.input(dtype, draw.shape(1))
    if operator == "SELECT":
        condition, other = draw.choice(a.shape, a.shape[:1], ()), a.shape
    else:
        condition, other = draw.narrowed(a.shape), draw.narrowed(a.shape)
    return Case([draw.input("bool", condition), a, draw.sibling(a, other)], [a.like()])


@forms("CAST", f"{EVERY_TYPE} uint32")
def cast(draw: Draw, _: str, dtype: str) -> Case:
    x, target = draw.input(dtype, draw.shape(), 100), draw.choice(*EVERY_TYPE.split(), "uint32")
    assert x.data is not None
    if dtype.startswith("float") and target.startswith("uint"):
        x.data = np.abs(x.data)
    return Case([replace(x, quantization=None)], [Tensor(target)])


def along_an_axis(draw: Draw, x: Tensor, shape: list[int]) -> None:
    """Now and then gives `x` a scale for each index along some axis."""
    if x.quantization and shape and draw.chance(0.3):
        x.axis = draw.integer(0, len(shape) - 1)
        x.quantization = (x.scale * draw.rng.uniform(0.5, 2, shape[x.axis]), x.zero_point)


@forms("QUANTIZE", f"float32 {QUANTIZED} int32")
def quantize(draw: Draw, _: str, dtype: str) -> Case:
    shape = draw.shape()
    x, y = draw.input(dtype, shape), draw.result(draw.choice(*QUANTIZED.split()))
    if dtype == "int32":
        x.quantization = (0.03, 0)
    elif dtype == "int16" and draw.chance(0.2):
        y = Tensor("int32", (), (x.scale / 3, 0))
    elif dtype == "float32":
        y.shape = shape
        along_an_axis(draw, y, shape)
        if draw.chance(0.3):
            x.data = ((draw.rng.integers(-200, 200, (RUNS, *shape)) / 2) * np.min(y.scale)).astype(dtype)
    return Case([x], [y])


@forms("DEQUANTIZE", f"float16 {QUANTIZED}")
def dequantize(draw: Draw, _: str, dtype: str) -> Case:
    shape = draw.shape()
    x = draw.input(dtype, shape)
    along_an_axis(draw, x, shape)
    return Case([x], [Tensor("float32")])
