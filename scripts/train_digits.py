"""Trains and quantizes the classifier in examples/digits, and writes its sample input.

Needs numpy, scikit-learn, pillow and ai-edge-litert. The network:

    features = concat(relu(conv(image)), relu(dilated_conv(image)))
    gated    = features * logistic(conv_1x1(features))
    digit    = softmax(dense(stack(max_pool(gated), average_pool(gated))))
"""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from model_writer import ModelWriter, table
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits

Array = NDArray[Any]
Arrays = dict[str, Array]

FOLDER = Path(__file__).resolve().parent.parent / "examples" / "digits"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DILATIONS = {"near": 1, "far": 2}
BRANCH = 8
CHANNELS = BRANCH * len(DILATIONS)
POOLED = 4 * 4 * CHANNELS * 2
HELD_OUT = 360
PIXELS = (1 / 255, -128)
PROBABILITIES = (1 / 256, -128)


def patches(images: Array, dilation: int) -> Array:
    """The 3x3 neighbourhood of each pixel."""
    padded = np.pad(images[..., 0], [(0, 0), (dilation, dilation), (dilation, dilation)])
    offsets = range(0, 3 * dilation, dilation)
    return np.stack([padded[:, y : y + 8, x : x + 8] for y in offsets for x in offsets], -1)


def forward(parameters: Arrays, images: Array) -> Arrays:
    """Every activation, and each layer's input."""

    def dense(name: str, x: Array) -> Array:
        found[name + "/input"] = x
        return np.asarray(x @ parameters[name].T + parameters[name + "/bias"])

    found: Arrays = {}
    branches = [dense(name, patches(images, dilation)) for name, dilation in DILATIONS.items()]
    features = found["features"] = np.maximum(np.concatenate(branches, -1), 0)
    found["gate"] = dense("gate", features)
    found["open"] = 1 / (1 + np.exp(-found["gate"]))
    found["gated"] = (features * found["open"]).reshape(-1, 4, 2, 4, 2, CHANNELS)
    pooled = np.stack([found["gated"].max((2, 4)), found["gated"].mean((2, 4))], -1)
    found["logits"] = dense("logits", pooled.reshape(-1, POOLED))
    return found


def gradients(parameters: Arrays, images: Array, digits: Array) -> Arrays:
    """Of the mean cross-entropy."""

    def dense(name: str, slope: Array) -> Array:
        x = found[name + "/input"]
        rows = slope.reshape(-1, slope.shape[-1])
        result[name], result[name + "/bias"] = rows.T @ x.reshape(len(rows), -1), rows.sum(0)
        return np.asarray(slope @ parameters[name])

    found = forward(parameters, images)
    result: Arrays = {}
    odds = np.exp(found["logits"] - found["logits"].max(1, keepdims=True))
    slope = (odds / odds.sum(1, keepdims=True) - np.eye(10)[digits]) / len(digits)
    slope = dense("logits", slope).reshape(-1, 4, 1, 4, 1, CHANNELS, 2)
    is_max = found["gated"] == found["gated"].max((2, 4), keepdims=True)
    slope = (slope[..., 0] * is_max + slope[..., 1] / 4).reshape(-1, 8, 8, CHANNELS)
    features, gate = found["features"], found["open"]
    slope = (slope * gate + dense("gate", slope * features * gate * (1 - gate))) * (features > 0)
    for name, part in zip(DILATIONS, np.split(slope, len(DILATIONS), -1), strict=True):
        dense(name, part)
    return result


def train(images: Array, digits: Array, rng: np.random.Generator) -> Arrays:
    """Adam with weight decay."""
    shapes = {"near": (BRANCH, 9), "far": (BRANCH, 9), "gate": (CHANNELS, CHANNELS), "logits": (10, POOLED)}
    parameters: Arrays = {name: rng.normal(0, shape[1] ** -0.5, shape) for name, shape in shapes.items()}
    parameters |= {name + "/bias": np.zeros(shape[0]) for name, shape in shapes.items()}
    mean = {name: np.zeros_like(value) for name, value in parameters.items()}
    square = {name: np.zeros_like(value) for name, value in parameters.items()}
    steps = 2000
    for step in range(steps):
        batch = rng.choice(len(images), 32)
        noisy = images[batch] + rng.normal(0, 0.1, images[batch].shape)
        for name, slope in gradients(parameters, noisy, digits[batch]).items():
            mean[name] += 0.1 * (slope - mean[name])
            square[name] += 0.01 * (slope**2 - square[name])
            update = mean[name] / (np.sqrt(square[name]) + 1e-8) + 0.02 * parameters[name]
            parameters[name] -= 0.01 * (1 - step / steps) * update
    return parameters


