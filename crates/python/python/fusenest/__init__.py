"""Runs .tflite and .circle models as fused, bit-exact machine code, behind LiteRT's Interpreter API."""

from ._native import __version__
from .interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "__version__", "load_delegate"]
