"""The encoder in ONNX: from a column as the user has it, [rows], to its features."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipcfr_cli.encoding import Encoder
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn
from pipcfr_cli.encoding.derived import Clock, Derived, Gap, Season, calendar_place
from pipcfr_cli.model.onnx.graph import Array, stack
from pipcfr_cli.model.onnx.labels import slots
from pipcfr_cli.tables.dates import DAY

REPEATS_AFTER = {"weekday": 7, "month": 146_097}  # days; the calendar starts again after 400 years


def encode(encoder: Encoder, inputs: Mapping[str, Array]) -> Iterator[Array]:
    """[features, rows] in float32, for each column that has features."""
    raw = {c.name: inputs[c.name] / DAY if c.kind == "date" else inputs[c.name] for c in encoder.columns}
    for column in encoder.columns:
        if column.features and isinstance(column, LabelColumn):
            yield slots(column, raw[column.name]).look_up(column.patterns)
        elif column.features and isinstance(column, NumberColumn):
            yield stack([feature.astype(np.float32) for feature in _numbers(column, raw)])


def _numbers(column: NumberColumn, raw: Mapping[str, Any]) -> Iterator[Any]:
    own = raw[column.name]
    if column.values != "one":
        yield ((own - column.centre) / column.scale).clip(column.low, column.high).unless(np.isnan(own), column.fill)
    if column.gaps:
        yield np.isnan(own)
    for part in column.derived:
        yield from _derived(part, own, raw)


def _derived(part: Derived, own: Any, raw: Mapping[str, Any]) -> Iterator[Any]:
    match part:
        case Season():
            days = REPEATS_AFTER[part.kind]
            places = calendar_place(part.kind, np.arange(days)).astype(np.int8)
            found = (np.floor(own).astype(np.int64) % days).look_up(places).astype(np.int64).unless(np.isnan(own), -1)
            yield from (found == place for place in part.places)
        case Clock():
            day = own - np.floor(own)
            for wave, centre, scale in part.waves:
                turns, is_cosine = 1 + wave // 2, wave % 2
                found = np.sin(2 * np.pi * (turns * day + is_cosine / 4))
                yield ((found - centre) / scale).unless(np.isnan(day), 0)
        case Gap():
            gap = own - raw[part.other]
            yield ((gap.clip(part.low, part.high) - part.centre) / part.scale).unless(np.isnan(gap), 0)
