"""No field of a file that changes a result is ignored.

The fields come from LiteRT's schema module, so a new one is met as soon as LiteRT has it. Each is changed in the
small models of the tests. It is heeded if that changes fusenest's results in some model, or has it refused. Every
other must be listed in docs/differences.md, and must change nothing in LiteRT either.
"""

import contextlib
import functools
import re
from pathlib import Path

import flatbuffers
import fusenest
import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

ROOT = Path(__file__).resolve().parents[3]
FILES = sorted(path for folder in ("fixtures/oracle", "models") for path in ROOT.glob(f"tests/{folder}/*.tflite"))
MODELS = [path.read_bytes() for path in FILES if path.stem != "unsupported"]
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# Values for the fields that are absent unless they are set.
ABSENT = {"quantSpec": [1], "min": [-1.0], "max": [1.0], "compositeAttributes": [1], "squeezeDims": [0]}
ABSENT |= {"newShape": [-1], "container": b"other", "details": schema.CustomQuantizationT()}


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def tables(model):
    """Each options or quantization table, with the name of its operator."""
    for graph in model.subgraphs:
        for operator in graph.operators:
            name = OPERATORS[model.operatorCodes[operator.opcodeIndex].builtinCode]
            yield name, operator.builtinOptions or operator.builtinOptions2
        yield from (("Quantization", tensor.quantization) for tensor in graph.tensors)


def other_values(field, value):
    if value is None:
        return [ABSENT[field]] if field in ABSENT else []
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, bytes):
        return [value + b"x"]
    if isinstance(value, int):
        return {value + 1, value + 2, 0, 2, 3, 4} - {value}
    if isinstance(value, float):
        return [value + 0.01, value * 2 + 1]
    return [value + 1, np.append(value, 0).astype(value.dtype)] if isinstance(value, np.ndarray) else [None]


def variants(owner, field):
    """Each model, with one table of `owner` changed in `field`."""
    for content in OWNERS[owner]:
        model = unpack(content)
        for table in [table for name, table in tables(model) if name == owner and table]:
            value = getattr(table, field)
            for other in other_values(field, value):
                setattr(table, field, other)
                yield content, pack(model)
            setattr(table, field, value)


@functools.cache
def results(module, content):
    """The outputs of four runs, or None if the model is refused."""
    rng, found = np.random.default_rng(0), []
    with contextlib.suppress(ValueError, RuntimeError):
        reference = module.OpResolverType.BUILTIN_REF
        interpreter = module.Interpreter(model_content=content, experimental_op_resolver_type=reference)
        interpreter.allocate_tensors()
        for run in range(4):
            for port in interpreter.get_input_details():
                dtype, shape = np.dtype(port["dtype"]), port["shape"]
                if dtype.kind in "fc":
                    x = rng.uniform(0.1, 3, shape) * rng.choice([-1, 1, 1], shape)
                elif port["quantization"][0]:
                    x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
                else:
                    x = np.full(shape, run % 2)
                interpreter.set_tensor(port["index"], np.asarray(x).astype(dtype))
            with contextlib.suppress(RuntimeError):
                interpreter.invoke()
                outputs = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
                found += [(y.shape, y.tobytes()) for y in outputs]
        return found
    return None


def without_effect():
    """The docs' table of operators and their fields."""
    section = (ROOT / "docs/differences.md").read_text().split("## Fields without effect")[1].split("\n## ")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("|")]
    return {
        (owner, re.sub("_(.)", lambda match: match[1].upper(), field))
        for owners, fields in rows
        for owner in re.findall(r"\w+", owners)
        for field in re.findall(r"`(\w+)`", fields)
    }


OWNERS, FIELDS = {}, set()
for content in MODELS:
    for owner, table in tables(unpack(content)):
        if content not in OWNERS.setdefault(owner, []):
            OWNERS[owner].append(content)
        FIELDS |= {(owner, field) for field in (vars(table) if table else ())}


@pytest.mark.parametrize(("owner", "field"), sorted(FIELDS))
def test_a_field_is_heeded_or_listed(owner, field):
    if (owner, field) not in without_effect():
        assert any(results(fusenest, new) != results(fusenest, old) for old, new in variants(owner, field))
        return
    pairs = list(variants(owner, field))[:40]
    assert pairs
    for old, new in pairs:
        assert results(fusenest, new) == results(fusenest, old)
        assert results(litert, new) in (None, results(litert, old))


def test_only_fields_are_listed():
    assert without_effect() <= FIELDS


@pytest.mark.parametrize("name", sorted(set(OPERATORS.values()) - {owner for owner, _ in FIELDS} - {"CUSTOM"}))
def test_any_other_operator_is_refused_or_has_no_options(name):
    """So the test above has met every options table that counts."""
    model = unpack((ROOT / "tests/models/sound.tflite").read_bytes())
    model.operatorCodes[0].builtinCode = code = getattr(schema.BuiltinOperator, name)
    model.operatorCodes[0].deprecatedBuiltinCode = min(code, 127)
    plain = name.replace("_", "").lower()
    kinds = [kind for kind in vars(schema) if kind.lower() == f"{plain}optionst"]
    if any(vars(getattr(schema, kind)()) for kind in kinds):
        with pytest.raises(RuntimeError, match=f"unsupported operator: {name}$"):
            fusenest.Interpreter(model_content=pack(model)).allocate_tensors()
