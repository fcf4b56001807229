"""Run one peer as a whole process, as its user would: read, fit, score and write.

    python peer.py BENCH NAME FOLDER [FILE_TO_SCORE]

BENCH holds peers.py; FOLDER holds train.parquet, test.parquet and truth.parquet. It prints one JSON object.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

X = "^x\\d+$"


def main(bench: str, name: str, folder: Path, scored: Path | None) -> None:
    warnings.simplefilter("ignore")
    sys.path.insert(0, bench)
    import peers

    table = pl.read_parquet(
        folder / "train.parquet", columns=[*pl.read_parquet_schema(folder / "test.parquet"), "t", "y"]
    )
    effect = getattr(peers, name)(table.select(X).to_numpy(), table["t"].to_numpy(), table["y"].to_numpy())
    result = {"trained_at": time.time()}
    error = effect(pl.read_parquet(folder / "test.parquet").select(X).to_numpy()).ravel()
    error -= pl.read_parquet(folder / "truth.parquet")["tau"].to_numpy()
    result["pehe"] = float(np.sqrt(np.mean(error**2)))
    if scored:
        start, new = time.perf_counter(), pl.read_parquet(scored)
        new.select("id", ite=effect(new.select(X).to_numpy()).ravel()).write_parquet(folder / "peer.parquet")
        result["scoring"] = time.perf_counter() - start
    print(json.dumps(result))


if __name__ == "__main__":
    bench, name, folder, *rest = sys.argv[1:]
    main(bench, name, Path(folder), Path(rest[0]) if rest else None)
