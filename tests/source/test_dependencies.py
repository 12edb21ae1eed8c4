import hashlib
import io
import zipfile
from pathlib import Path

import pytest

from fakes import ort_tree, toy_ort
from ortpatch.cache.store import Store
from ortpatch.config.settings import DependencySettings, MatrixSettings, RemoteSettings
from ortpatch.fetch import download
from ortpatch.fetch.index import Index
from ortpatch.project import Project
from ortpatch.source import patchfile, prepare
from ortpatch.source.locations import Locations
from ortpatch.source.trees import Tree
from ortpatch.support.errors import InputError, OrtpatchError, UnavailableError


def headers(version, body):
    numbers = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    defines = "".join(f"#define CUDNN_FRONTEND_{part}_VERSION {number}\n" for part, number in numbers)
    return {"include/cudnn_frontend.h": body.encode(), "include/cudnn_frontend_version.h": defines.encode()}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(f"top/{name}", data)
    return buffer.getvalue()


def sha1(data):
    return hashlib.sha1(data).hexdigest()


def prepared(store, root, frontend=None, supplied=None, patches=()):
    return prepare.prepare(Project(store).locations, Tree(root=root), patches, frontend, supplied or {}, None)


@pytest.fixture
def pinned(server, tmp_path):
    """ORT with a frontend, a patch of its own to that frontend, and two other dependencies."""
    archives = {"cudnn_frontend": zipped(headers("1.24.0", "one\ntwo\n")), "json": b"json", "dawn": b"dawn"}
    server.answers |= {f"/{name}/v1.24.0.zip": [data] for name, data in archives.items()}
    deps = "".join(
        f"{name};{server.url}/{name}/v1.24.0.zip;{sha1(data)}\n" for name, data in archives.items()
    )
    root = ort_tree.write(tmp_path / "ort", deps=f"# comment\n{deps}")
    for name, text in {
        "external/cudnn_frontend.cmake": "PATCH_COMMAND patch < ${DIR}/patches/cudnn_frontend/own.patch\n",
        "patches/cudnn_frontend/own.patch": "--- a/include/cudnn_frontend.h\n+++ b/include/cudnn_frontend.h\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n",
    }.items():
        (root / "cmake" / name).parent.mkdir(parents=True)
        (root / "cmake" / name).write_text(text)
    return root


def test_archives_are_fetched_ahead_and_then_work_offline(store, pinned, server):
    prepared(store, pinned)
    assert len(server.requests) == 2
    again = prepared(Store(store.root, offline=True), pinned)
    archives = again.sources.archives
    assert archives["json"].file.read_bytes() == b"json"
    assert archives["json"].sha1 == sha1(b"json")
    assert archives["dawn"].file is None
    assert again.frontend == "1.24.0"
    assert again.sources.dependencies["cudnn_frontend"].text("include/cudnn_frontend.h") == "one\n2\n"


def test_all_problems_are_listed_with_both_hashes(store, pinned, server):
    server.answers |= {"/json/v1.24.0.zip": [b"changed"], "/cudnn_frontend/v1.24.0.zip": [404]}
    with pytest.raises(OrtpatchError) as error:
        prepared(store, pinned)
    for part in (sha1(b"json"), sha1(b"changed"), "cudnn_frontend: ", "HTTP 404"):
        assert part in str(error.value)


def test_offline_lists_what_is_missing_and_asks_nobody(store, pinned, server):
    with pytest.raises(OrtpatchError, match=r"(?s)cudnn_frontend: .*not in the cache.*json: "):
        prepared(Store(store.root, offline=True), pinned)
    assert server.requests == []


@pytest.mark.parametrize(
    ("body", "status", "result"), [("one\ntwo\n", "applies", "one\n2\n"), ("other\n", "conflicts", "other\n")]
)
def test_a_moved_pin_carries_orts_patches_where_they_apply(
    store, pinned, tmp_path, monkeypatch, body, status, result
):
    toy_ort.pack(tmp_path / "index", headers("1.99.0", body), "1.99.0", "nvidia_cudnn_frontend")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    moved = prepared(store, pinned, frontend="1.99.0")
    assert moved.frontend == "1.99.0"
    assert [(patch.name, patch.status) for patch in moved.ort_frontend_patches] == [
        ("cudnn_frontend/own.patch", status)
    ]
    assert moved.sources.dependencies["cudnn_frontend"].text("include/cudnn_frontend.h") == result


def test_a_moved_pin_keeps_the_hunks_for_linux(store, pinned, tmp_path, monkeypatch):
    own = pinned / "cmake/patches/cudnn_frontend/own.patch"
    for_windows = "@@ -1,2 +1,4 @@\n load\n+#ifdef _WIN32\n+#endif\n loaded\n@@ -9,2 +11,2 @@"
    own.write_text(own.read_text().replace("@@ -1,2 +1,2 @@", for_windows))
    toy_ort.pack(tmp_path / "index", headers("1.99.0", "one\ntwo\n"), "1.99.0", "nvidia_cudnn_frontend")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    moved = prepared(store, pinned, frontend="1.99.0")
    assert moved.ort_frontend_patches[0].status == "applies in part"
    assert moved.sources.dependencies["cudnn_frontend"].text("include/cudnn_frontend.h") == "one\n2\n"


