"""Random single-operator models. Importing the package registers every family in `FORMS`."""

from . import elementwise, movement, products, recurrent, reductions
from .case import FORMS, Case, Draw, Form

__all__ = ["FORMS", "Case", "Draw", "Form", "elementwise", "movement", "products", "recurrent", "reductions"]
