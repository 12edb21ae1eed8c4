"""Our readers either read their input or refuse it clearly."""

import io
import os
import re
import tarfile
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import yaml
from hypothesis import example, given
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


@contextmanager
def may_be_refused(unless):
    """`unless` says that the input is known to be valid. Without it, a reader that refused all would pass."""
    try:
        yield
    except InputError as error:
        assert not unless, f"Valid input was refused: {error}"


@contextmanager
def file_with(content):
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "file")
        file.write_bytes(content)
        yield file


def check_matrix_file(content, is_valid):
    """A refusal names a line of the file. A matrix that is read has builds, and refers to no others."""
    with file_with(content) as file, may_be_refused(unless=is_valid):
        try:
            matrix = reader.read(file)
        except InputError as error:
            assert re.match(rf"{re.escape(str(file))}:[1-9]\d*: \S", error.cause)
            raise
        assert matrix.builds
        for build in matrix.builds.values():
            assert build.baseline in (None, *matrix.builds)
        for members in matrix.groups.values():
            assert set(members) <= set(matrix.builds)


MATRIX = resources.MATRIX.read_bytes().partition(b"      date:")[0]


@given(mutations(MATRIX))
@example(MATRIX)
@example(MATRIX.replace(b"baseline: 1.28,", b"baseline: 1.2,"))
def test_a_damaged_matrix_file(content):
    check_matrix_file(content, is_valid=content == MATRIX)


keys = st.sampled_from(
    [*MatrixSettings.model_fields, *BuildSettings.model_fields, *WorkloadSettings.model_fields, "a"]
)
values = st.recursive(
    st.none() | keys | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=10,
)
SMALLEST_MATRIX = {"builds": {"a": {"release": "1.28.0"}}}
sections = st.dictionaries(st.sampled_from(list(MatrixSettings.model_fields)), values)


# Random sections hardly ever hold a valid build, so half of the files start from one.
@given(sections | sections.map(lambda more: more | SMALLEST_MATRIX))
@example(SMALLEST_MATRIX)
@example(SMALLEST_MATRIX | {"groups": {"a": ["b"]}})
def test_a_matrix_file_of_any_structure(data):
    check_matrix_file(yaml.safe_dump(data).encode(), is_valid=data == SMALLEST_MATRIX)


@given(
    st.lists(st.tuples(names, st.integers(1, 999), st.integers(0, 999)), max_size=4),
    st.sampled_from([" ", ",", "; "]),
)
def test_a_shape_spec_round_trips(items, separator):
    spec = separator.join(f"{name}={low}..{low + span}" for name, low, span in items)
    assert shapes.parse(spec) == [(name, shapes.Range(low, low + span)) for name, low, span in items]


def feed_shapes(spec):
    model = Model(Path("m"), (Input("x", "float32", (1, "t")),), (), (), 1, None)
    return [tensor.shape for (tensor,) in feeds.distinct_feeds(model, spec, [], 3)]


@given(st.lists(st.integers(0, 999), min_size=1, max_size=4))
@example([0])
def test_a_dimension_gets_the_sizes_that_it_is_given(sizes):
    spec = f"t={','.join(map(str, sizes))}"
    assert feed_shapes(spec) == [(1, size) for size in sorted(set(sizes))]


spec_texts = st.lists(st.sampled_from([*"tx=,[]:- 019e", "..", "t=", "x=", "1.5"])).map("".join)


@given(spec_texts | spec_texts.map("t={}".format))
@example("t=0")
@example("t=1..9")
@example("t=-1")
def test_any_shape_spec(spec):
    with may_be_refused(unless=spec in ("t=0", "t=1..9")):
        all_shapes = feed_shapes(spec)
        assert all_shapes
        smallest = 0 if "0" in spec else 1  # A dimension is empty only if the spec says so.
        for shape in all_shapes:
            assert min(shape, default=1) >= smallest


@given(
    st.text(max_size=60)
    | st.builds(
        "{}: {}".format,
        st.sampled_from(["Versions", "Needs", "Target"]),
        st.text("<>=!~*.,(){[12a", max_size=9),
    )
)
@example("Versions: >=1.20,<1.32")
def test_any_patch_header(header):
    has_no_field = ":" not in header
    with may_be_refused(unless=has_no_field or header == "Versions: >=1.20,<1.32"):
        ((diff,),) = patchfile.parse("p", f"{header}\n".encode() + DIFF).commits
        assert diff.text == DIFF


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


DEPS_TXT = b"# c\nre2;https://host.invalid/a.zip;" + b"a" * 40 + b"\n"


@given(mutations(DEPS_TXT))
@example(DEPS_TXT)
def test_a_damaged_deps_txt(content):
    with may_be_refused(unless=content == DEPS_TXT):
        for pinned in pin.parse(content.decode(errors="replace")).values():
            assert re.fullmatch("[0-9a-f]{40}", pinned.sha1)


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, link in members:
            info = tarfile.TarInfo(name)
            info.type = kind
            info.linkname = link
            archive.addfile(info, io.BytesIO())
    return buffer.getvalue()


def check_stays_inside(content, is_valid):
    with file_with(content) as archive:
        destination = archive.with_name("a") / "b"
        destination.mkdir(parents=True)
        with may_be_refused(unless=is_valid):
            archives.extract(archive, destination)
            for path in destination.rglob("*"):
                assert Path(os.path.realpath(path)).is_relative_to(destination)
        if is_valid:
            assert list(destination.iterdir())
        assert sorted(path.name for path in archive.parent.iterdir()) == ["a", "file"]
        assert [path.name for path in destination.parent.iterdir()] == ["b"]


HARMLESS_MEMBERS = [("x/y", tarfile.REGTYPE, ""), ("y", tarfile.SYMTYPE, "x/y")]
paths = st.lists(st.sampled_from(["x", "y", "..", "."]), min_size=1, max_size=3).map("/".join)


@given(
    st.lists(
        st.tuples(paths, st.sampled_from([tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE]), paths),
        max_size=5,
    )
)
@example(HARMLESS_MEMBERS)
def test_no_archive_escapes(members):
    check_stays_inside(tar_of(members), is_valid=members == HARMLESS_MEMBERS)


@given(st.binary(max_size=50), st.sampled_from([0, 1, 50_000]))
def test_what_we_zip_unzips(piece, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "file")
        output = Path(scratch, "out.zip")
        file.write_bytes(piece * repeats)
        zipping.rewrite(file, output, {"é/file": file, "bytes": piece})
        with zipfile.ZipFile(output) as archive:
            assert archive.read("é/file") == piece * repeats
            assert archive.read("bytes") == piece


@given(
    st.text("abc@:%!$-", max_size=9),
    st.sampled_from(
        [
            "https://me:{}@h/x",
            "ssh://{}@h",
            "https://h/x?a=1&token={}",
            "https://h/x?a='1'&anything={}",
            "https://h?{}",
            "https://h?mail=me@h&x={}",
            "https://me:a/{}@h/x",
            "https://me:a?{}@h/x",
            "/work/https:/me:{}@h/a.whl",
            "a.whl?sig={}",
            "https://h/t/{}/c",
            "https://h|bearer-token={}",
        ]
    ),
)
def test_credentials_are_redacted(extra, template):
    assert "SECRET" not in redact(f"error: '{template.format(f'SECRET{extra}SECRET')}' failed")
