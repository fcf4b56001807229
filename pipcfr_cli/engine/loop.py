"""The one training loop."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.engine.checkpoint import State
from pipcfr_cli.engine.feed import Feed, Transform, with_precision
from pipcfr_cli.engine.job import Job
from pipcfr_cli.engine.network import Network, left_out
from pipcfr_cli.engine.plan import Plan
from pipcfr_cli.engine.step import Stepper
from pipcfr_cli.engine.transfers import uploaded


@dataclass
class Trained[N: Network]:
    network: N  # frozen, in float32 and on the job's device, with each part's and member's best weights
    curves: dict[str, list[float]]  # each part's held-out loss after each epoch, as a mean over members
    losses: Tensor  # [parts, members], the held-out losses of the weights that were kept


def train[N: Network](
    job: Job, stage: str, build: Callable[[], N], plan: Plan, transform: Transform | None = None
) -> Trained[N]:
    """Builds a network and trains it. `stage` is this call's key in the checkpoint, and seeds its random draws.

    `transform` remakes each block, given in float32, before it is cut into batches; it keeps the rows and their folds.
    """
    device = job.store.team.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        reseed(device, job.settings.seed, stage)
        network = build().to(device, non_blocking=True)
        return Training(job, stage, network, plan, transform).finish()


def reseed(device: torch.device, *key: object) -> None:
    seed = zlib.crc32(repr(key).encode())
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Training[N: Network]:
    """Each block's random draws follow from the seed, stage, epoch and rank, so a run can resume after any block."""

    def __init__(self, job: Job, stage: str, network: N, plan: Plan, transform: Transform | None) -> None:
        self.job, self.stage, self.network, self.plan, self.team = job, stage, network, plan, job.store.team
        self.feed = Feed(job.store, plan, network.members, transform)
        self.stepper = Stepper(network, plan, self.team, self.feed.member_rows)
        self.blocks_done = torch.tensor(0)
        self.best_weights = self.stepper.weights.clone()
        self.best_losses = torch.full((len(network.parts()), network.members), torch.inf)
        self.waited = torch.zeros_like(self.best_losses)  # epochs since each last gained
        self.curves = torch.zeros(0, len(network.parts()))

    def finish(self) -> Trained[N]:
        if saved := self.job.checkpoint.load(self.job.scope + self.stage):
            self._restore(saved)
        elif self.plan.patience:
            self._keep_best(self._held_out_losses())  # training may never improve on where it starts
        while len(self.curves) < self.plan.epochs and self.waited.min() < (self.plan.patience or torch.inf):
            self._train_epoch(len(self.curves))
            losses = self._held_out_losses()
            self._keep_best(losses)
            self.curves = torch.cat([self.curves, losses.mean(1)[None]])
            self.job.checkpoint.save(self.job.scope + self.stage, self._state())
        self.stepper.assign(self.best_weights)
        self.stepper.work_in(torch.float32)
        curves = dict(zip(self.network.parts(), self.curves.T.tolist(), strict=True))
        return Trained(self.network.eval().requires_grad_(False), curves, self.best_losses)

    def _train_epoch(self, epoch: int) -> None:
        feed, plan, key = self.feed, self.plan, (self.job.settings.seed, self.stage, epoch, self.team.rank)
        rate, total = plan.learning_rate * plan.decay**epoch, plan.epochs * feed.blocks * feed.steps_per_block
        reseed(self.team.device, *key)
        order = torch.randperm(feed.blocks).tolist()[int(self.blocks_done) - epoch * feed.blocks :]
        self.network.train()
        for index, block in zip(order, feed.load(order), strict=True):
            reseed(self.team.device, *key, index)
            for done, places in enumerate(feed.batches(block), int(self.blocks_done) * feed.steps_per_block + 1):
                self.stepper.step(block, places, rate)
                self.job.progress(plan.title, done, total)
            self.blocks_done += 1
            if index != order[-1]:
                self.job.checkpoint.save(self.job.scope + self.stage, self._state())

    @torch.no_grad()
    def _held_out_losses(self) -> Tensor:
        """[parts, members]; 0 for a member whose fold is empty."""
        self.network.eval()
        sums = torch.zeros(len(self.best_losses) + 1, self.network.members, device=self.team.device)
        for rows in self.feed.held_out():
            weight = left_out(self.network.members, rows.fold) * rows.weight
            losses = self.network.held_out_losses(with_precision(rows, self.stepper.working.dtype), weight)
            sums += torch.stack([*losses, weight.sum(1)])
        sums = self.team.sum(sums).cpu()
        return sums[:-1] / sums[-1].clamp_min(1e-12)

    def _keep_best(self, losses: Tensor) -> None:
        better = (losses <= self.best_losses) | (self.plan.patience == 0)
        gained = losses + self.plan.tolerance * losses.abs() <= self.best_losses
        self.best_losses, self.waited = losses.where(better, self.best_losses), (self.waited + 1) * ~gained
        replaced = uploaded(better.flatten(), self.team.device).index_select(0, self.stepper.owner)
        self.best_weights = self.stepper.weights.where(replaced, self.best_weights)

    def _state(self) -> State:
        own = ("blocks_done", "best_weights", "best_losses", "waited", "curves")
        adam = ("weights", "mean", "square", "steps")
        return {name: getattr(self, name) for name in own} | {name: getattr(self.stepper, name) for name in adam}

    def _restore(self, saved: State) -> None:
        self.curves = saved["curves"].clone()
        for name, tensor in self._state().items():
            tensor.copy_(saved[name])
        self.stepper.assign(self.stepper.weights)
