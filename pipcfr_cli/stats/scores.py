"""The doubly robust score (Robins, Rotnitzky and Zhao, 1994). Arrays or tensors alike."""

from typing import Any


def doubly_robust(expected: Any, weight: Any, residual: Any) -> Any:
    """Its mean is right if the `expected` outcomes are, or if the inverse-probability `weight` is."""
    return expected + weight * residual
