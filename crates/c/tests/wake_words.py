"""Runs the two wake-word packages from PyPI on the library that they ship and on another, and compares."""

import sys
from pathlib import Path

import numpy as np
import pymicro_wakeword as micro
import pyopen_wakeword as open_

RATE = 16_000


def sound():
    """Three seconds of gliding tones in bursts, over noise, in chunks of 10 ms."""
    time = np.arange(3 * RATE) / RATE
    pitch = 2 * np.pi * np.cumsum(140 + 60 * np.sin(5 * time)) / RATE
    voice = sum(np.sin(k * pitch) * (1 + np.sin(k * 3 * time)) / k for k in range(1, 24)) * np.sin(9 * time) ** 2
    samples = (4000 * voice + np.random.default_rng(0).normal(0, 200, time.size)).astype("<i2")
    return [chunk.tobytes() for chunk in samples.reshape(-1, RATE // 100)]


def micro_scores(library):
    extractor = micro.MicroWakeWordFeatures()
    features = [x for chunk in sound() for x in extractor.process_streaming(chunk)]
    words = [micro.MicroWakeWord.from_builtin(model, libtensorflowlite_c_path=library) for model in micro.Model]
    return np.array([[word.process_streaming_prob(x) or 0 for x in features] for word in words])


def open_scores(library):
    extractor = open_.OpenWakeWordFeatures.from_builtin(libtensorflowlite_c_path=library)
    features = [x.copy() for chunk in sound() for x in extractor.process_streaming(chunk)]
    words = [open_.OpenWakeWord.from_builtin(model, libtensorflowlite_c_path=library) for model in open_.Model]
    return np.array([[score for x in features for score in word.process_streaming(x)] for word in words])


def main():
    library = Path(sys.argv[1])
    # Each package loads its library globally, so ours goes first and cannot borrow the other's symbols.
    ours = micro_scores(library), open_scores(library)
    theirs = micro_scores(None), open_scores(None)
    # Their library runs the integer models on XNNPACK, which rounds otherwise than the reference kernels.
    for name, mine, usual, tolerance in zip(("pymicro", "pyopen"), ours, theirs, (0.02, 1e-4), strict=True):
        assert np.unique(usual).size > 1
        np.testing.assert_allclose(mine, usual, atol=tolerance)
        print(f"{name}-wakeword: {usual.size} scores up to {usual.max():.3g} differ by {abs(mine - usual).max():.2g}")


if __name__ == "__main__":
    main()