def test_a_frontend_that_lacks_what_a_patch_calls_is_refused(store, pinned, tmp_path, monkeypatch):
    toy_ort.pack(tmp_path / "index", headers("1.7.0", ""), "1.7.0", "nvidia_cudnn_frontend")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    fix = patchfile.load([patchfile.FIX], Path.cwd())
    assert prepared(store, pinned, patches=fix).frontend == "1.24.0"
    with pytest.raises(OrtpatchError, match=r"set-sm-version needs cuDNN frontend >=1\.10.*has 1\.7\.0"):
        prepared(store, pinned, frontend="1.7.0", patches=fix)


def test_a_users_frontend_patch_goes_on_top_of_orts(store, pinned):
    diff = b"--- a/include/cudnn_frontend.h\n+++ b/include/cudnn_frontend.h\n@@ -1,2 +1,2 @@\n-one\n+1\n 2\n"
    sources = prepared(store, pinned, patches=[patchfile.parse("mine", diff)]).sources
    assert sources.dependencies["cudnn_frontend"].text("include/cudnn_frontend.h") == "1\n2\n"


@pytest.mark.parametrize("prefix", [False, True])
def test_a_supplied_dependency_is_not_fetched(store, pinned, server, tmp_path, prefix):
    sources = prepared(
        store, pinned, supplied={"json": DependencySettings(folder=tmp_path, prefix=prefix)}
    ).sources
    assert (sources.prefixes if prefix else sources.dependencies)["json"].root == tmp_path
    assert server.requests == ["/cudnn_frontend/v1.24.0.zip"]


def test_a_supplied_archive_replaces_the_pin(store, pinned, server, tmp_path):
    data = zipped(headers("1.25.0", "one\ntwo\n"))
    (tmp_path / "mine.zip").write_bytes(data)
    mine = DependencySettings.model_validate(str(tmp_path / "mine.zip"))
    sources = prepared(store, pinned, supplied={"json": mine, "cudnn_frontend": mine}).sources
    assert sources.archives["json"].sha1 == sha1(data)
    assert server.requests == []
    assert sources.dependencies["cudnn_frontend"].text("include/cudnn_frontend.h") == "one\n2\n"
    (tmp_path / "mine.zip").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="is a web page"):
        prepared(store, pinned, supplied={"json": mine})


def test_abseil_is_tried_as_cmake_will_patch_it(store, server, tmp_path):
    archive = zipped({"absl/map.h": "AddPtr\n"})
    server.answers["/abseil.zip"] = [archive]
    root = ort_tree.write(tmp_path / "ort", deps=f"abseil_cpp;{server.url}/abseil.zip;{sha1(archive)}\n")
    assert prepared(store, root).sources.abseil.text("absl/map.h") == "AddPtr\n"
    for name, text in {
        "external/abseil-cpp.cmake": "-p1 < ${PROJECT_SOURCE_DIR}/vcpkg-ports/abseil/cuda13.patch)",
        "vcpkg-ports/abseil/cuda13.patch": "--- a/absl/map.h\n+++ b/absl/map.h\n@@ -1 +1 @@\n-AddPtr\n+mended\n",
    }.items():
        (root / "cmake" / name).parent.mkdir(parents=True)
        (root / "cmake" / name).write_text(text)
    assert prepared(store, root).sources.abseil.text("absl/map.h") == "mended\n"


def test_a_misspelt_dependency(store, pinned, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'json'"):
        prepared(store, pinned, supplied={"jsno": DependencySettings(folder=tmp_path)})


def test_downloads_retry_errors_cuts_and_stalls(store, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0, 0))
    server.answers["/file"] = [503, ("cut", b"content"), ("stall", b"content"), b"content"]
    assert download.fetch(store, f"{server.url}/file", sha1(b"content")).read_bytes() == b"content"


def test_a_404_is_not_retried(store, server):
    with pytest.raises(UnavailableError, match="HTTP 404"):
        download.fetch(store, f"{server.url}/file", sha1(b""))
    assert len(server.requests) == 1


def test_a_debian_mirror_is_a_setting(store, server, monkeypatch):
    monkeypatch.delenv("ORTPATCH_DEBIAN_MIRROR", raising=False)
    server.answers["/debian/pool/a%2Bdfsg.tar.xz"] = [b"data"]
    locations = Locations(
        Index(store),
        Path(),
        MatrixSettings.model_construct(remotes=RemoteSettings(debian=f"{server.url}/debian/")),
    )
    assert locations.archive("debian:pool/a+dfsg.tar.xz", sha1(b"data")).read_bytes() == b"data"
