from os import PathLike
from typing import final

import numpy as np
from numpy.typing import NDArray

__all__ = ["Instance", "Model", "Signature", "State", "Subgraph", "Tensor", "__version__"]

__version__: str

@final
class Tensor:
    name: str
    dtype: str
    shape: list[int]
    dynamic_axes: list[int]
    scales: list[float]
    zero_points: list[int]
    quantized_axis: int
    def constant(self) -> NDArray[np.uint8] | None: ...

@final
class Subgraph:
    tensors: dict[int, Tensor]
    inputs: list[int]
    outputs: list[int]

@final
class Signature:
    name: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]

@final
class Model:
    @staticmethod
    def load(path: str | PathLike[str]) -> Model: ...
    @staticmethod
    def from_bytes(content: bytes) -> Model: ...
    def subgraphs(self) -> list[Subgraph]: ...
    def signatures(self) -> list[Signature]: ...
    def instantiate(
        self, signature: str | None, shapes: list[list[int]], threads: int, micro: bool, keep_intermediates: bool
    ) -> Instance: ...

@final
class State:
    def __init__(self) -> None: ...

@final
class Instance:
    def shapes(self) -> dict[int, list[int]]: ...
    def write(self, index: int, data: NDArray[np.uint8]) -> None: ...
    def read(self, index: int) -> tuple[NDArray[np.uint8], list[int]] | None: ...
    def run(self) -> dict[int, list[int]]: ...
    def reset(self) -> None: ...
    def save_state(self, state: State) -> None: ...
    def load_state(self, state: State) -> bool: ...
