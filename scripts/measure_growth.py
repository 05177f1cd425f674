#!/usr/bin/env python3
"""Measures how the time and the memory of loading a model grow from 1,000 operators to 10,000.

Needs numpy and ai-edge-litert. The time is `bench`'s `compile_ms`, and the memory is the peak resident size
of its process. The two sizes take turns, and each figure is a median over those rounds.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from growth_models import MODELS
from model_writer import ModelWriter

SIZES = (1_000, 10_000)

# A child inherits the peak of the process that forks it, so a small one must do that.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write(make: Callable[[ModelWriter, int], None], size: int, folder: Path) -> Path:
    path = folder / f"{make.__name__}_{size}.tflite"
    if not path.exists():
        writer = ModelWriter()
        make(writer, size)
        path.write_bytes(writer.to_bytes())
    return path


def load(binary: str, model: Path) -> tuple[float, float]:
    """Milliseconds and mebibytes."""
    command = ["python3", "-S", "-c", MEASURE, binary, "bench", str(model), "--runs", "1", "--json"]
    report, _, kibibytes = subprocess.check_output(command, text=True).strip().rpartition("\n")
    return json.loads(report)["compile_ms"], int(kibibytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/fusenest")
    parser.add_argument("--only", default="", help="a pattern for the names of the models")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--keep", type=Path, help="a folder in which the models stay for the next time")
    args = parser.parse_args()

    print("| Graph | 10,000 take | Time grows | Memory grows |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for make in (make for make in MODELS if re.search(args.only, make.__name__)):
            models = [write(make, size, args.keep or Path(scratch)) for size in SIZES]
            rounds = [[load(args.bin, model) for model in models] for _ in range(args.rounds)]
            long, high = (median(large[kind] for _, large in rounds) for kind in (0, 1))
            time, memory = (median(large[kind] / small[kind] for small, large in rounds) for kind in (0, 1))
            name = make.__name__.replace("_", " ")
            print(f"| {name} | {long:.0f} ms, {high:.0f} MiB | {time:.1f}× | {memory:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
