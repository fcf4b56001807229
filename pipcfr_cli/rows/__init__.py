"""Encoded rows as tensors: their scratch store, and the processes that share them."""

from pipcfr_cli.rows.block import Rows
from pipcfr_cli.rows.store import Shape, Store
from pipcfr_cli.rows.team import Team

__all__ = ["Rows", "Shape", "Store", "Team"]
