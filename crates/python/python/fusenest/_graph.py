"""One subgraph's tensors, addressed by their indices in the file."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Array = NDArray[Any]
Details = dict[str, Any]


class Graph:
    """The session holds the subgraph's compiled instance, and replaces it after an input is resized.

    No array points into an instance. A view is an array of its own that is copied in before each run
    and refreshed after it, so it stays valid however long it is kept.
    """

    def __init__(self, session: _native.Session, number: int, subgraph: _native.Subgraph) -> None:
        self.tensors, self.inputs, self.outputs = subgraph.tensors, subgraph.inputs, subgraph.outputs
        self._session, self._number = session, number
        self._is_allocated = self._has_stale_shapes = False
        self._shapes = {index: tensor.shape for index, tensor in self.tensors.items()}
        self._views: dict[int, Array] = {}

    def details(self, index: int) -> Details:
        tensor = self._tensor(index)
        scales, zero_points = tensor.scales, tensor.zero_points
        shape = np.array(self._shapes[index], np.int32)
        signature = shape.copy()
        if dynamic_axes := tensor.dynamic_axes:
            signature = np.array(tensor.shape, np.int32)
            signature[dynamic_axes] = -1
        return {
            "name": tensor.name,
            "index": index,
            "shape": shape,
            "shape_signature": signature,
            "dtype": self._dtype(index).type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": tensor.quantized_axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def all_details(self) -> list[Details]:
        # Finding every tensor's shape takes longer than allocating again does, so it waits until now.
        if self._has_stale_shapes:
            ports = {index: self._shapes[index] for index in self.inputs + self.outputs}
            self._shapes |= self._session.shapes(self._number) | ports
            self._has_stale_shapes = False
        return [self.details(index) for index in self.tensors]

    def resize(self, index: int, shape: Sequence[int] | Array, strict: bool) -> None:
        tensor, sizes = self._input(index), [int(size) for size in shape]
        if any(size < 0 for size in sizes):
            raise ValueError(f"{self._name(index)} cannot have shape {sizes}")
        if strict:
            fixed = [axis for axis in range(len(tensor.shape)) if axis not in tensor.dynamic_axes]
            if len(sizes) != len(tensor.shape) or any(sizes[axis] != tensor.shape[axis] for axis in fixed):
                declared = self.details(index)["shape_signature"].tolist()
                raise RuntimeError(f"{self._name(index)} has shape {declared}, which {sizes} does not fit")
        if sizes != self._shapes[index]:
            self._shapes[index], self._is_allocated = sizes, False

    def allocate(self) -> None:
        if self._is_allocated:
            return
        self._shapes |= self._session.allocate(self._number, [self._shapes[index] for index in self.inputs])
        self._is_allocated = self._has_stale_shapes = True
        self._views = {i: view for i, view in self._views.items() if list(view.shape) == self._shapes[i]}

    def set(self, index: int, value: ArrayLike) -> None:
        self._input(index)
        session, array, dtype = self._allocated(ValueError), np.asarray(value), self._dtype(index)
        if array.dtype.type is not dtype.type and array.dtype != dtype:
            raise ValueError(f"Cannot set tensor: {self._name(index)} holds {dtype}, not {array.dtype}")
        if list(array.shape) != self._shapes[index]:
            shapes = f"{self._shapes[index]}, not {list(array.shape)}"
            raise ValueError(f"Cannot set tensor: {self._name(index)} has shape {shapes}")
        if index in self._views:
            self._views[index][...] = array
        else:
            session.write(self._number, index, _bytes(array.astype(dtype, copy=False)))

    def get(self, index: int) -> Array:
        if index in self._views:
            return self._views[index].copy()
        return self._read(index)

    def view(self, index: int) -> Array:
        if index not in self._views:
            self._views[index] = self._read(index)
        return self._views[index].view()

    def run(self) -> None:
        session = self._allocated(RuntimeError)
        for index, view in self._views.items():
            if index in self.inputs:
                session.write(self._number, index, _bytes(view))
        self._shapes |= session.run(self._number)
        for index in self._views.keys() - self.inputs:
            result = self._read(index)
            if result.shape == self._views[index].shape:
                self._views[index][...] = result
            else:
                self._views[index] = result

    def _read(self, index: int) -> Array:
        tensor, dtype = self._tensor(index), self._dtype(index)
        if (constant := tensor.constant()) is not None:
            return constant.view(dtype).reshape(tensor.shape)
        if (contents := self._allocated(ValueError).read(self._number, index)) is None:
            raise ValueError(
                f"{self._name(index)} is not kept; experimental_preserve_all_tensors=True keeps each operator's results"
            )
        data, self._shapes[index] = contents
        return data.view(dtype).reshape(self._shapes[index])

    def _allocated(self, error: type[Exception]) -> _native.Session:
        if not self._is_allocated:
            raise error("The tensors are unallocated: call allocate_tensors() first, and after a resize")
        return self._session

    def _tensor(self, index: int) -> _native.Tensor:
        if index not in self.tensors:
            raise ValueError(f"Invalid tensor index {index}: there are {len(self.tensors)} tensors")
        return self.tensors[index]

    def _input(self, index: int) -> _native.Tensor:
        if index not in self.inputs:
            raise ValueError(f"{self._name(index)} is no input; the inputs are {self.inputs}")
        return self.tensors[index]

    def _dtype(self, index: int) -> np.dtype[Any]:
        name = self.tensors[index].dtype
        if name == "bfloat16":
            # NumPy learns of this type from `ml_dtypes`, which LiteRT needs for it too.
            importlib.import_module("ml_dtypes")
        return np.dtype(object if name == "opaque" else name)

    def _name(self, index: int) -> str:
        return f"tensor {index} ({self._tensor(index).name!r})"


def _bytes(array: Array) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
