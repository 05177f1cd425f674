"""Adds a small model of each operator and type to the corpus of the `model_file` fuzz target."""

from pathlib import Path

from check_operators import draw_case
from operators import FORMS

CORPUS = Path(__file__).parent.parent / "fuzz/corpus/model_file"


def main() -> None:
    CORPUS.mkdir(parents=True, exist_ok=True)
    for index, form in enumerate(FORMS):
        case = draw_case(form, 0, 0, small=True)
        (CORPUS / f"{index}.tflite").write_bytes(case.model(form.operator))


if __name__ == "__main__":
    main()
