"""One step of the optimiser, on all of a network's weights as one flat tensor."""

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pipcfr_cli.engine.feed import rows_at, with_precision
from pipcfr_cli.engine.network import Network, left_out
from pipcfr_cli.engine.plan import Plan
from pipcfr_cli.engine.store import Rows
from pipcfr_cli.engine.team import Team
from pipcfr_cli.engine.transfers import uploaded

BFLOAT16_WORK = 3e7  # weights times rows in a step, below which bfloat16 saves less than its calls cost
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 4  # Muon's polynomial, which lifts singular values to about 1


def fast_precision(device: torch.device, work: float) -> torch.dtype:
    """Decided by what the device can do, never by timing it, so that runs repeat."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False) and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native and work >= BFLOAT16_WORK else torch.float32


class Stepper:
    """Keeps the weights in float32. The network's parameters become views of a working copy, perhaps in bfloat16."""

    def __init__(self, network: Network, plan: Plan, team: Team, member_rows: float) -> None:
        self._network, self._plan, self._team, self._member_rows = network, plan, team, member_rows
        part_of = {p: number for number, part in enumerate(network.parts().values()) for p in part.parameters()}
        pace_of = {p: pace for piece, pace in network.paces().items() for p in piece.parameters()}
        matrices = network.orthogonalised()
        others = [parameter for parameter in part_of if parameter.requires_grad and parameter not in set(matrices)]
        self._parameters = matrices + others
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        self._gradient, self.mean, self.square = (torch.zeros_like(self.weights) for _ in range(3))

        places = torch.arange(len(network.parts()) * network.members).view(-1, network.members)
        owners = [places[part_of[p]].repeat_interleave(p.numel() // network.members) for p in self._parameters]
        self.owner = uploaded(torch.cat(owners), team.device)  # of each weight, as a place in [parts, members]

        runs = [(pace, sum(map(torch.numel, run))) for pace, run in groupby(others, lambda p: pace_of.get(p, 1))]
        sizes = [*map(torch.numel, matrices), *(size for _, size in runs)]
        flat = (self.weights, self._gradient, self.mean, self.square)
        pieces = list(zip(*(tensor.split(sizes) for tensor in flat), strict=True))
        self._matrices = [[part.view_as(p) for part in piece[:3]] for p, piece in zip(matrices, pieces, strict=False)]
        self._runs = [(pace, *piece) for (pace, _), piece in zip(runs, pieces[len(matrices) :], strict=True)]
        self.steps = torch.zeros(len(runs), device=team.device)

        self._replay: Callable[[Rows, Tensor], None] | None = None
        work = member_rows * len(self.weights)
        self.work_in(fast_precision(team.device, work) if plan.mixed_precision else torch.float32)

    def work_in(self, dtype: torch.dtype) -> None:
        """Points the network at the present weights, in this precision."""
        self.working = self.weights.to(dtype)
        pieces = self.working.split([parameter.numel() for parameter in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data = piece.view_as(parameter)

    def assign(self, weights: Tensor) -> None:
        self.weights.copy_(weights)
        self.working.copy_(weights)

    def step(self, block: Rows, places: Tensor, learning_rate: float) -> None:
        if not len(places):
            self._gradient.zero_()
        elif places.is_cuda:
            self._replay = self._replay or recorded(self._find_gradient, rows_at(block, places))
            self._replay(block, places)
        else:
            self._find_gradient(rows_at(block, places))
        self._team.sum(self._gradient)
        for weights, gradient, mean in self._matrices:
            direction = orthogonalised(mean.lerp_(gradient, 1 - self._plan.momentum))
            weights.mul_(1 - learning_rate * self._plan.weight_decay).sub_(direction, alpha=learning_rate)
        for run, (pace, weights, gradient, mean, square) in enumerate(self._runs):
            # The functional form spares the second that torch's optimizer classes spend on importing its compiler.
            adamw(
                [weights],
                [gradient],
                [mean],
                [square],
                [],
                [self.steps[run]],
                fused=True,
                amsgrad=False,
                beta1=self._plan.momentum,
                beta2=0.999,
                lr=pace * learning_rate,
                weight_decay=self._plan.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        self.working.copy_(self.weights)

    def _find_gradient(self, batch: Rows) -> None:
        weight = ~left_out(self._network.members, batch.fold) * (batch.weight / self._member_rows)
        loss = self._network.loss(with_precision(batch, self.working.dtype), weight).sum()
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self._gradient.copy_(torch.cat([gradient.flatten() for gradient in gradients]))


def orthogonalised(matrices: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1: the step of Muon (Jordan et al., 2024).

    A faint direction of the gradient, such as an effect's beside the baseline's, is then learned as fast as any other.
    torch's own Muon takes one matrix, and not a member's each.
    """
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


def recorded(work: Callable[[Rows], None], batch: Rows) -> Callable[[Rows, Tensor], None]:
    """`work` as a CUDA graph: small networks otherwise spend their time launching kernels."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.random.fork_rng([batch.arm.device]), torch.cuda.stream(stream):
        work(batch)  # libraries set themselves up on first use, which cannot be recorded
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work(batch)

    def replay(block: Rows, places: Tensor) -> None:
        for name, field in vars(block).items():
            torch.index_select(field, 0, places, out=getattr(batch, name))
        graph.replay()

    return replay
