"""Damage that once gave a traceback, a hang or a wrong answer, as a user meets it."""

import io
import json
import tarfile
from pathlib import Path

import onnx.parser
import pytest
from elftools.elf.elffile import ELFFile

from fakes import installs, models, toy_ort
from fuzz import stored
from fuzz.run import limited
from ortpatch.formats.provenance import Provenance
from ortpatch.ort import provenance
from ortpatch.ort.repair_files import JOURNAL
from ortpatch.source import fix, patchfile
from ortpatch.support.errors import InputError
from ortpatch.workloads import model


@pytest.mark.parametrize(
    ("command", "section", "where", "offset", "byte", "why"),
    [
        ("hotfix", ".text", "header", 38, 0x7F, "lies past its end"),  # In its size.
        ("hotfix", ".text", "header", 33, 0x20, "overlap"),
        ("inspect", ".dynamic", "header", 0, 0, "no section .dynamic"),  # In its name.
        ("inspect", ".gnu.version", "header", 4, 1, "is damaged"),  # In its type.
        ("inspect", ".gnu.version_r", "header", 47, 0x7F, "has no end"),  # In its count.
        ("inspect", ".gnu.hash", "data", 3, 1, "hash table"),
        ("inspect", ".dynamic", "data", 15, 0x7F, "past its own end"),
        ("inspect", ".nv_fatbin", "data", 10, 1, "GPU code"),
    ],
)
def test_one_wrong_byte_in_a_provider(ortpatch, tmp_path, command, section, where, offset, byte, why):
    provider = installs.with_toy(tmp_path, code_for=90) / toy_ort.PROVIDER
    content = bytearray(provider.read_bytes())
    elf = ELFFile(io.BytesIO(content))
    starts = {
        "header": elf["e_shoff"] + 64 * elf.get_section_index(section),
        "data": elf.get_section_by_name(section)["sh_offset"],
    }
    content[starts[where] + offset] = byte
    provider.write_bytes(content)
    with limited():
        finished = ortpatch(command, provider.parents[1])
    assert finished.status == 2
    assert why in finished.err


def negative_size(header):
    header[124:136] = (-512).to_bytes(12, signed=True)
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)


def wrong_checksum(header):
    header[0] ^= 1


@pytest.mark.parametrize("harm", [negative_size, wrong_checksum])
def test_a_damaged_header_does_not_pass_for_the_end_of_a_tar(ortpatch, tmp_path, harm):
    files = toy_ort.files(tmp_path) | {"onnxruntime/last.py": b"1"}
    with tarfile.open("ort.tar", "w") as tar:
        for name, content in files.items():
            last = tar.offset
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    content = bytearray(Path("ort.tar").read_bytes())
    harm(memoryview(content)[last : last + 512])
    Path("ort.tar").write_bytes(content)
    with limited():
        finished = ortpatch("hotfix", "ort.tar")
    assert finished.status == 2
    assert "damaged" in finished.err


@pytest.mark.parametrize(
    ("harm", "why"),
    [
        (lambda results: results.pop(0), "no result of stock"),
        (lambda results: results[1].update(samples=[]), "no measurements"),
        (lambda results: results[2].update(attention={"queries": 0, "plans": 1 << 30}), "attention's share"),
        (lambda results: [result.update(plans=1 << 62) for result in results], "too large to add up"),
        (lambda results: results[2]["samples"][0]["timing"].update(host_mb=1e308), "host_mb"),
        (lambda results: results[2]["samples"][0]["outputs"][0].update(parts=1 << 16), "more parts"),
    ],
)
def test_results_that_contradict_themselves(ortpatch, harm, why):
    document = json.loads(
        json.dumps(next(d for d in stored.documents() if d["invocations"][0].get("checks")))
    )
    harm(document["results"])
    Path("results.json").write_text(json.dumps(document))
    finished = ortpatch("report", "results.json")
    assert finished.status == 2
    assert why in finished.err


def test_a_damaged_journal_is_refused_before_anything_changes(ortpatch, tmp_path):
    site = installs.with_toy(tmp_path)
    installs.repair_as_0_1_0(site)
    journal = (site / toy_ort.PROVIDER).with_name(JOURNAL)
    journal.write_text(journal.read_text().replace("__init__", r"\u4e2d"))
    before = installs.contents(site)
    assert ortpatch("hotfix", "--undo", "--env", "env").status == 2
    assert installs.contents(site) == before


@pytest.mark.parametrize("name", [b"Conv", b"state", b"past"], ids=["operator", "input", "dimension"])
def test_a_model_with_a_name_that_is_not_text(name):
    file = models.write("streaming")
    file.write_bytes(file.read_bytes().replace(name, name[:-1] + b"\xff"))
    with pytest.raises(InputError, match="not text"):
        model.read(file)


def test_provenance_that_was_read_can_be_written():
    fields = json.loads((stored.FORMATS / "c1fee5f/ortpatch.json").read_bytes()) | {"source": "\ud800"}
    assert json.loads(provenance.dump(Provenance.model_validate(fields)))["source"] == "\ud800"


@pytest.mark.parametrize(
    "field", [b"Versions: >=1" + b"0" * 6000, b"Needs: " + b"(" * 3000], ids=["digits", "brackets"]
)
def test_a_patchs_field_that_python_cannot_take(field):
    with pytest.raises(InputError, match=r"unreadable Versions|bad pattern"):
        patchfile.parse("p", field + b"\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n")


@pytest.mark.parametrize("line", ["if (a) { b;", "    /* comment */" + 10 * " "])
def test_source_code_that_repeats_a_line(line):
    made = "graph = std::make_unique<cudnn_frontend::graph::Graph>();\ngraph->check_support();\n"
    with limited():
        assert not fix.read(f"{line}\n" * 6000 + made).present


def test_an_operator_within_a_function_whose_name_is_not_text():
    text = """<ir_version: 9, opset_import: ["" : 17, "mine" : 1]> g (float[1] x) => (float[1] y) { y = mine.f(x) }
    <domain: "mine", opset_import: ["" : 17]> f (a) => (b) { b = Relu(a) }"""
    content = onnx.parser.parse_model(text).SerializeToString().replace(b"Relu", b"Rel\xff")
    with pytest.raises(InputError, match="not text"):
        model.parse(content, "mine.onnx")
