"""Write a model as ONNX."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from pipcfr_cli.api.common import paths_among
from pipcfr_cli.core import InputError, files, require_extra
from pipcfr_cli.model.doses import at_doses
from pipcfr_cli.model.file import Location, Model, load

INPUTS = {
    "number": "double, NaN for empty",
    "flag": "double, 1 for yes and 0 for no, NaN for empty",
    "date": "double, seconds since 1970, NaN for empty",
    "label": "string, '' for empty",
}


class Exported(BaseModel):
    out: Path
    inputs: dict[str, str]  # what to feed each
    outputs: list[str]
    warnings: list[str]


def export(model: Model | Location, out: Location = "model.onnx", *, doses: Sequence[str | float] = ()) -> Exported:
    """The file takes the columns of X as they are, and gives the numeric columns of `predict`."""
    require_extra("onnx", "Export")
    from pipcfr_cli.model.onnx.assembly import assemble

    path, loaded = Path(out), at_doses(load(model), doses)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot tell what format {path} should have. End its name with .onnx.")
    files.check_outputs([path], paths_among(model))
    proto, outputs = assemble(loaded)
    with files.write_whole(path) as file:
        file.write(proto.SerializeToString())
    return Exported(
        out=path,
        inputs={column.name: INPUTS[column.kind] for column in loaded.card.study.x.columns},
        outputs=list(outputs.values()),
        warnings=[
            f"A column of X is named {old!r}, so that output is {new!r}." for old, new in outputs.items() if old != new
        ],
    )
