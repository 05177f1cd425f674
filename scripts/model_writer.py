"""Writes small .tflite files through LiteRT's schema module."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray


def table(kind: str, **fields: Any) -> Any:
    """A table of the schema, such as `table("Conv2DOptions", strideH=1)`."""
    value = getattr(schema, kind + "T")()
    for name, field in fields.items():
        if not hasattr(value, name):
            raise AttributeError(f"{kind} has no field {name}")
        setattr(value, name, field)
    return value


def by_slots(root: dict[int, Any], identifier: bytes | None = None) -> bytes:
    """A FlatBuffer of a schema that LiteRT's module lacks. A table is a dict from slots to NumPy scalars,
    NumPy vectors, strings, tables or lists of tables."""
    builder = flatbuffers.Builder()

    def write(value: Any) -> Any:
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            return builder.CreateVectorOfTables([write(item) for item in value])
        children = {slot: write(field) for slot, field in value.items() if not isinstance(field, np.generic)}
        builder.StartObject(max(value, default=-1) + 1)
        for slot, field in value.items():
            if slot in children:
                builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
            else:
                getattr(builder, f"Prepend{field.dtype.name.capitalize()}Slot")(slot, field.item(), None)
        return builder.EndObject()

    builder.Finish(write(root), file_identifier=identifier)
    return bytes(builder.Output())


class ModelWriter:
    """Tensors and operators go into the subgraph that was begun last."""

    def __init__(self) -> None:
        self.model = table(
            "Model", version=3, buffers=[table("Buffer")], operatorCodes=[], subgraphs=[], signatureDefs=[]
        )
        self.begin("main")

    def begin(self, name: str) -> None:
        self.graph = table("SubGraph", name=name, tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(
        self, name: str, dtype: str, shape: Sequence[int], quantization: tuple[Any, int] | None = None
    ) -> int:
        """A size of -1 is dynamic. `quantization` is a scale, or one for each row, and a zero point."""
        kind = getattr(schema.TensorType, dtype.upper())
        tensor = table("Tensor", name=name, type=kind, shape=[abs(size) for size in shape], hasRank=True)
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if quantization is not None:
            scales = np.atleast_1d(quantization[0]).tolist()
            zero_points = [quantization[1]] * len(scales)
            tensor.quantization = table("QuantizationParameters", scale=scales, zeroPoint=zero_points)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name: str, data: NDArray[Any], quantization: tuple[Any, int] | None = None) -> int:
        index = self.tensor(name, data.dtype.name, data.shape, quantization)
        self.graph.tensors[index].buffer = self.buffer(data.tobytes())
        return index

    def blockwise(self, name: str, data: NDArray[Any], scales: NDArray[Any]) -> int:
        """A matrix of int4, with a scale for each block of a row."""
        nibbles = data.astype(np.uint8).reshape(-1, 2) & 15
        index, size = self.constant(name, nibbles[:, 0] | nibbles[:, 1] << 4), data.size // scales.size
        details = table("BlockwiseQuantization", scales=self.constant("scales", scales), zeroPoints=-1, blockSize=size)
        tensor, kind = self.graph.tensors[index], schema.QuantizationDetails.BlockwiseQuantization
        tensor.type, tensor.shape = schema.TensorType.INT4, list(data.shape)
        tensor.quantization = table("QuantizationParameters", detailsType=kind, details=details)
        return index

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def metadata(self, name: str, data: bytes) -> None:
        self.model.metadata = [*(self.model.metadata or []), table("Metadata", name=name, buffer=self.buffer(data))]

    def operator(self, name: str, inputs: list[int], outputs: list[int], options: Any = None) -> None:
        """A name that the schema lacks makes a custom operator."""
        code = getattr(schema.BuiltinOperator, name, None)
        custom = name if code is None else None
        code = schema.BuiltinOperator.CUSTOM if code is None else code
        operator = table("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        )
        if options is not None:
            kind = type(options).__name__[:-1]
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptions, operator.builtinOptionsType = options, getattr(schema.BuiltinOptions, kind)
            else:
                operator.builtinOptions2, operator.builtinOptions2Type = options, getattr(schema.BuiltinOptions2, kind)
        self.graph.operators.append(operator)

    def ports(self, inputs: dict[str, int], outputs: dict[str, int], signature: str | None = None) -> None:
        """Sets the subgraph's inputs and outputs. Their keys are their names in the signature."""
        self.graph.inputs, self.graph.outputs = list(inputs.values()), list(outputs.values())
        if signature is not None:
            maps = {
                role: [table("TensorMap", name=name, tensorIndex=index) for name, index in ports.items()]
                for role, ports in (("inputs", inputs), ("outputs", outputs))
            }
            subgraph = len(self.model.subgraphs) - 1
            self.model.signatureDefs.append(
                table("SignatureDef", signatureKey=signature, subgraphIndex=subgraph, **maps)
            )

    def to_bytes(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
