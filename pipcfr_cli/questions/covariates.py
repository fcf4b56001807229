"""The side regressions of a question, which need X but no model of the treatment."""

from dataclasses import dataclass, replace
from typing import Any

from pipcfr_cli.engine import Job
from pipcfr_cli.regression import ChunkStream, Surface, Target, learn
from pipcfr_cli.regression.factors import Factors, find_factors


@dataclass(frozen=True)
class Covariates:
    """X, its logarithms and its factors."""

    job: Job
    factors: Factors
    stream: ChunkStream

    @staticmethod
    def of(job: Job) -> Covariates:
        factors = find_factors(job)
        stream = ChunkStream.over(job.store).plus(lambda chunk: factors(chunk.inputs.blocks[0]), of_x=True)
        return Covariates(job, factors, stream)

    def learn(self, key: str, target: Target, **options: Any) -> Surface:
        """`options` are those of `Task`."""
        return learn(self.job, key, replace(self.factors.task(self.stream, target), **options))