def covering(values: Array) -> tuple[float, int]:
    """The int8 scale and zero point for the range of `values`."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = float(np.float32((high - low) / 255))
    return scale, round(-128 - low / scale)


def quantized_model(parameters: Arrays, calibration: Array) -> bytes:
    def layer(name: str, shape: list[int], input_scale: float) -> list[int]:
        scales = np.abs(parameters[name]).max(1) / 127
        weights = np.round(parameters[name] / scales[:, None]).astype(np.int8).reshape(shape)
        bias = np.round(parameters[name + "/bias"] / (scales * input_scale)).astype(np.int32)
        return [
            writer.constant(name + "/weights", weights, (scales, 0)),
            writer.constant(name + "/bias", bias, (scales * input_scale, 0)),
        ]

    def apply(op: str, inputs: list[int], name: str, shape: list[int], q: Any, options: Any = None) -> int:
        result = writer.tensor(name, "int8", [-1, *shape], q)
        writer.operator(op, inputs, [result], options)
        return result

    def conv(x: int, name: str, shape: list[int], scale: float, q: Any, **options: int) -> int:
        settings = table("Conv2DOptions", strideH=1, strideW=1, **options)
        return apply("CONV_2D", [x, *layer(name, shape, scale)], name, [8, 8, shape[0]], q, settings)

    writer = ModelWriter()
    q = {name: covering(values) for name, values in forward(parameters, calibration).items()}
    relu, full = schema.ActivationFunctionType.RELU, [8, 8, CHANNELS]
    image = writer.tensor("image", "int8", [-1, 8, 8, 1], PIXELS)
    branches = []
    for name, step in DILATIONS.items():
        options = {"dilationHFactor": step, "dilationWFactor": step, "fusedActivationFunction": relu}
        branches.append(conv(image, name, [BRANCH, 3, 3, 1], PIXELS[0], q["features"], **options))
    x = apply("CONCATENATION", branches, "features", full, q["features"], table("ConcatenationOptions", axis=3))
    gate = conv(x, "gate", [CHANNELS, 1, 1, CHANNELS], q["features"][0], q["gate"])
    gate = apply("LOGISTIC", [gate], "open", full, PROBABILITIES)
    x = apply("MUL", [x, gate], "gated", full, q["gated"], table("MulOptions"))
    window = table("Pool2DOptions", strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    pools = [
        apply(f"{kind.upper()}_POOL_2D", [x], kind, [4, 4, CHANNELS], q["gated"], window)
        for kind in ("max", "average")
    ]
    x = apply("PACK", pools, "pooled", [4, 4, CHANNELS, 2], q["gated"], table("PackOptions", valuesCount=2, axis=4))
    x = apply("RESHAPE", [x, writer.constant("rows", np.array([-1, POOLED], np.int32))], "flat", [POOLED], q["gated"])
    inputs = [x, *layer("logits", [10, POOLED], q["gated"][0])]
    x = apply("FULLY_CONNECTED", inputs, "logits", [10], q["logits"], table("FullyConnectedOptions"))
    x = apply("SOFTMAX", [x], "digit", [10], PROBABILITIES, table("SoftmaxOptions", beta=1.0))
    writer.ports({"image": image}, {"digit": x}, "serving_default")
    return writer.to_bytes()


def main() -> None:
    rng = np.random.default_rng(0)
    data = load_digits()
    order = rng.permutation(len(data.target))
    pixels = np.round(data.images[order, :, :, None] * 255 / 16).astype(np.uint8)
    digits = data.target[order]
    parameters = train(pixels[HELD_OUT:] / 255, digits[HELD_OUT:], rng)
    model = quantized_model(parameters, pixels[HELD_OUT:] / 255)

    stored = (pixels[:HELD_OUT].astype(int) - 128).astype(np.int8)
    oracle = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    scores = oracle.get_signature_runner()(image=stored)["digit"]
    print(f"{(scores.argmax(1) == digits[:HELD_OUT]).sum()} of {HELD_OUT} held-out digits are right")
    sample = int(np.flatnonzero(digits == 7)[0])
    print("LiteRT's scores for the sample:", scores[sample].tolist())

    (FOLDER / "digits.tflite").write_bytes(model)
    (FOLDER / "labels.txt").write_text("".join(name + "\n" for name in NAMES))
    np.save(FOLDER / "seven.npy", stored[sample : sample + 1])
    Image.fromarray(pixels[sample, :, :, 0]).resize((64, 64), Image.Resampling.NEAREST).save(FOLDER / "seven.png")


if __name__ == "__main__":
    main()
