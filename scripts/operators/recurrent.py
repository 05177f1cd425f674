"""Recurrent operators, and detection post-processing."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers
from model_writer import table

from .case import Case, Draw, Tensor, forms
from .products import bias, data, weights

TANH = 4
# In the hybrid forms, a last bit may decide how a state is quantized.
TOLERANCES = {"float32": 1e-4, "hybrid": 3e-2}


@forms("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 hybrid int8 int16 float32_extras hybrid_extras int8_extras")
def lstm(draw: Draw, _: str, name: str) -> Case:
    kind, _, extras = name.partition("_")
    coupled, peepholes, projects, normalizes = (bool(extras) and draw.chance() for _ in range(4))
    integer, time_major = kind.startswith("int"), draw.chance()
    batch, steps, features, cells = draw.integer(1, 3), draw.integer(1, 4), draw.size(), draw.size() + 1
    # LiteRT's integer peepholes run over the outputs instead of the cells.
    outputs = draw.size() if projects and not (integer and peepholes) else cells
    x = data(draw, kind, [*([steps, batch] if time_major else [batch, steps]), features])
    state = replace(draw.result(x.dtype, 1), shape=[batch, outputs], role="variable")
    cell = Tensor("float32", [batch, cells], role="variable")
    if integer:
        cell.dtype, cell.quantization = "int16", (2.0 ** -draw.integer(9, 15), 0)

    def matrix(rows: int, columns: int) -> Tensor:
        return weights(draw, kind, [rows, columns], None, columns**-0.5).constant()

    operands: list[Tensor | None] = [x, *[None] * 17, state, cell, *[None] * 4]
    bias_type = "int64" if kind == "int16" else "int32"
    for gate in range(coupled, 4):
        operands[1 + gate], operands[5 + gate] = (w := matrix(cells, features)), matrix(cells, outputs)
        operands[12 + gate] = bias(draw, x, w, cells, bias_type)
        if peepholes and gate != 2:
            peephole = draw.input("int16", [cells], 0.5) if integer else weights(draw, kind, [cells])
            operands[9 + min(gate, 2)] = peephole.constant()
        if normalizes:
            operands[20 + gate] = draw.input(cell.dtype, [cells], 1).constant()
    hidden = draw.result(x.dtype, 1) if projects else state.like()
    if projects:
        operands[16] = (w := matrix(outputs, cells))
        operands[17] = bias(draw, hidden, w, outputs) if draw.chance() else None
    options = table(
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=draw.choice(TANH, TANH, 1, 3) if extras and not integer else TANH,
        cellClip=draw.choice(0.0, 0.7, 10.0),
        projClip=draw.choice(0.0, 0.4) * projects,
        timeMajor=time_major,
        asymmetricQuantizeInputs=draw.chance(),
    )
    intermediates = [*(draw.result("int16", 8) for _ in range(4)), hidden] if integer else []
    intermediates = [replace(tensor, shape=[0]) for tensor in intermediates]
    y = replace(state.like(), shape=[*x.shape[:2], outputs])
    return Case(operands, [y], options, TOLERANCES.get(kind, 0), intermediates, micro_only=kind == "int16")


@forms("SVDF", "float32 hybrid int8 int8_state")
def svdf(draw: Draw, _: str, name: str) -> Case:
    kind = name.removesuffix("_state")
    batch, units, rank, memory = draw.integer(1, 3), draw.size(), draw.integer(1, 3), draw.integer(1, 5)
    x, shape = data(draw, kind, [batch, draw.size()]), [units * rank, memory]
    feature = weights(draw, kind, [units * rank, x.shape[1]], None, x.shape[1] ** -0.5).constant()
    time = (draw.input("int16", shape, 1) if name == "int8" else weights(draw, kind, shape)).constant()
    state = Tensor("float32", [batch, units * rank * memory], role="variable")
    if kind == "int8":
        state.dtype, state.quantization = time.dtype, (draw.result(time.dtype, 40).scale, 0)
    offsets = bias(draw, state, time, units, "int32") if draw.chance(0.8) else None
    activation = 1 if kind == "int8" else draw.activation()
    options = table(
        "SVDFOptions", rank=rank, fusedActivationFunction=activation, asymmetricQuantizeInputs=draw.chance()
    )
    y = replace(draw.result(x.dtype, 8), shape=[batch, units])
    return Case(
        [x, feature, time, offsets, state],
        [y],
        options,
        TOLERANCES["float32"],
        micro_only=name == "int8_state",
    )


@forms("TFLite_Detection_PostProcess", "float32 uint8")
def detection(draw: Draw, _: str, dtype: str) -> Case:
    boxes, classes = 6 + draw.size(), draw.integer(1, 4)
    anchors = draw.input(dtype, [boxes, 4], 1).constant()
    assert anchors.data is not None
    anchors.data = anchors.data // 2 + 100 if anchors.quantization else np.abs(anchors.data) + np.float32(0.1)
    anchors.quantization = anchors.quantization and (1 / 256, 0)
    regular = draw.chance()
    options = {
        # Fast mode leaves the rows past its count unwritten, so that all must be filled.
        "max_detections": draw.integer(1, 8 if regular else 2),
        "nms_score_threshold": 0.1 if regular else -9.0,
        "nms_iou_threshold": draw.choice(0.3, 0.6),
        "max_classes_per_detection": 1,
        "detections_per_class": draw.integer(1, 4),
        "use_regular_nms": regular,
        "num_classes": classes,
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
    }
    operands = [
        draw.input(dtype, [1, boxes, 4]),
        draw.input(dtype, [1, boxes, classes + draw.chance()], 1),
        anchors,
    ]
    results = [Tensor("float32") for _ in range(4)]
    return Case(operands, results, None, 1e-6, custom_options=bytes(flexbuffers.Dumps(options)))
