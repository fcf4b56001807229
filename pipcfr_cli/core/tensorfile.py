"""A safetensors file that says what it is and carries a checksum of all its bytes. It holds no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.files import Opener, write_whole

BLANK = b"0" * 64  # stands in for the checksum while the checksum is computed


class Contents(NamedTuple):
    version: int
    header: dict[str, Any]
    tensors: dict[str, np.ndarray]


@dataclass(frozen=True)
class Format:
    kind: str  # such as "model"
    version: int  # that is written; earlier ones are read too
    remedy: str  # the sentence that ends a refusal

    def write(
        self, path: Path, header: dict[str, Any], tensors: Mapping[str, np.ndarray], opener: Opener = write_whole
    ) -> None:
        """Writes the file whole or not at all. `header` is anything that JSON can hold."""
        label = {"checksum": BLANK.decode(), "kind": self.kind, "version": self.version, "header": header}
        content = save({name: each.copy() for name, each in tensors.items()}, {"pipcfr": json.dumps(label)})
        with opener(path) as file:
            file.write(content.replace(BLANK, hashlib.sha256(content).hexdigest().encode(), 1))

    def read(self, path: Path) -> Contents:
        path.open("rb").close()  # safetensors would not say why it cannot
        try:
            with safe_open(path, "np") as file:
                label = json.loads(file.metadata()["pipcfr"])
            checksum, kind, version, header = (label[key] for key in ("checksum", "kind", "version", "header"))
        except SafetensorError, ValueError, KeyError, TypeError:
            raise InputError(f"{path} is not a pipcfr {self.kind}, or is damaged. {self.remedy}") from None
        content = path.read_bytes()
        if hashlib.sha256(content.replace(str(checksum).encode(), BLANK, 1)).hexdigest() != checksum:
            raise InputError(f"{path} is damaged: it was altered after it was written. {self.remedy}")
        if kind != self.kind:
            raise InputError(f"{path} is a pipcfr {kind}, not a {self.kind}. {self.remedy}")
        if version not in range(1, self.version + 1):
            raise InputError(
                f"{path} has format version {version}, and this pipcfr reads up to {self.version}. "
                f"It needs the pipcfr that wrote it. {self.remedy}"
            )
        return Contents(version, header, load(content))
