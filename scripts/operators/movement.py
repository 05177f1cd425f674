"""Operators that move, pick or make elements."""

import numpy as np
from model_writer import table

from .case import EVERY_TYPE, RUNS, Case, Draw, Tensor, forms, given


@forms("CONCATENATION", EVERY_TYPE)
def concatenation(draw: Draw, _: str, dtype: str) -> Case:
    first = draw.input(dtype, draw.shape(1, 7))
    axis, parts = draw.axis(len(first.shape)), [first]
    for _part in range(draw.integer(0, 3)):
        shape = list(first.shape)
        shape[axis] = draw.integer(0, 4)
        parts.append(draw.input(dtype, shape) if dtype == "uint8" else draw.sibling(first, shape))
    return Case(parts, [first.like()], table("ConcatenationOptions", axis=axis))


@forms("PACK", EVERY_TYPE)
def pack(draw: Draw, _: str, dtype: str) -> Case:
    x, count = draw.input(dtype, draw.shape(0, 7)), draw.integer(1, 4)
    options = table("PackOptions", valuesCount=count, axis=draw.axis(len(x.shape) + 1))
    return Case([draw.sibling(x, x.shape) for _ in range(count)], [x.like()], options)


@forms("UNPACK SPLIT SPLIT_V", EVERY_TYPE)
def split(draw: Draw, operator: str, dtype: str) -> Case:
    shape, count = draw.shape(1), draw.integer(1, 4)
    axis, sizes = draw.axis(len(shape)), [draw.integer(1, 3) for _ in range(count)]
    shape[axis] = {"UNPACK": count, "SPLIT": count * sizes[0], "SPLIT_V": sum(sizes)}[operator]
    x = draw.input(dtype, shape)
    results = [x.like() for _ in range(count)]
    if operator == "UNPACK":
        return Case([x], results, table("UnpackOptions", num=count, axis=axis))
    if operator == "SPLIT":
        return Case([draw.parameter(axis), x], results, table("SplitOptions", numSplits=count))
    if draw.chance():
        sizes[draw.axis(count)] = -1
    return Case([x, draw.parameter(sizes), draw.parameter(axis)], results, table("SplitVOptions", numSplits=count))


@forms("RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE REVERSE_V2 TILE BROADCAST_TO ZEROS_LIKE SHAPE", EVERY_TYPE)
def rearrange(draw: Draw, operator: str, dtype: str) -> Case:
    shape = draw.shape(1, 6)
    rank, order = len(shape), draw.rng.permutation(len(shape)).tolist()
    x = draw.input(dtype, draw.narrowed(shape) if operator in ("BROADCAST_TO", "SQUEEZE") else shape)
    if operator == "SHAPE":
        return Case([x], [Tensor("int32")], table("ShapeOptions", outType=2))
    if operator == "SQUEEZE":
        axes = [axis for axis, size in enumerate(x.shape) if size == 1 and draw.chance()]
        return Case([x], [x.like()], table("SqueezeOptions", squeezeDims=axes))
    first = draw.integer(0, rank - 1)
    parameters = {
        "RESHAPE": [[-1 if axis == first else shape[axis] for axis in order]],
        "EXPAND_DIMS": [draw.axis(rank + 1)],
        "TRANSPOSE": [[axis - rank * draw.chance(0.2) for axis in order]],
        "REVERSE_V2": [list(range(first, draw.integer(first + 1, rank)))],
        "TILE": [[draw.integer(1, 2) for _ in shape]],
        "BROADCAST_TO": [shape],
        "ZEROS_LIKE": [],
    }[operator]
    assert isinstance(parameters, list)
    return Case([x, *map(draw.parameter, parameters)], [x.like()])


@forms("SLICE", EVERY_TYPE)
def slice_(draw: Draw, _: str, dtype: str) -> Case:
    x, index = draw.input(dtype, draw.shape(1)), draw.choice("int32", "int64")
    begin = [draw.integer(0, size - 1) for size in x.shape]
    sizes = [draw.choice(-1, draw.integer(1, size - start)) for size, start in zip(x.shape, begin, strict=True)]
    return Case([x, draw.parameter(begin, index), draw.parameter(sizes, index)], [x.like()])


