"""What Outrider reads from a pytorch_model.bin is what torch.save was given."""

import argparse
import json
import os
import subprocess
import zipfile

import pytest
import torch
from safetensors.torch import save_file

# In the order of DType, where None is kOther.
KNOWN = ["float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool", None]
KNOWN += ["float8_e4m3fn", "float8_e8m0fnu"]
OTHER = ["float64", "int16", "complex64", "complex128", "uint16", "uint32", "uint64"]
OTHER += ["float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def describe(tensors):
    def one(tensor):
        name = str(tensor.dtype).removeprefix("torch.")
        packed = tensor.detach().clone(memory_format=torch.contiguous_format)
        return {
            "type": KNOWN.index(name if name in KNOWN else None),
            "shape": list(tensor.shape),
            "bytes": bytes(packed.untyped_storage().tolist()).hex(),
        }

    return {name: one(tensor) for name, tensor in tensors.items()}


def with_attribute(tensor):
    tensor.note = {"kept": [1.5, None]}
    return tensor


class Folder:
    def __init__(self, program, path):
        self.command = [program, path]
        self.path = path
        self.file = path / "pytorch_model.bin"

    def read(self):
        return json.loads(subprocess.check_output(self.command))

    def check_refused(self, cause):
        result = subprocess.run(self.command, capture_output=True, text=True)
        assert result.returncode == 1
        assert result.stderr.startswith(f"{self.file}: ") and cause in result.stderr

    def repack(self, changes=None, **options):
        """Writes the archive again with Python's zipfile. A change to None drops the entry."""
        with zipfile.ZipFile(self.file) as archive:
            entries = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(self.file, "w", **options) as archive:
            archive.comment = b"repacked"
            for name, contents in (entries | (changes or {})).items():
                if contents is not None:
                    archive.writestr(f"archive/{name}", contents)


@pytest.fixture
def folder(probe, tmp_path):
    return Folder(probe("weights_probe"), tmp_path)


@pytest.fixture
def state():
    """An OrderedDict with `_metadata`, and enough in it to need the long memo opcodes."""
    torch.manual_seed(0)
    state = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).state_dict()
    base = torch.arange(24.0).reshape(2, 3, 4)
    for name in filter(None, KNOWN + OTHER):
        typed = base.to(getattr(torch, name), copy=True)
        state |= {name: typed, f"{name}.permuted": typed.permute(2, 0, 1)[1:]}
    state |= {
        "base": base,
        "tied": base,
        "row": base[1, 2],
        "columns": base[:, :, 1:3],
        "stepped": base[:, ::2, ::3],
        "expanded": base[0, :, :1].expand(2, 3, 5),
        "scalar": base[1, 1, 1],
        "far": torch.arange(70_000)[69_990:],
        "empty": torch.zeros(0, 2**33),
        "empty_view": base[2:],
        "parameter": torch.nn.Parameter(base[1].T),
        "noted_parameter": with_attribute(torch.nn.Parameter(base[0])),
        "noted_tensor": with_attribute(base[0]),
        "größe" * 60: base,
    }
    return state


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("container", [lambda state: state, dict], ids=["ordered", "plain"])
def test_reads_what_was_saved(folder, state, protocol, container):
    torch.save(container(state), folder.file, pickle_protocol=protocol)
    assert folder.read() == describe(state)


def test_reads_storages_from_a_gpu(folder, state, monkeypatch):
    monkeypatch.setattr("torch.serialization.location_tag", lambda _: "cuda:3")
    torch.save(state, folder.file)
    assert b"cuda:3" in folder.file.read_bytes()
    assert folder.read() == describe(state)


@pytest.mark.parametrize("zip64_from", [2**31, 50, 0])
def test_reads_other_archives(folder, state, monkeypatch, zip64_from):
    torch.save(state, folder.file)
    monkeypatch.setattr("zipfile.ZIP64_LIMIT", zip64_from)
    folder.repack({"byteorder": None})
    assert folder.read() == describe(state)


def test_prefers_safetensors_then_one_file_then_shards(folder):
    a, b, c, d = ({name: torch.tensor([ord(name)])} for name in "abcd")
    torch.save(a, folder.path / "1.bin")
    torch.save(b, folder.path / "2.bin")
    index = {"weight_map": {"a": "1.bin", "b": "2.bin"}}
    (folder.path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert folder.read() == describe(a | b)
    torch.save(c, folder.file)
    assert folder.read() == describe(c)
    save_file(d, folder.path / "model.safetensors")
    assert folder.read() == describe(d)


@pytest.mark.parametrize("protocol", [2, 4])
def test_refuses_a_global_by_name_and_does_not_call_it(folder, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(folder.path / "made"),)

    torch.save({"w": MakesAFolder()}, folder.file, pickle_protocol=protocol)
    folder.check_refused("refers to os.makedirs")
    assert not (folder.path / "made").exists()


def test_refuses_what_is_not_a_flat_state_dict(folder):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    for saved, cause in [
        (model, "refers to torch.nn.modules.linear.Linear"),
        ({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "model is not a"),
        (model.state_dict() | {"epoch": 3}, "epoch is not a tensor"),
        ({"args": argparse.Namespace()}, "argparse.Namespace"),
        (model.weight, "does not hold a state dict"),
        ({0: model.weight}, "a key that is not"),
        ({"w": torch.eye(2).to_sparse()}, "_rebuild_sparse_tensor"),
        ({"w": torch.eye(2, device="meta")}, "_rebuild_meta_tensor"),
        ({"w": torch.tensor([1j]).conj().imag}, "w is a negated"),
        ({"w": torch.ones(1).expand(2**40)}, "w expands to"),
    ]:
        torch.save(saved, folder.file)
        folder.check_refused(cause)


def test_refuses_other_files(folder):
    state = {"w": torch.ones(4)}
    for options, cause in [
        ({"compression": zipfile.ZIP_DEFLATED}, "data.pkl is compressed"),
        ({"changes": {"byteorder": "big"}}, "not little-endian"),
        ({"changes": {"data.pkl": None}}, "has no data.pkl"),
        ({"changes": {"data/0": None}}, "w is stored in data/0, which the archive lacks"),
        ({"changes": {"data/0": bytes(15)}}, "w ends 1 bytes past the end"),
    ]:
        torch.save(state, folder.file)
        folder.repack(**options)
        folder.check_refused(cause)
    torch.save(state, folder.file, _use_new_zipfile_serialization=False)
    folder.check_refused("before PyTorch 1.6")
    torch.save(state, folder.file, pickle_protocol=1)
    folder.check_refused("not of protocol 2")
    folder.file.write_text("version https://git-lfs.github.com/spec/v1\n")
    folder.check_refused("Git LFS")
    folder.file.write_text("<!DOCTYPE html>")
    folder.check_refused("not a PyTorch file")
