"""Closed-form stages of a run: frozen dataclasses of tensors, kept in checkpoints and model files as flat states."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import torch
from torch import Tensor

from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job

T = TypeVar("T")


def flatten(value: Any, name: str = "") -> State:
    """`value` is a tensor, a number, None, or a tuple or dataclass of such values."""
    if value is None:
        return {}
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, tuple):
        parts = {str(k): part for k, part in enumerate(value)}
    else:
        tensor = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        return {name: tensor.contiguous().clone()}
    return {key: tensor for label, part in parts.items() for key, tensor in flatten(part, f"{name}/{label}").items()}


def rebuild(kind: Any, state: State, name: str = "") -> Any:
    """The value of type `kind` that `flatten` was given."""
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{label: rebuild(hint, state, f"{name}/{label}") for label, hint in get_type_hints(kind).items()})
    if NoneType in get_args(kind):
        return rebuild(get_args(kind)[0], state, name) if holds(state, name) else None
    if get_origin(kind) is UnionType:  # of dataclasses, told apart by their last field
        return rebuild(next(k for k in get_args(kind) if holds(state, f"{name}/{fields(k)[-1].name}")), state, name)
    if get_origin(kind) is tuple:
        names = (f"{name}/{k}" for k in count())
        present = takewhile(lambda part: holds(state, part), names)
        return tuple(rebuild(get_args(kind)[0], state, part) for part in present)
    return state[name] if kind is Tensor else kind(state[name].item())


def holds(state: State, name: str) -> bool:
    return any(f"{key}/".startswith(f"{name}/") for key in state)


def stage(job: Job, name: str, kind: type[T], compute: Callable[[], T]) -> T:
    """What `compute` gives, or gave before the run was broken off. All processes get the leader's result."""
    team = job.store.team
    state = job.checkpoint.load(name)
    if state is None:
        job.progress(name, 0, None)
        state = team.gather({key: tensor.cpu() for key, tensor in flatten(compute()).items()})[0]
        job.checkpoint.save(name, state)
    return rebuild(kind, {key: tensor.to(team.device) for key, tensor in state.items()})
