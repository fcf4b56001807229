"""What lets `evaluate` see that a table shares rows with training, while no one can tell that a given row did.

Each row's hash picks a bit and votes on it, and about two rows share a bit. So a training row agrees with its bit
three times in four and any other row twice in four: plain among hundreds of rows, and no proof for one.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import BaseModel

from pipcfr_cli.encoding.rows import Encoded, scramble

SAMPLED_ROWS = 1 << 17
HASHED_FEATURES = 128
ROWS_A_BIT = 2
AGREEMENT = 0.76  # of a training row with its bit
CERTAIN = 3.3  # standard errors; an innocent table is blamed once in 2,000 times
FEW_REPEATS = 0.5  # where more rows than this have a twin, a shared row cannot be told from a like one


class RowHashes:
    """The smallest hashes of a table's encoded rows, and a sum of them all that is the same in any order."""

    def __init__(self) -> None:
        self.smallest, self.total = np.empty(0, np.int64), 0

    def watching(self, batches: Iterable[Encoded]) -> Iterator[Encoded]:
        for rows in batches:
            hashes = rows.arm.astype(np.int64)
            for values in (rows.y, *rows.x.T[:: rows.x.shape[1] // HASHED_FEATURES + 1]):
                # The last bits depend on whether a file held single or double precision.
                hashes = hashes * 0x100000001B3 + ((values + np.float32(0)).view(np.uint32) >> 8)
            hashes = scramble(hashes, seed=0)
            self.add(hashes, int(hashes.sum()))
            yield rows

    @classmethod
    def joined(cls, shares: Iterable[RowHashes]) -> RowHashes:
        whole = cls()
        for share in shares:
            whole.add(share.smallest, share.total)
        return whole

    def add(self, hashes: np.ndarray, total: int) -> None:
        if len(self.smallest) == SAMPLED_ROWS:
            hashes = hashes[hashes < self.smallest[-1]]
        self.smallest = np.sort(np.append(self.smallest, hashes), kind="stable")[:SAMPLED_ROWS]
        self.total = (self.total + total) % 2**64

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self.total).encode()).hexdigest()[:32]


class Footprint(BaseModel):
    digest: str
    bar: int  # only rows whose hash is at most this have voted
    repeats: float  # the share of rows that have a twin, which is the chance that a fresh row has one here
    bits: str

    @classmethod
    def of(cls, rows: RowHashes) -> Footprint:
        distinct, counts = np.unique(rows.smallest, return_counts=True)
        places, votes = _votes(distinct, size := 8 * math.ceil(len(distinct) / ROWS_A_BIT / 8))
        return cls(
            digest=rows.digest,
            # Rounded up, or it would be one row's hash.
            bar=int(distinct[-1]) | (2**48 - 1) if len(rows.smallest) == SAMPLED_ROWS else 2**63 - 1,
            repeats=counts[counts > 1].sum() / counts.sum(),
            bits=np.packbits(np.bincount(places, 2 * votes - 1, size) > 0).tobytes().hex(),
        )

    def shared(self, rows: RowHashes) -> float:
        """About what share of these rows training had; 0 unless that is clearly more than chance would give."""
        if rows.digest == self.digest:
            return 1
        hashes = np.unique(rows.smallest[rows.smallest <= self.bar])
        if not len(hashes) or self.repeats > FEW_REPEATS:
            return 0
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(self.bits), np.uint8))
        places, votes = _votes(hashes, len(bits))
        share = (np.mean(bits[places] == votes) - 0.5) / (AGREEMENT - 0.5)
        error = 0.5 / math.sqrt(len(hashes)) / (AGREEMENT - 0.5)
        return float(min(share, 1)) if share - self.repeats > CERTAIN * error else 0


def _votes(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    return (hashes >> 1) % size, hashes & 1
