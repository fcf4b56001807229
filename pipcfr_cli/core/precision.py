"""Products of float32 matrices keep all their digits, whatever a Python caller has told torch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def full_precision() -> Iterator[None]:
    """TF32 keeps three digits, too few for sums of squares. The caller's choice is put back afterwards."""
    import torch

    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    chosen = {backend: backend.fp32_precision for backend in backends}
    overall = "highest"
    with suppress(RuntimeError):  # torch has no overall answer once a backend has been set by itself
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in chosen.items():
            backend.fp32_precision = precision
