"""The `Interpreter` of LiteRT and `tflite_runtime`, on fusenest."""

import enum
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._graph import Array, Details, Graph


class OpResolverType(enum.Enum):
    """Accepted for LiteRT's sake. Every choice gives the results of its reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a .tflite or .circle model. Use one interpreter on one thread at a time.

    Args:
        model_path: The model's file.
        model_content: Or else its bytes.
        experimental_delegates: Must be empty.
        num_threads: The most threads that one run uses. The default is one.
        experimental_op_resolver_type: Has no effect.
        experimental_preserve_all_tensors: Lets `get_tensor` read every operator's results.
        numerics: Whose integers the results equal: LiteRT's reference kernels', or TFLite Micro's.

    Raises:
        ValueError: If the model cannot be read.
    """

    def __init__(
        self,
        model_path: str | PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        numerics: Literal["litert", "micro"] = "litert",
    ) -> None:
        if experimental_delegates:
            raise ValueError("fusenest runs on the CPU, and takes no delegates")
        if numerics not in ("litert", "micro"):
            raise ValueError(f"numerics must be 'litert' or 'micro', not {numerics!r}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < -1):
            raise ValueError(f"num_threads must be an int of at least -1, not {num_threads!r}")
        if model_path is not None and model_content is None:
            self._model = _native.Model.load(model_path)
        elif model_content is not None and model_path is None:
            self._model = _native.Model.from_bytes(bytes(model_content))
        else:
            raise ValueError("Give either model_path or model_content")
        self._options = (max(num_threads or 1, 1), numerics == "micro", bool(experimental_preserve_all_tensors))
        self._graphs = [Graph(subgraph) for subgraph in self._model.subgraphs()]
        self._signatures = {signature.name: signature for signature in self._model.signatures()}
        # Signatures share their variables. The newest are in the instance that ran last.
        self._state = _native.State()
        self._last_run: _native.Instance | None = None

    def allocate_tensors(self) -> None:
        """Compiles the model for its inputs' shapes. Raises RuntimeError if it cannot run."""
        self._allocate(self._graphs[0], None)

    def invoke(self) -> None:
        """Runs the model, without holding the GIL. An input that was never set is zero."""
        self._run(self._graphs[0])

    def get_input_details(self) -> list[Details]:
        """The name, index, shape, type and quantization of each input."""
        return [self._graphs[0].details(index) for index in self._graphs[0].inputs]

    def get_output_details(self) -> list[Details]:
        """The name, index, shape, type and quantization of each output."""
        return [self._graphs[0].details(index) for index in self._graphs[0].outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """The name, index, shape, type and quantization of each tensor in the file."""
        graph = self._graph(subgraph_index)
        return [graph.details(index) for index in graph.tensors]

    def num_subgraphs(self) -> int:
        """How many subgraphs the model has."""
        return len(self._graphs)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies an array of the right shape and type into an input."""
        self._graphs[0].set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, an output, a constant or a preserved tensor."""
        return self._graph(subgraph_index).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of a tensor. Writing to an input's view sets the input.

        A view may be kept across `invoke`. It follows the tensor until the tensor's shape changes.
        """
        return lambda: self._graphs[0].view(tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False) -> None:
        """Sets the shape for the next `allocate_tensors`. With `strict`, only dynamic axes may change."""
        self._graphs[0].resize(input_index, tensor_size, strict)

    def reset_all_variables(self) -> None:
        """Puts variable tensors and resource variables back as they were before the first run."""
        self._state, self._last_run = _native.State(), None
        for graph in self._graphs:
            if graph.instance is not None:
                graph.instance.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs."""
        signatures = sorted(self._signatures.items())
        return {name: {"inputs": list(it.inputs), "outputs": list(it.outputs)} for name, it in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """A function that runs one signature. The key may be left out if there is only one."""
        if signature_key is None and len(self._signatures) == 1:
            [signature_key] = self._signatures
        if signature_key is None or signature_key not in self._signatures:
            raise ValueError(f"Invalid signature_key {signature_key!r}: the model has {list(self._signatures)}")
        return SignatureRunner(self, self._signatures[signature_key])

    def _graph(self, index: int) -> Graph:
        if not 0 <= index < len(self._graphs):
            raise ValueError(f"Invalid subgraph index {index}: there are {len(self._graphs)} subgraphs")
        return self._graphs[index]

    def _allocate(self, graph: Graph, signature: str | None) -> None:
        if not graph.is_allocated:
            graph.allocate(lambda shapes: self._model.instantiate(signature, shapes, *self._options))

    def _run(self, graph: Graph) -> None:
        if graph.instance is not None and graph.instance is not self._last_run:
            if self._last_run is not None:
                self._last_run.save_state(self._state)
            if not graph.instance.load_state(self._state):
                # A resize has changed the variables' shapes.
                self.reset_all_variables()
            self._last_run = graph.instance
        graph.run()


class SignatureRunner:
    """Runs one signature of a model. `Interpreter.get_signature_runner` makes it."""

    def __init__(self, interpreter: Interpreter, signature: _native.Signature) -> None:
        self._interpreter, self._name = interpreter, signature.name
        self._graph = interpreter._graph(signature.subgraph)
        self._inputs, self._outputs = signature.inputs, signature.outputs

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        """Runs on inputs given by name, after compiling for their shapes if they are new."""
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"Signature {self._name!r} takes {list(self._inputs)}, but got {list(inputs)}")
        for name, value in inputs.items():
            self._graph.resize(self._inputs[name], np.shape(value), strict=False)
        self._interpreter._allocate(self._graph, self._name)
        for name, value in inputs.items():
            self._graph.set(self._inputs[name], value)
        self._interpreter._run(self._graph)
        return {name: self._graph.get(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        """The details of each input, by its name in the signature."""
        return {name: self._graph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        """The details of each output, by its name in the signature."""
        return {name: self._graph.details(index) for name, index in self._outputs.items()}
