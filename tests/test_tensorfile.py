import numpy as np
import pytest
from safetensors.numpy import load_file

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.tensorfile import Format

MODEL = Format("model", 1, "Train it again.")


@pytest.fixture
def path(tmp_path):
    weights = np.arange(6.0).reshape(2, 3)
    MODEL.write(tmp_path / "file", {"zeros": "0" * 70, "name": "é"}, {"a": weights, "shared": weights.T})
    return tmp_path / "file"


def test_it_reads_what_it_wrote_and_stays_a_safetensors_file(path):
    _, header, tensors = MODEL.read(path)
    assert header == {"zeros": "0" * 70, "name": "é"}
    assert tensors["shared"].tolist() == load_file(path)["shared"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_cut_or_a_change_at_any_byte_is_refused(path):
    content = path.read_bytes()
    for place in range(len(content)):
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]):
            path.unlink()
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged.*Train it again"):
                MODEL.read(path)


def test_another_kind_or_version_is_refused(path):
    with pytest.raises(InputError, match="is a pipcfr model, not a checkpoint"):
        Format("checkpoint", 1, "").read(path)
    assert Format("model", 2, "").read(path).header["name"] == "é"
    Format("model", 2, "").write(path, {}, {})
    with pytest.raises(InputError, match="format version 2, and this pipcfr reads up to 1"):
        MODEL.read(path)
