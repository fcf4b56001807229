"""A safetensors file that says what it is and carries a checksum of all its bytes. It holds no code."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipcfr_cli.errors import InputError
from pipcfr_cli.files import write_whole

if TYPE_CHECKING:
    from torch import Tensor

BLANK = b"0" * 64  # stands in for the checksum while the checksum is computed


@dataclass(frozen=True)
class Format:
    kind: str  # such as "model"
    version: int  # earlier ones are read too
    remedy: str  # the sentence that ends a refusal

    def write(self, path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Writes the file whole or not at all. `header` is anything that JSON can hold."""
        from safetensors.torch import save

        label = {"checksum": BLANK.decode(), "kind": self.kind, "version": self.version, "header": header}
        apart = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        content = save(apart, {"pipcfr": json.dumps(label)})
        with write_whole(path) as file:
            file.write(content.replace(BLANK, hashlib.sha256(content).hexdigest().encode(), 1))

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The header, and the tensors on the CPU."""
        from safetensors.torch import load

        header, content = self._checked(path)
        return header, load(content)

    def header(self, path: Path) -> dict[str, Any]:
        """The header alone, which needs no torch."""
        return self._checked(path)[0]

    def _checked(self, path: Path) -> tuple[dict[str, Any], bytes]:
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
        if label["version"] not in range(1, self.version + 1):
            raise InputError(
                f"{path} has format version {label['version']}, and this pipcfr reads up to version {self.version}. "
                f"It needs the pipcfr that wrote it. {self.remedy}"
            )
        return label["header"], content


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
