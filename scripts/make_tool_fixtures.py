"""Writes the models in tests/models, for the tests of the library, the command line and Python.

Needs numpy and ai-edge-litert.
"""

import io
import zipfile
from pathlib import Path

import numpy as np
from model_writer import ModelWriter, table

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "models"
HOSTILE = '../<b>&"\\\x1b[31m\x9b\u202e\nname'


def add() -> bytes:
    """Two float inputs with a dynamic batch, whose signature names differ from their tensors'."""
    w = ModelWriter()
    a, b, total = (w.tensor(name, "float32", [-1, 2, 3]) for name in ("a:0", "b:0", "sum:0"))
    w.operator("ADD", [a, b], [total], table("AddOptions"))
    w.ports({"x": a, "y": b}, {"sum": total}, "serving_default")
    return w.to_bytes()


def counter() -> bytes:
    """A total that starts at 100. The signature `add` changes it, and `scale` reads it."""

    def read_total() -> tuple[int, int]:
        w.operator("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=2))
        variable, value = handle(), w.tensor("before", "float32", [1])
        w.operator("READ_VARIABLE", [variable], [value])
        return variable, value

    def handle() -> int:
        variable = w.tensor("total", "resource", [])
        w.operator("VAR_HANDLE", [], [variable], table("VarHandleOptions", container="", sharedName="total"))
        return variable

    w = ModelWriter()
    amount, after = w.tensor("amount", "float32", [1]), w.tensor("after", "float32", [1])
    variable, before = read_total()
    w.operator("ADD", [before, amount], [after], table("AddOptions"))
    w.operator("ASSIGN_VARIABLE", [variable, after], [])
    w.ports({"amount": amount}, {"total": after}, "add")

    w.begin("scale")
    factor, scaled = w.tensor("factor", "float32", [1]), w.tensor("scaled", "float32", [1])
    w.operator("MUL", [read_total()[1], factor], [scaled], table("MulOptions"))
    w.ports({"factor": factor}, {"scaled": scaled}, "scale")

    w.begin("initialize")
    w.operator("ASSIGN_VARIABLE", [handle(), w.constant("start", np.array([100], np.float32))], [])
    return w.to_bytes()


def lookup() -> bytes:
    """Gathers from a table of only three rows."""
    w = ModelWriter()
    indices, rows = w.tensor("indices", "int32", [4]), w.tensor("rows", "int32", [4])
    w.operator("GATHER", [w.constant("table", np.array([10, 20, 30], np.int32)), indices], [rows])
    w.ports({"indices": indices}, {"rows": rows})
    return w.to_bytes()


def count_up() -> bytes:
    """An output whose shape depends on the data."""
    w = ModelWriter()
    limit, numbers = w.tensor("limit", "int32", []), w.tensor("numbers", "int32", [-1])
    start, step = (w.constant(name, np.array(x, np.int32)) for name, x in (("start", 0), ("step", 1)))
    w.operator("RANGE", [start, limit, step], [numbers])
    w.ports({"limit": limit}, {"numbers": numbers})
    return w.to_bytes()


def quarter() -> bytes:
    """Divides by four in a FULLY_CONNECTED. TFLite Micro rounds twice, and so turns 1 into 1."""
    w = ModelWriter()
    x, column = w.tensor("x", "int8", [4], (1, 0)), w.tensor("column", "int8", [4, 1], (1, 0))
    y = w.tensor("y", "int8", [4, 1], (4, 0))
    w.operator("RESHAPE", [x, w.constant("shape", np.array([4, 1], np.int32))], [column])
    weights = w.constant("weights", np.ones((1, 1), np.int8), (1, 0))
    w.operator("FULLY_CONNECTED", [column, weights, -1], [y], table("FullyConnectedOptions"))
    w.ports({"x": x}, {"y": y})
    return w.to_bytes()


def pixels() -> bytes:
    """Flattens a float picture that is two pixels wide, and has labels packed with it."""
    w = ModelWriter()
    image, flat = w.tensor("image", "float32", [1, 1, 2, 3]), w.tensor("flat", "float32", [1, 6])
    w.operator("RESHAPE", [image, w.constant("shape", np.array([1, 6], np.int32))], [flat])
    w.ports({"image": image}, {"flat": flat})
    file = io.BytesIO(w.to_bytes())
    labels = "".join(f"{side} {colour}\n" for side in ("left", "right") for colour in ("red", "green", "blue"))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), labels, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def hostile(operator: str) -> bytes:
    """Names that would steer a terminal, leave a folder or break markup."""
    w = ModelWriter()
    x, y, z = (w.tensor(HOSTILE + suffix, "float32", [2]) for suffix in "xyz")
    w.operator(operator, [x], [y])
    w.operator("ABS", [y], [z])
    w.ports({HOSTILE: x}, {HOSTILE: z}, HOSTILE)
    return w.to_bytes()


def main() -> None:
    models = {make.__name__: make() for make in (add, counter, lookup, count_up, quarter, pixels)}
    models |= {"hostile_names": hostile("NEG"), "unsupported": hostile("Blur" + HOSTILE)}
    for name, content in models.items():
        (FOLDER / f"{name}.tflite").write_bytes(content)


if __name__ == "__main__":
    main()
