"""Moving small tensors between the host and a device, so that a GPU waits as seldom as it can."""

from typing import Any

import torch
from torch import Tensor


def uploaded(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of `values` on the device. The copy is queued behind the device's work, and nothing waits for it."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=dtype)
    return tensor.to(device, dtype or tensor.dtype, non_blocking=device.type == "cuda")


def uploaded_like(values: Any, other: Tensor) -> Tensor:
    return uploaded(values, other.device, other.dtype)


def downloaded(*tensors: Tensor) -> list[Tensor]:
    """The tensors on the CPU, for one wait. They travel as float64, which holds whole numbers up to 2^53."""
    remote = [tensor for tensor in tensors if tensor.is_cuda]
    if not remote:
        return list(tensors)
    joined = torch.cat([tensor.double().flatten() for tensor in remote]).cpu()
    parts = iter(joined.split([tensor.numel() for tensor in remote]))
    return [next(parts).view(each.shape).to(each.dtype, copy=True) if each.is_cuda else each for each in tensors]
