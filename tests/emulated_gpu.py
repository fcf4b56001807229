"""Two CUDA devices, emulated on the CPU: they refuse what CUDA refuses, and count operations and waits.

They show nothing of a real GPU's speed, memory or rounding. To print the counts for one fit of the default:

    python tests/emulated_gpu.py sample_data/train.csv sample_data/roles.yaml
"""

import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
GPUS = [torch.device("cuda", index) for index in range(2)]

# Names of torch's functions. The host waits to read values, to learn the size of a result, or to check one.
READS = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__", "__contains__"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
CHECKED = {f"linalg_{name}" for name in ("cholesky", "solve", "inv", "pinv", "eigh", "eigvalsh", "svd", "lstsq")}
WAITING = READS | SIZED_BY_VALUES | CHECKED | {"cholesky_inverse", "cholesky_solve", "quantile", "__format__"}
FROM_HOST = {"tensor", "as_tensor", "asarray", "new_tensor"}
FACTORIES = {"zeros", "ones", "full", "empty", "eye", "arange", "linspace", "rand", "randn", "randint", "randperm"}
RANDOM = ("rand", "uniform", "normal", "bernoulli", "dropout", "multinomial", "exponential")
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "einsum"}
NO_HOST_SCALARS = PRODUCTS | {"cat", "stack", "hstack", "vstack", "column_stack", "searchsorted"}
NO_WORK = {"__get__", "__set__", "__len__", "__hash__", "size", "dim", "numel", "view_as", "expand_as"}
NO_WORK |= {"_parse_to", "_has_compatible_shallow_copy_type"}  # in `Module.to`


def place(tensor):
    """The tag is on the storage, so views share it."""
    return getattr(tensor.untyped_storage(), "place", CPU)


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def overwrites(name):
    return name not in READS and (name.startswith(("__i", "__set")) or (name.endswith("_") and name[-2] != "_"))


def caller():
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in (__name__, "torch", "contextlib"):
        frame = frame.f_back
    return frame.f_globals["__name__"], frame.f_lineno


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        generator = super().__new__(cls)
        generator.kind = torch.device(device).type
        return generator