@forms("STRIDED_SLICE", EVERY_TYPE)
def strided_slice(draw: Draw, _: str, dtype: str) -> Case:
    x = draw.input(dtype, draw.shape(1, 4))
    options, entries = table("StridedSliceOptions"), list[tuple[int, int, int]]()
    ellipsis = draw.integer(0, 3 * len(x.shape))
    for axis, size in enumerate(x.shape):
        if axis == 0 and draw.chance(0.2):
            options.newAxisMask |= 1
            entries.append((0, 0, 1))
        bit, step = 1 << len(entries), draw.choice(1, 1, 2, 3, -1, -2)
        low, high = draw.integer(0, size // 2), draw.choice(size + 2, draw.integer(size // 2 + 1, size))
        begin, end = (low, high) if step > 0 else (high, low - size - 1)
        if axis == ellipsis:
            options.ellipsisMask |= bit
        elif draw.chance(0.2):
            options.shrinkAxisMask |= bit
            begin = draw.axis(size)
            end, step = begin + 1, 1
        else:
            options.beginMask |= bit * draw.chance(0.3)
            options.endMask |= bit * draw.chance(0.3)
        entries.append((begin, end, step))
    return Case([x, *map(draw.parameter, zip(*entries, strict=True))], [x.like()], options)


@forms("PAD PADV2 MIRROR_PAD", EVERY_TYPE)
def pad(draw: Draw, operator: str, dtype: str) -> Case:
    x, mode = draw.input(dtype, draw.shape(1)), draw.integer(0, 1)
    most = [min(2, size - 1 + mode) if operator == "MIRROR_PAD" else 2 for size in x.shape]
    paddings = draw.parameter([[draw.integer(0, n), draw.integer(0, n)] for n in most], draw.choice("int32", "int64"))
    fill = [draw.perhaps_constant(draw.sibling(x, ()), 0.7)] if operator == "PADV2" else []
    return Case(
        [x, paddings, *fill],
        [x.like()],
        table("MirrorPadOptions", mode=mode) if "MIRROR" in operator else None,
    )


@forms("SPACE_TO_DEPTH DEPTH_TO_SPACE", EVERY_TYPE)
def depth_move(draw: Draw, operator: str, dtype: str) -> Case:
    (n, h, w, c), block = draw.shape(4, 4), 2 if draw.small else draw.integer(1, 3)
    x = draw.input(dtype, [n, h * block, w * block, c] if operator == "SPACE_TO_DEPTH" else [n, h, w, c * block**2])
    return Case([x], [x.like()], table(operator.title().replace("_", "") + "Options", blockSize=block))


@forms("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", EVERY_TYPE)
def batch_move(draw: Draw, operator: str, dtype: str) -> Case:
    shape = draw.shape(3, 4)
    block = [draw.integer(1, 3) for _ in shape[1:-1]]
    margins = []
    for axis, part in enumerate(block, 1):
        before = draw.integer(0, shape[axis] * part - 1) % 4
        margins.append([before, draw.integer(0, shape[axis] * part - 1 - before) % 4])
        if operator == "SPACE_TO_BATCH_ND":
            shape[axis] = shape[axis] * part - sum(margins[-1])
        else:
            shape[0] *= part
    x = draw.input(dtype, shape)
    return Case([x, draw.parameter(block), draw.parameter(margins)], [x.like()])


@forms("GATHER GATHER_ND", EVERY_TYPE)
def gather(draw: Draw, operator: str, dtype: str) -> Case:
    x, index = draw.input(dtype, draw.shape(1, 4)), draw.choice("int16", "int32", "int32", "int64")
    axis = draw.integer(0, len(x.shape) - 1)
    if operator == "GATHER":
        batch = draw.choice(0, draw.integer(0, axis))
        indices = draw.rng.integers(0, x.shape[axis], (RUNS, *x.shape[:batch], *draw.shape(0, 2)))
        options = table("GatherOptions", axis=axis - len(x.shape) * draw.chance(), batchDims=batch)
    else:
        indices, options = (
            draw.rng.integers(0, x.shape[: axis + 1], (RUNS, *draw.shape(0, 2), axis + 1)),
            None,
        )
    return Case([x, draw.perhaps_constant(given(indices.astype(index)))], [x.like()], options)


@forms("EMBEDDING_LOOKUP", "float32 int8 hybrid")
def embedding_lookup(draw: Draw, _: str, kind: str) -> Case:
    rows = draw.input("int8" if kind == "hybrid" else kind, draw.shape(2, 3)).constant()
    indices = given(draw.rng.integers(0, rows.shape[0], (RUNS, draw.size())).astype("int32"))
    if kind == "hybrid":
        rows.quantization = (rows.scale * draw.rng.uniform(0.5, 2, draw.choice(1, rows.shape[0])), 0)
    return Case([indices, rows], [Tensor("float32") if kind == "hybrid" else rows.like()])


@forms("DYNAMIC_UPDATE_SLICE", EVERY_TYPE)
def update_slice(draw: Draw, _: str, dtype: str) -> Case:
    x = draw.input(dtype, draw.shape(1))
    start = given(draw.rng.integers(-1, 4, (RUNS, len(x.shape))).astype(draw.choice("int32", "int64")))
    update = draw.sibling(x, [draw.integer(1, size) for size in x.shape])
    return Case([x, update, draw.perhaps_constant(start)], [x.like()])


@forms("FILL", EVERY_TYPE)
def fill(draw: Draw, _: str, dtype: str) -> Case:
    value = draw.input(dtype, ())
    return Case([draw.parameter(draw.shape(1), draw.choice("int32", "int64")), value], [value.like()])


@forms("RANGE", "float32 int32 int64")
def range_(draw: Draw, _: str, dtype: str) -> Case:
    start, step = draw.rng.uniform(-9, 9), draw.rng.uniform(1, 4) * draw.choice(1, -1)
    bounds = np.array([start, start + step * draw.rng.uniform(2, 20), step], dtype)
    operands = [given(np.array([bound] * RUNS)) for bound in bounds]
    return Case(operands, [Tensor(dtype)])


@forms("ONE_HOT", "float32 int8 uint8 int32 int64 bool")
def one_hot(draw: Draw, _: str, dtype: str) -> Case:
    shape, depth, on = draw.shape(0, 3), draw.size(), draw.input(dtype, ())
    indices = given(draw.rng.integers(-1, depth + 1, (RUNS, *shape)).astype(draw.choice("int32", "int64")))
    values = [draw.perhaps_constant(x, 0.7) for x in (on, draw.sibling(on, ()))]
    options = table("OneHotOptions", axis=draw.integer(-1, len(shape)))
    return Case([indices, draw.parameter(depth), *values], [on.like()], options)
