"""How one stage trains."""

from dataclasses import dataclass, replace

from pipcfr_cli.core.settings import Settings


@dataclass(frozen=True)
class Plan:
    title: str = "Training networks"  # in reports of progress
    epochs: int = 100
    patience: int = 10  # stop once every part of every member has gone this many epochs without gain; 0 never stops
    tolerance: float = 1e-4  # a loss that falls by less than this share is kept, but does not renew the patience
    batch_size: int = 256  # over all processes; rounded so that a block holds whole batches
    learning_rate: float = 1e-3
    momentum: float = 0.9  # Adam's β₁
    decay: float = 1.0  # the learning rate's factor, once an epoch
    weight_decay: float = 0.0  # decoupled, as in AdamW
    rows: int | None = None  # train on a fixed sample of about this many
    with_s: bool = True
    mixed_precision: bool = False  # whether weights, X and S may be bfloat16, where that is faster

    def under(self, settings: Settings) -> Plan:
        """This plan with what the user has set."""
        return replace(self, **settings.model_dump(include={"epochs", "patience", "batch_size"}, exclude_none=True))
