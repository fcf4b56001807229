"""From a table and its roles to numbers. One pass surveys the table; the next encodes it."""

from pipcfr_cli.encoding.columns import Feature
from pipcfr_cli.encoding.encoder import Encoder, Matrix
from pipcfr_cli.encoding.study import Outline, Study, encode_batch, encode_rows
from pipcfr_cli.encoding.surveying import examine, resurvey, survey

__all__ = [
    "Encoder",
    "Feature",
    "Matrix",
    "Outline",
    "Study",
    "encode_batch",
    "encode_rows",
    "examine",
    "resurvey",
    "survey",
]
