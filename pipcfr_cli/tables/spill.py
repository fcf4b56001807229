"""Frames that wait on disk for a second pass."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl


class Spill:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._files: list[Path] = []
        self.rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        self._files.append(self._folder / f"{self._name}.{len(self._files)}")
        with self._files[-1].open("wb") as file:  # so that a full disk is an OSError
            file.write(frame.write_ipc(None).getbuffer())
        self.rows += len(frame)

    def frames(self) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(path.read_bytes()) for path in self._files)

    def split(self, column: str, count: int) -> list[Spill]:
        """The rows dealt into `count` spills, so that equal values of a column share one. None is without a frame."""
        if count == 1:
            return [self]
        shares = [Spill(self._folder, f"{self._name}.{index}of") for index in range(count)]
        for frame in self.frames():
            parts = frame.with_columns(share=pl.col(column).hash() % count).partition_by("share", as_dict=True)
            for index, share in enumerate(shares):
                share.add(parts[index,].drop("share") if (index,) in parts else frame.clear())
        return shares
