"""What the commands do, for Python callers too. Each checks what it can before it imports torch."""

from pipcfr_cli.core.processes import Launch


def leads() -> bool:
    """Whether this process writes the outputs: it is alone, or the first that torchrun started."""
    return Launch.read().rank == 0
