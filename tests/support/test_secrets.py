"""No secret in a URL reaches what users store."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from ortpatch.formats.provenance import Provenance
from ortpatch.ort import sbom
from ortpatch.support.redact import hosts_only, redact

FORMATS = Path(__file__).parents[1] / "formats"
QUICK = ("--device", "null", "--workload", "vocoder", "--pattern", "unique", "--runs", "1")
# The three forms in which pip quotes an index.
PIP_ERRORS = """\
WARNING: Retrying (Retry(total=0)) after connection broken by 'ProtocolError('Connection aborted.')': /SECRET/simple/a/
ERROR: HTTP error 403 while getting https://feed.invalid/SECRET/a.whl (from https://feed.invalid/SECRET/simple/a/)
ERROR: HTTPConnectionPool(host='feed.invalid', port=80): Max retries exceeded with url: /SECRET/a.whl (Caused by X)"""


def holders(*places):
    return subprocess.run(["grep", "-rl", "SECRET", *places], capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize(
    ("text", "redacted", "host"),
    [
        ("at https://h:80/a/b.git@main.", "at https://h:80/a/b.git@main.", "at https://h:80."),
        ("(https://me:pw@h/a?x=1),", "(https://***@h/a?***),", "(https://h),"),
        ("'http://[::1]:80/a?b': no", "'http://[::1]:80/a?***': no", "'http://[::1]:80': no"),
        ("Is it me@h:a/b?", "Is it me@h:a/b?", "Is it me@h:a/b?"),
    ],
)
def test_the_rest_of_a_sentence_stays(text, redacted, host):
    assert (redact(text), redact(redacted)) == (redacted, redacted)
    assert (hosts_only(text), hosts_only(host)) == (host, host)


def test_a_failed_build_stores_no_secret(ortpatch, server, matrix_file, store, monkeypatch):
    server.answers["/SECRET/onnxruntime-gpu/"] = [b'<a href="onnxruntime_gpu-9.9.9-py3-none-any.whl">x</a>']
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/SECRET")
    monkeypatch.setenv("ORTPATCH_DEBIAN_MIRROR", f"{server.url}/SECRET/debian")
    matrix_file(
        "builds:\n"
        "  index: {release: 9.9.9}\n"
        f"  git: {{source: '{server.url}/a.git?any=SECRET'}}\n"
        f"  url: {{wheel: '{server.url.replace('//', '//me:SECRET@')}/a.whl?any=SECRET'}}\n"
        "  mirror: {source: mine}\n"
        f"sources: {{mine: {{archive: {{url: 'debian:a.tgz', sha256: {'a' * 64}}}}}}}\n"
    )
    finished = ortpatch("matrix", *QUICK, "--json", "--out", "out")
    reasons = {verdict["build"]: verdict["reasons"][0] for verdict in finished.json["verdicts"]}
    assert all(server.url in reasons[build] for build in ("index", "git", "mirror")), reasons
    assert holders("out", store.root) == []
    assert "SECRET" not in finished.out


def test_old_results_lose_their_secrets_when_they_are_rendered_again(ortpatch):
    old = json.loads((FORMATS / "7f65437/results.json").read_text())
    old["results"][0] |= {"status": "error", "message": PIP_ERRORS}
    (run,) = old["invocations"]
    run["command"] += " https://h/a?any=SECRET"
    run["builds"][1]["provenance"]["source"] = "main of https://h/a.git?any=SECRET"
    Path("results.json").write_text(json.dumps(old))
    again = ortpatch("report", "results.json", "--out", "again", "--json").json
    assert "HTTP error 403 while getting https://feed.invalid (from" in again["results"][0]["message"]
    assert again["invocations"][0]["builds"][1]["provenance"]["source"] == "main of https://h/a.git?***"
    assert holders("again") == []


def test_a_compilers_own_address_is_cleaned_for_provenance_and_the_sbom():
    stored = json.loads((FORMATS / "c1fee5f/ortpatch.json").read_text())
    record = Provenance(**stored | {"toolchain": {"cc": "clang 19 (https://me:SECRET@h/llvm.git)"}})
    assert b"clang 19 (https://***@h/llvm.git)" in sbom.dump(record)
