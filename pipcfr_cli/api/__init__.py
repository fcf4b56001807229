"""What the commands do, for Python callers too. Each checks what it can before it imports torch."""

import os


def leads() -> bool:
    """Whether this process writes the outputs: it is alone, or the first that torchrun started."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK") == "0"
