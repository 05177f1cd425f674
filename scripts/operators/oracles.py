"""Runs a model in LiteRT's reference kernels or in TFLite Micro."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import Model
from tflite_micro.python.tflite_micro import runtime as tflite_micro

from .case import RUNS, Array

Runtime = Callable[[bytes, list[Array]], Iterator[list[Array]]]


def litert(model: bytes, inputs: list[Array], optimized: bool = False) -> Iterator[list[Array]]:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if optimized else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for run in range(RUNS):
        for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], x[run, ...])
        interpreter.invoke()
        yield [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def micro(model: bytes, inputs: list[Array]) -> Iterator[list[Array]]:
    interpreter = tflite_micro.Interpreter.from_bytes(model, arena_size=1 << 22)
    for run in range(RUNS):
        for position, x in enumerate(inputs):
            interpreter.set_input(x[run, ...], position)
        interpreter.invoke()
        count = Model.GetRootAs(model).Subgraphs(0).OutputsLength()
        yield [np.array(interpreter.get_output(position)) for position in range(count)]


def expected(runtime: Runtime, model: bytes, inputs: list[Array]) -> list[Array] | str:
    """Each output's values for all runs, or why there are none. It forks, since both runtimes may abort."""

    def child(pipe: Connection) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            pipe.send([np.stack(runs) for runs in zip(*runtime(model, inputs), strict=True)])
        except (RuntimeError, ValueError) as error:
            pipe.send(" ".join(str(error).split()))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=child, args=(sender,))
    process.start()
    sender.close()
    try:
        outputs: list[Array] | str = receiver.recv() if receiver.poll(5) else "it hung"
    except EOFError:
        outputs = "it crashed"
    process.kill()
    process.join()
    return outputs
