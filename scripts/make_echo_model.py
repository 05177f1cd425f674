"""Writes examples/echo/echo.tflite: a language model of one attention head, with the ports that litert-torch gives.

    pip install ai-edge-litert==2.4.1
    python scripts/make_echo_model.py

Its weights are made by hand. Each character is cached as the value at its own position and as the key at the next
one. So a character's query finds the places that follow it, and the model predicts what came after it before.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from model_writer import ModelWriter, table

FILE = Path(__file__).parent.parent / "examples/echo/echo.tflite"
CHARACTERS, WIDTH, CONTEXT, PROMPT = 128, 32, 64, 8


def signature(w: ModelWriter, name: str, length: int, embedding: int) -> None:
    """Caches `length` tokens from a position on. `decode` also gives the logits of the next one."""

    def number(values: Any, dtype: str = "int32") -> int:
        return w.constant("", np.array(values, dtype))

    def apply(operator: str, inputs: list[int], dtype: str, shape: Sequence[int], options: Any = None) -> int:
        result = w.tensor(operator.lower(), dtype, shape)
        w.operator(operator, inputs, [result], options)
        return result

    tokens, position = w.tensor("tokens", "int32", [length]), w.tensor("position", "int32", [1])
    caches = {cache: w.tensor(cache, "float32", [CONTEXT + 1, WIDTH]) for cache in ("keys", "values")}
    vectors = w.tensor("embedding", "float32", [CHARACTERS, WIDTH])
    w.graph.tensors[vectors].buffer = embedding
    x = apply("EMBEDDING_LOOKUP", [tokens, vectors], "float32", [length, WIDTH])
    here = apply("CONCATENATION", [position, number([0])], "int32", [2], table("ConcatenationOptions"))
    after = apply("ADD", [here, number([1, 0])], "int32", [2], table("AddOptions"))
    outputs = {
        cache: apply("DYNAMIC_UPDATE_SLICE", [caches[cache], x, start], "float32", [CONTEXT + 1, WIDTH])
        for cache, start in (("keys", after), ("values", here))
    }
    if name == "decode":
        row, transposed = [1, CONTEXT + 1], table("BatchMatMulOptions", adjY=True)
        scores = apply("BATCH_MATMUL", [x, outputs["keys"]], "float32", row, transposed)
        is_past = apply("LESS_EQUAL", [number([range(CONTEXT + 1)]), position], "bool", row)
        masked = apply("SELECT_V2", [is_past, scores, number(-1e9, "float32")], "float32", row)
        attention = apply("SOFTMAX", [masked], "float32", row, table("SoftmaxOptions", beta=1.0))
        mixed = apply("BATCH_MATMUL", [attention, outputs["values"]], "float32", [1, WIDTH], table("BatchMatMulOptions"))
        logits = apply("FULLY_CONNECTED", [mixed, vectors], "float32", [1, CHARACTERS], table("FullyConnectedOptions"))
        outputs = {"logits": logits, **outputs}
    w.ports({"tokens": tokens, "position": position, **caches}, outputs, name)


def main() -> None:
    w = ModelWriter()
    embedding = w.buffer(np.random.default_rng(0).choice([-1, 1], (CHARACTERS, WIDTH)).astype("float32").tobytes())
    signature(w, "prefill", PROMPT, embedding)
    w.begin("decode")
    signature(w, "decode", 1, embedding)
    FILE.write_bytes(w.to_bytes())


if __name__ == "__main__":
    main()
