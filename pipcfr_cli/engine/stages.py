"""Closed-form stages of a run: frozen dataclasses of tensors, which checkpoints keep as flat states."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from typing import Any, get_args, get_origin, get_type_hints

import torch
from torch import Tensor

from pipcfr_cli.engine.checkpoint import State
from pipcfr_cli.engine.job import Job
from pipcfr_cli.engine.transfers import downloaded, uploaded


def stage[T](job: Job, key: str, kind: type[T], compute: Callable[[], T]) -> T:
    """What `compute` gives, or gave before the run was broken off. All processes get the leader's result."""
    team = job.store.team
    state = job.checkpoint.load(job.scope + key)
    if state is None:
        state = flatten(compute())
        state = team.gather(dict(zip(state, downloaded(*state.values()), strict=True)))[0]
        job.checkpoint.save(job.scope + key, state)
    return rebuild(kind, state, team.device)


def flatten(value: Any, name: str = "") -> State:
    """`value` is a tensor, a number, or a tuple or dataclass of such values."""
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, tuple):
        parts = {str(k): part for k, part in enumerate(value)}
    else:
        tensor = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        return {name: tensor.contiguous().clone()}
    return {key: tensor for label, part in parts.items() for key, tensor in flatten(part, f"{name}/{label}").items()}


def rebuild(kind: Any, state: State, device: torch.device, name: str = "") -> Any:
    """The value of type `kind` that `flatten` was given."""
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind).items()
        return kind(**{label: rebuild(hint, state, device, f"{name}/{label}") for label, hint in hints})
    if get_origin(kind) is tuple:
        names = (f"{name}/{k}" for k in count())
        present = takewhile(lambda part: any(f"{key}/".startswith(f"{part}/") for key in state), names)
        return tuple(rebuild(get_args(kind)[0], state, device, part) for part in present)
    return uploaded(state[name], device) if kind is Tensor else kind(state[name].item())
