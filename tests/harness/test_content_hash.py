"""A codec's content hash changes with everything that decides its scores, and with nothing else."""

import shutil
from pathlib import Path

import pytest
import torch

import commbench
from commbench.core.weights import weights_fingerprint

WRAPPER = """
import pathlib, pickle, sys, torch, commbench
sys.path.append(str(pathlib.Path(__file__).parent.parent / "vendor"))
import vendored
from project.network import GAIN
from . import sibling

class Wrapper(commbench.CSICodec):
    def __init__(self, spec, bits, table=None):
        super().__init__(spec, bits)

    def load_weights(self, directory):
        self.gain = float((directory / "nested" / "gain.txt").read_text())

    def encode(self, h):
        import imported_late
"""
SOURCE_FILES = [
    "codec/project/__init__.py",
    "codec/project/network.py",
    "codec/project/layers/dense.py",
    "codec/sibling.py",
    "codec/imported_late.py",
    "vendor/vendored.py",
]


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def append_comment(name):
    Path(name).write_text(Path(name).read_text() + "\n# Edited\n")


@pytest.fixture
def load_hash(tmp_path, monkeypatch, cdl):
    """Write a wrapped project, and return a function that loads it and returns its content hash."""
    monkeypatch.chdir(tmp_path)
    for name in [*SOURCE_FILES, "codec/unrelated.py", "tables/a.txt"]:
        write_file(name, "")
    write_file("codec/wrapper.py", WRAPPER)
    write_file("codec/project/network.py", "from .layers import dense\nGAIN = 1")
    write_file("weights/nested/gain.txt", "1")

    def load(root=".", **options):
        codec = commbench.load_codec(f"{root}/codec/wrapper.py:Wrapper", cdl, weights=f"{root}/weights", **options)
        return codec.provenance.content_hash

    return load


@pytest.mark.parametrize("name", SOURCE_FILES)
def test_source_hash_covers_imported_file(load_hash, name):
    before = load_hash()
    append_comment(name)
    assert load_hash().source != before.source


def test_source_hash_ignores_file_that_is_not_imported(load_hash):
    before = load_hash()
    append_comment("codec/unrelated.py")
    assert load_hash() == before


def test_source_hash_covers_directory_with_dynamic_import(load_hash):
    write_file("codec/sibling.py", "import importlib\nimportlib.import_module('un' + 'related')")
    before = load_hash()
    append_comment("codec/unrelated.py")
    assert load_hash().source != before.source


def test_content_hash_ignores_location_and_line_ends(load_hash):
    for directory in ("codec", "vendor", "weights"):
        shutil.copytree(directory, f"copy/{directory}")
    Path("copy/codec/wrapper.py").write_bytes(WRAPPER.replace("\n", "\r\n").encode())
    assert load_hash("copy") == load_hash()


def test_weights_hash_covers_nested_file(load_hash):
    before = load_hash()
    write_file("weights/nested/gain.txt", "2")
    assert load_hash().weights != before.weights


def test_weights_hash_ignores_results_inside_weights_directory(load_hash):
    before = load_hash()
    write_file("weights/sweep/records/a.samples.safetensors", "")
    write_file("weights/sweep/sweep.csv", "")
    assert load_hash() == before


@pytest.mark.parametrize("table", ["tables", "tables/a.txt", [{"file": Path("tables/a.txt")}]])
def test_options_hash_covers_content_of_path(load_hash, table):
    before = load_hash(table=table)
    write_file("tables/a.txt", "changed")
    assert load_hash(table=table).options != before.options


@pytest.mark.parametrize("text", ["/", "x" * 5_000, "a\0b"])
def test_options_hash_accepts_text_that_is_no_path(load_hash, text):
    assert load_hash(table=text).options != load_hash().options


def test_content_hash_covers_inner_codec(load_hash, cdl):
    write_file(
        "outer/outer.py",
        "import commbench\n"
        "class Outer(commbench.CSICodec):\n"
        "    def __init__(self, spec, bits):\n"
        "        super().__init__(spec, bits)\n"
        "        self.inner = commbench.load_codec('codec/wrapper.py:Wrapper', 'cdl-8x2', weights='weights')\n",
    )
    before = commbench.load_codec("outer/outer.py:Outer", cdl).provenance.content_hash
    write_file("weights/nested/gain.txt", "2")
    assert commbench.load_codec("outer/outer.py:Outer", cdl).provenance.content_hash != before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layer_type", [torch.nn.Linear, torch.nn.LSTM])
def test_weights_fingerprint_covers_dynamically_quantized_layers(layer_type):
    models = [torch.nn.Sequential(layer_type(4, 4)) for _ in range(2)]
    first, second = (torch.ao.quantization.quantize_dynamic(model, {layer_type}) for model in models)
    assert weights_fingerprint(first) != weights_fingerprint(second)


@pytest.mark.parametrize("name", ["codec/entry.py", "codec/project/network.py"])
def test_source_hash_covers_reexported_class(load_hash, cdl, name):
    write_file("codec/base.py", WRAPPER.replace("from . import sibling", ""))
    write_file("codec/entry.py", "from base import Wrapper")
    before = commbench.load_codec("codec/entry.py:Wrapper", cdl, weights="weights").provenance.content_hash
    append_comment(name)
    assert commbench.load_codec("codec/entry.py:Wrapper", cdl, weights="weights").provenance.content_hash != before


def test_source_hash_covers_class_of_unpickled_model(load_hash):
    write_file("codec/pickled.py", "import torch\nclass Network(torch.nn.Module): pass")
    unpickle = "self.network = pickle.loads(b'cpickled\\nNetwork\\n(tR.')"
    write_file("codec/wrapper.py", WRAPPER.replace("self.gain = ", f"{unpickle}\n        self.gain = "))
    before = load_hash()
    append_comment("codec/pickled.py")
    assert load_hash().source != before.source


def test_source_hash_ignores_distribution_outside_site_packages(load_hash):
    Path("vendor/vendored-1.0.dist-info").mkdir()
    before = load_hash()
    append_comment("vendor/vendored.py")
    assert load_hash() == before


def test_weights_hash_ignores_record_inside_weights_directory(load_hash):
    before = load_hash()
    write_file("weights/run.json", "")
    write_file("weights/run.samples.safetensors", "")
    assert load_hash() == before
