"""A safetensors file that says what it is and carries a checksum of all its bytes. It holds no code."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipcfr_cli.errors import InputError
from pipcfr_cli.files import Opener, write_whole

if TYPE_CHECKING:
    from torch import Tensor

BLANK = b"0" * 64  # stands in for the checksum while the checksum is computed


class Tensors(Mapping[str, "Tensor"]):
    """A file's tensors, on the CPU. Only their first use imports torch."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    @cached_property
    def _loaded(self) -> dict[str, Tensor]:
        from safetensors.torch import load

        return load(self._content)

    def __getitem__(self, name: str) -> Tensor:
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded)

    def __len__(self) -> int:
        return len(self._loaded)


@dataclass(frozen=True)
class Format:
    kind: str  # such as "model"
    version: int  # that is written; earlier ones are read too
    remedy: str  # the sentence that ends a refusal

    def write(
        self, path: Path, header: dict[str, Any], tensors: Mapping[str, Tensor], opener: Opener = write_whole
    ) -> None:
        """Writes the file whole or not at all. `header` is anything that JSON can hold."""
        from safetensors.torch import save

        label = {"checksum": BLANK.decode(), "kind": self.kind, "version": self.version, "header": header}
        apart = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        content = save(apart, {"pipcfr": json.dumps(label)})
        with opener(path) as file:
            file.write(content.replace(BLANK, hashlib.sha256(content).hexdigest().encode(), 1))

    def read(self, path: Path) -> tuple[dict[str, Any], Tensors]:
        """The header and the tensors, from one reading of the file."""
        with path.open("rb") as file:
            content = file.read(1024)
            if b'{"pipcfr":' not in content:
                raise InputError(f"{path} is not a pipcfr {self.kind}, or is damaged. {self.remedy}")
            content += file.read()
        label = intact_label(content)
        if label is None:
            raise InputError(f"{path} is damaged: it was cut short or altered after it was written. {self.remedy}")
        if label["kind"] != self.kind:
            raise InputError(f"{path} is a pipcfr {label['kind']}, not a {self.kind}. {self.remedy}")
        if label["version"] > self.version:
            raise InputError(
                f"{path} has format version {label['version']}, and this pipcfr reads up to {self.version}. "
                f"It needs the pipcfr that wrote it. {self.remedy}"
            )
        return label["header"], Tensors(content)


def intact_label(content: bytes) -> dict[str, Any] | None:
    """The file's label, if its checksum holds."""
    try:
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        label = json.loads(index["__metadata__"]["pipcfr"])
        checksum = str(label["checksum"])
        found = hashlib.sha256(content.replace(checksum.encode(), BLANK, 1)).hexdigest()
    except (ValueError, KeyError, TypeError):
        return None
    return label if found == checksum else None
