"""Runs .tflite and .circle models as fused, bit-exact machine code, behind LiteRT's Interpreter API."""

from ._native import __version__
from .interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "__version__"]
