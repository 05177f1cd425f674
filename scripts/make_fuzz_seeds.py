"""Adds to the corpus of the `model_file` fuzz target: a small model of each operator and type, the models of the
tests, which have control flow, composites and metadata, and bundles."""

import shutil
import zipfile
from pathlib import Path

from check_operators import draw_case
from operators import FORMS

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "fuzz/corpus/model_file"


def main() -> None:
    CORPUS.mkdir(parents=True, exist_ok=True)
    for index, form in enumerate(FORMS):
        case = draw_case(form, 0, 0, small=True)
        (CORPUS / f"{index}.tflite").write_bytes(case.model(form.operator))
    shutil.copytree(ROOT / "tests/models", CORPUS, dirs_exist_ok=True)
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        with zipfile.ZipFile(CORPUS / f"bundle_{method}.zip", "w", method) as bundle:
            bundle.write(ROOT / "tests/models/add.tflite", "add.tflite")


if __name__ == "__main__":
    main()
