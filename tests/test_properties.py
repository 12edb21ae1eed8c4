"""Our readers either read their input or refuse it clearly."""

import io
import os
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from ortpatch.config import reader
from ortpatch.config.settings import BuildSettings, MatrixSettings, WorkloadSettings
from ortpatch.fetch import archives
from ortpatch.ort import zipping
from ortpatch.source import patchfile, pin
from ortpatch.support import resources
from ortpatch.support.errors import InputError
from ortpatch.support.redact import redact
from ortpatch.workloads import feeds, shapes
from ortpatch.workloads.model import Input, Model

names = st.from_regex(r"[a-z][a-z0-9_.]{0,8}", fullmatch=True)
DIFF = b"--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"


def mutations(original):
    edit = st.tuples(
        st.integers(0, len(original) - 1),
        st.integers(0, 8),
        st.binary(max_size=4) | st.sampled_from([b"[", b":", b"\n", b"*a", b"-"]),
    )

    def apply(edits):
        data = bytearray(original)
        for start, length, new in edits:
            data[start : start + length] = new
        return bytes(data)

    return st.lists(edit, min_size=1, max_size=4).map(apply)


def reads_or_refuses(read, data):
    with tempfile.TemporaryDirectory() as scratch, suppress(InputError):
        Path(scratch, "file").write_bytes(data)
        return read(Path(scratch, "file"))
    return None


@given(mutations(resources.MATRIX.read_bytes().partition(b"      date:")[0]))
def test_a_damaged_matrix_file(data):
    assert isinstance(reads_or_refuses(reader.read, data), MatrixSettings | None)


keys = st.sampled_from(
    [*MatrixSettings.model_fields, *BuildSettings.model_fields, *WorkloadSettings.model_fields, "a"]
)
values = st.recursive(
    st.none() | keys | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=10,
)


@given(st.dictionaries(st.sampled_from(list(MatrixSettings.model_fields)), values))
def test_a_matrix_file_of_any_structure(data):
    assert isinstance(reads_or_refuses(reader.read, yaml.safe_dump(data).encode()), MatrixSettings | None)


@given(
    st.lists(st.tuples(names, st.integers(1, 999), st.integers(0, 999)), max_size=4),
    st.sampled_from([" ", ",", "; "]),
)
def test_a_shape_spec_round_trips(items, separator):
    spec = separator.join(f"{name}={low}..{low + span}" for name, low, span in items)
    assert shapes.parse(spec) == [(name, shapes.Range(low, low + span)) for name, low, span in items]


@given(st.lists(st.sampled_from([*"tx=,[]:- 019e", "..", "t=", "x=", "1.5"])).map("".join))
def test_any_shape_spec(spec):
    model = Model(Path("m"), (Input("x", "float32", (1, "t")),), (), (), 1, None)
    with suppress(InputError):
        assert all(size >= 1 for feed in feeds.distinct_feeds(model, spec, [], 3) for size in feed[0].shape)


@given(
    st.text(max_size=60)
    | st.builds(
        "{}: {}".format,
        st.sampled_from(["Versions", "Needs", "Target"]),
        st.text("<>=!~*.,(){[12a", max_size=9),
    )
)
def test_any_patch_header(header):
    with suppress(InputError):
        assert patchfile.parse("p", f"{header}\n".encode() + DIFF).commits == (DIFF,)


@given(
    st.dictionaries(
        names,
        st.tuples(st.from_regex(r"[\w/:.%]{1,20}", fullmatch=True), st.binary(min_size=20, max_size=20)),
    ),
    st.booleans(),
)
def test_deps_txt_round_trips(entries, crlf):
    pins = [pin.Pin(name, url, sha1.hex()) for name, (url, sha1) in entries.items()]
    text = "".join(";".join(pinned) + ("\r\n" if crlf else "\n") for pinned in pins)
    assert list(pin.parse(text).values()) == pins


@given(mutations(b"# c\nre2;https://host.invalid/a.zip;" + b"a" * 40 + b"\n"))
def test_a_damaged_deps_txt(data):
    with suppress(InputError):
        assert all(len(pinned.sha1) == 40 for pinned in pin.parse(data.decode(errors="replace")).values())


def tar_of(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, kind, link in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, link
            archive.addfile(info, io.BytesIO())
    return buffer.getvalue()


def stays_inside(archive):
    destination = archive.with_name("a") / "b"
    destination.mkdir(parents=True)
    try:
        archives.extract(archive, destination)
        assert all(
            Path(os.path.realpath(path)).is_relative_to(destination) for path in destination.rglob("*")
        )
    finally:
        assert sorted(path.name for path in (*archive.parent.iterdir(), *destination.parent.iterdir())) == [
            "a",
            "b",
            "file",
        ]


paths = st.lists(st.sampled_from(["x", "y", "..", "."]), min_size=1, max_size=3).map("/".join)


@given(
    st.lists(
        st.tuples(paths, st.sampled_from([tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE]), paths),
        max_size=5,
    )
)
def test_no_archive_escapes(members):
    reads_or_refuses(stays_inside, tar_of(members))


def zip_bytes():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("folder/file"), b"content" * 20, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@given(
    mutations(zip_bytes())
    | mutations(tar_of([("x", tarfile.REGTYPE, "")], "w:xz"))
    | mutations(b"!<arch>\n" + b"data.tar".ljust(48) + b"4".ljust(12) + b"data")
)
def test_a_damaged_archive(data):
    reads_or_refuses(stays_inside, data)


@given(st.binary(max_size=50), st.sampled_from([0, 1, 50_000]))
def test_what_we_zip_unzips(piece, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        file, output = Path(scratch, "file"), Path(scratch, "out.zip")
        file.write_bytes(piece * repeats)
        zipping.rewrite(file, output, {"é/file": file, "bytes": piece})
        with zipfile.ZipFile(output) as archive:
            assert (archive.read("é/file"), archive.read("bytes")) == (piece * repeats, piece)


@given(
    st.text("abc@:%!$-", max_size=9),
    st.sampled_from(
        [
            "https://me:{}@h/x",
            "ssh://{}@h",
            "https://h/x?a=1&token={}",
            "https://h/t/{}/c",
            "https://h|bearer-token={}",
        ]
    ),
)
def test_credentials_are_redacted(extra, template):
    assert "SECRET" not in redact(f"error: '{template.format(f'SECRET{extra}SECRET')}' failed")