class Graph(TorchDispatchMode):
    """As in CUDA, capture changes nothing, and a replay repeats the same kernels on the same memory."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.device, self.kernels, self.overwritten = gpu, None, [], []

    @classmethod
    def _should_skip_dynamo(cls):  # or torch would import its compiler
        return False

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*kernel.tags}
        if reads and kernel is not torch.ops.aten.index.Tensor:  # it waits only for masks, which `_index` sees
            self.gpu.wait()
        given = dict(zip((each.name for each in kernel._schema.arguments), args, strict=False)) | kwargs
        written = [
            given[each.name] for each in kernel._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        if kernel.is_view or torch.Tag.inplace_view in kernel.tags:
            return kernel(*args, **kwargs)
        self.overwritten += [(tensor.data, tensor.clone()) for tensor in tensors_in(written)]
        result = kernel(*args, **kwargs)
        pinned = [each.data if isinstance(each, Tensor) else each for each in args]
        self.kernels.append((kernel, pinned, kwargs, [tensor.data for tensor in tensors_in([result])]))
        return result

    def replay(self):
        self.gpu.operations[caller()] += 1
        with torch._C.DisableTorchFunction(), torch.no_grad(), self.gpu.drawing_on(self.device):
            for kernel, args, kwargs, outputs in self.kernels:
                for output, result in zip(outputs, tensors_in([kernel(*args, **kwargs)]), strict=True):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result)


class ThreadState(threading.local):
    current = 0
    capturing = None


class EmulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations, self.waits = Counter(), Counter()  # by the module and line that asked for them
        self.thread = ThreadState()
        self.generators = {device: torch.Generator().manual_seed(0) for device in GPUS}

    def __str__(self):
        lines = []
        for name, counts in {"operations": self.operations, "waits": self.waits}.items():
            lines.append(f"{counts.total():,} {name}")
            lines += [f"{count:>9,}  {module}:{line}" for (module, line), count in counts.most_common(25)]
        return "\n".join(lines)

    def resolve(self, device=None):
        device = torch.device("cuda" if device is None else device if not isinstance(device, int) else GPUS[device])
        return CPU if device.type == "cpu" else GPUS[self.thread.current if device.index is None else device.index]

    def wait(self, *_):
        if self.thread.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.waits[caller()] += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": (device := place(args[0])), "is_cuda": device != CPU, "is_cpu": device == CPU}[asked]
        if name in NO_WORK or not all(issubclass(kind, Tensor) for kind in types):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        kwargs.pop("pin_memory", None)
        tensors = list(tensors_in([*args, *kwargs.values()]))
        devices = {place(tensor) for tensor in tensors} - {CPU}
        if name in FACTORIES or (name in FROM_HOST and not isinstance(args[0], Tensor)):
            for _ in devices:  # the values are read, and the result is wherever `device` says
                self.wait()
            tensors, devices = [], set()
        if kwargs.get("device") is not None:
            device, kwargs["device"] = self.resolve(kwargs["device"]), CPU
            if name in FROM_HOST:
                return self._move("to", function(*args, **kwargs), device)
        elif not devices:
            device = CPU
        elif name in ("copy_", "__getitem__", "__setitem__"):
            device = self._index(name, *args, **kwargs)
        else:
            device = self._common_device(name, tensors, devices)
        if (generator := kwargs.get("generator")) and getattr(generator, "kind", "cpu") != device.type:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator")
        if device == CPU:
            result = function(*args, **kwargs)
            for tensor in tensors_in([result] if devices else []):
                tensor.untyped_storage().place = CPU
            return result
        ragged = name == "repeat_interleave" and isinstance(args[:2][-1], Tensor) and "output_size" not in kwargs
        if name in WAITING or name in FROM_HOST or ragged or (name == "where" and len(args) == 1):
            self.wait()
        with self.drawing_on(device) if name.startswith(RANDOM) else nullcontext():
            return self._run(device, lambda: function(*args, **kwargs), in_place=overwrites(name))

    def _run(self, device, work, in_place=False):
        graph = self.thread.capturing
        if graph and graph.device != device:
            raise RuntimeError(f"The graph is captured on {graph.device}, so it would miss this work on {device}")
        with graph or nullcontext():
            result = work()
        made = [tensor for tensor in tensors_in([result]) if place(tensor) == CPU]
        for tensor in made:
            tensor.untyped_storage().place = device
        if made or in_place:
            self.operations[caller()] += 1
        return result

    def _common_device(self, name, tensors, devices):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() to copy it to host memory first.")
        if name in PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f"{name} on cuda is not implemented for {tensors[0].dtype}")
        for position, tensor in enumerate(tensors[:1] if name == "tensor_split" else tensors):
            is_scalar = not (tensor.dim() or name in NO_HOST_SCALARS or (overwrites(name) and position == 0))
            if place(tensor) == CPU and not is_scalar:
                devices.add(CPU)
        if len(devices) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {devices}")
        return devices.pop()

    def _index(self, name, target, *others, non_blocking=False):
        """Plain copies may cross devices, and places on the host may index a device; both wait."""
        device = place(target)
        index, value = (None, others[0]) if name == "copy_" else (*others, None)[:2]
        places = list(tensors_in([index]))
        picking = [each for each in places if each.dim() or each.dtype == torch.bool]
        crosses = isinstance(value, Tensor) and place(value) != device
        if {place(each) for each in picking} - {CPU, device} or (crosses and picking and value.dim()):
            raise RuntimeError(f"Expected all tensors to be on the same device, in indexing a tensor on {device}")
        fills = name == "__setitem__" and not isinstance(value, Tensor) and len(places) == 1
        masked = any(each.dtype == torch.bool for each in places) and not fills
        listed = any(isinstance(each, list) for each in (index if isinstance(index, tuple) else [index]))
        read = any((place(each) == CPU) == bool(each.dim()) for each in places)
        if masked or listed or read or (crosses and not non_blocking):
            self.wait()
        return device

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = [CPU if name == "cpu" else self.resolve(*args)]
        if args and isinstance(args[0], Tensor):
            args = [place(args[0]), args[0].dtype]
        asked, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        device = self.resolve(asked) if asked else place(tensor)
        crosses = device != place(tensor)
        if crosses and (device == CPU or not non_blocking):
            self.wait()

        def work():
            return tensor.to(dtype or tensor.dtype, copy=copy or crosses)

        return work() if device == CPU else self._run(device, work)

    @contextmanager
    def drawing_on(self, device):
        """Each device has a generator of its own."""
        host = torch.default_generator.get_state()
        torch.default_generator.set_state(self.generators[device].get_state())
        try:
            yield
        finally:
            if not self.thread.capturing:
                self.generators[device].set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(host)

    @contextmanager
    def capture(self, graph, stream=None, **_):
        self.wait()
        graph.device, self.thread.capturing = stream.device if stream else self.resolve(), graph
        try:
            yield
        finally:
            self.thread.capturing = None
            with torch._C.DisableTorchFunction():
                for tensor, before in reversed(graph.overwritten):
                    tensor.copy_(before)

    @contextmanager
    def using(self, device):
        before, self.thread.current = self.thread.current, self.resolve(device).index
        try:
            yield
        finally:
            self.thread.current = before

    def cuda(self):
        """What stands in for the functions of `torch.cuda`."""

        def stream(device=None):
            return SimpleNamespace(device=self.resolve(device), wait_stream=lambda other: None)

        return {
            "is_available": lambda: True,
            "device_count": lambda: len(GPUS),
            "current_device": lambda: self.thread.current,
            "set_device": lambda device: setattr(self.thread, "current", self.resolve(device).index),
            "device": self.using,
            "get_device_capability": lambda device=None: (9, 0),
            "mem_get_info": lambda device=None: (16 << 30, 16 << 30),
            "synchronize": self.wait,
            "manual_seed": lambda seed: self.generators[self.resolve()].manual_seed(seed),
            "get_rng_state": lambda device=None: self.generators[self.resolve(device)].get_state(),
            "set_rng_state": lambda state, device=None: self.generators[self.resolve(device)].set_state(state),
            "Stream": stream,
            "current_stream": stream,
            "stream": lambda stream: self.using(stream.device),
            "CUDAGraph": lambda: Graph(self),
            "graph": self.capture,
        }


@contextmanager
def emulated_gpu():
    gpu, submit = EmulatedGpu(), ThreadPoolExecutor.submit

    def in_thread(work, *args, **kwargs):  # torch keeps its modes by thread
        with gpu:
            return work(*args, **kwargs)

    with (
        patch.multiple(torch.cuda, **gpu.cuda()),
        patch.object(torch, "Generator", Generator),
        patch.object(
            ThreadPoolExecutor, "submit", lambda pool, *args, **kwargs: submit(pool, in_thread, *args, **kwargs)
        ),
        gpu,
    ):
        yield gpu


if __name__ == "__main__":
    from pipcfr_cli import train

    with emulated_gpu() as emulated:
        train(*sys.argv[1:], device="cuda")
    print(emulated)
