"""However a patch was made, saved or sent, all of it is applied, or the true cause is given."""

import re
import shutil
import subprocess
from email.message import EmailMessage
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortpatch.source import patchfile, series
from ortpatch.source.trees import File, Tree
from ortpatch.support.errors import InputError

OLD = b"one\n\n\ttwo = 2 \nthree\nfour\nfive\nsix\nseven\n"
NEW = OLD.replace(b"three", b"three = 3")
ADDED = b"int a = 1;\n\n// caf\xc3\xa9, and the end of a long line\n"
EDIT = (
    b"diff --git a/a.cc b/a.cc\n--- a/a.cc\n+++ b/a.cc\n@@ -1,7 +1,7 @@\n"
    b" one\n \n \ttwo = 2 \n-three\n+three = 3\n four\n five\n six\n"
)
CREATION = b"diff --git a/n.h b/n.h\nnew file mode 100644\nindex 0000000..1234567\n"
CREATION += b"--- /dev/null\n+++ b/n.h\n@@ -0,0 +1,3 @@\n+" + ADDED[:-1].replace(b"\n", b"\n+") + b"\n"
PATCH = EDIT + CREATION


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    root = tmp_path_factory.mktemp("stock")
    (root / "a.cc").write_bytes(OLD)
    return Tree(root=root)


def outcome(tree, content):
    """What is said, and the files that change."""
    try:
        patched, (classified,) = series.classify(tree, "1.28.0", [patchfile.parse("p", content)])
    except InputError as error:
        return str(error), {}
    changes = {name: file for name, file in patched.changes.items() if file != tree.file(name)}
    return classified.in_words(), {name: file and file.content for name, file in changes.items()}


def mailed(body=PATCH, attachment=None, **encoding):
    mail = EmailMessage()
    mail["Subject"] = "[PATCH] Change"
    mail.set_content(body.decode(), **encoding)
    if attachment:
        mail.add_alternative("<pre>+ markup</pre>", subtype="html")
        mail.add_attachment(attachment, "application", "octet-stream", filename="p.patch")
    return mail.as_bytes()


def crlf(text):
    return text.replace(b"\n", b"\r\n")


HARMLESS = {
    "as it is": PATCH,
    "no last newline": PATCH[:-1],
    "CRLF and a BOM": b"\xef\xbb\xbf" + crlf(PATCH),
    "CRLF twice": crlf(crlf(PATCH)),
    "CRLF in one file's part": EDIT + crlf(CREATION),
    "a space after each line": (b"Needs: three\n" + PATCH).replace(b"\n", b" \n"),
    "spaces and CRLF": PATCH.replace(b"\n", b"  \r\n"),
    "a space after each hunk's header": PATCH.replace(b",3 @@\n", b",3 @@ \n"),
    "empty context trimmed": PATCH.replace(b"\n \n", b"\n\n"),
    "in Markdown": b"Try this:\n\n```diff\n" + PATCH + b"```\n- It works.\n",
    "a signature": PATCH + b"-- \n2.39.5\n\n",
    "a trimmed signature": PATCH + b"--\n2.39.5\n",
    "a message like diff's": b"Subject: Change\n\nOnly in debug builds: it fails.\n\n" + PATCH,
    "quoted-printable": mailed(cte="quoted-printable"),
    "quoted-printable and CRLF": crlf(mailed(cte="quoted-printable")),
    "base64": mailed(cte="base64"),
    "attached": mailed(b"See the file.\n", PATCH, params={"format": "flowed"}),
    "a mailbox": b"".join(
        b"From me@example.invalid Fri Jan  1 07:00:00 2027\n" + mailed(diff, cte="base64")
        for diff in (EDIT, CREATION)
    ),
}
CONTEXT_DIFF = b"*** a/b.cc\n--- b/b.cc\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n"
HARMFUL = {
    "padded by a terminal": (b"".join(x.ljust(60) + b"\n" for x in CREATION.splitlines()), "trailing spaces"),
    "trailing spaces trimmed": (PATCH.replace(b"2 \n", b"2\n"), "only in spaces or tabs"),
    "tabs expanded": (PATCH.expandtabs(), "only in spaces or tabs"),
    "no-break spaces": (PATCH.replace(b"two = 2", b"two\xc2\xa0= 2"), "only in spaces or tabs"),
    "a line added by hand": (PATCH + b"+more\n", "beyond the counts"),
    "a change added by hand": (EDIT + b" seven\n+eight\n" + CREATION, "beyond the counts"),
    "the last line wrapped": (PATCH.replace(b"a long", b"a\nlong"), "right below a line that it adds"),
    "a line wrapped": (PATCH.replace(b"a = 1", b"a =\n1"), "does not fit the counts"),
    "flowed": (mailed(params={"format": "flowed"}), "format=flowed"),
    "encoded, below a note": (b"A note\n\n" + mailed(cte="quoted-printable"), "encoded mail"),
    "one part indented": (EDIT + re.sub(rb"(?m)^(?=.)", b"    ", CREATION), "indented or quoted"),
    "quoted in a reply": (re.sub(rb"(?m)^(?=.)", b"> ", PATCH), "indented or quoted"),
    "coloured": (re.sub(rb"(?m)^(?=.)", b"\x1b[1m", PATCH), "colour codes"),
    "a context diff too": (EDIT + CONTEXT_DIFF, "not unified"),
    "a normal diff too": (EDIT + b"diff a/b.cc b/b.cc\n1c1\n< a\n---\n> b\n", "not unified"),
    "a merge": (EDIT + b"diff --cc b.cc\n--- a/b.cc\n+++ b/b.cc\n@@@ -1 -1 +1 @@@\n", "combined diff"),
    "a submodule's log": (b"Submodule cmake/onnx 1234567..89abcde:\n" + EDIT, "submodule"),
    "git without --binary": (
        EDIT + b"diff --git a/b b/b\nindex 1234567..89abcde 100644\nBinary files a/b and b/b differ\n",
        "only names a file",
    ),
    "Mercurial": (EDIT + b"diff -r 1234 b.png\nBinary file b.png has changed\n", "only names a file"),
    "Subversion": (
        EDIT + b"Index: b.png\n===\nCannot display: file marked as a binary type.\n",
        "only names",
    ),
    "two patches joined": (EDIT + b"Versions: <1.0\n\n" + CREATION, "Versions line below a diff"),
    "a field twice": (b"Versions: <1.0\nVersions: >0.1\n" + PATCH, "two Versions lines"),
    "a misspelt range": (b"Version: <1.0\n" + PATCH, "cannot act"),
    "a range in the message": (b"Subject: mine\n\nVersions: <1.0\n\n" + PATCH, "cannot act"),
    "a field of a later mail": (
        PATCH + b"\nFrom 0 Mon Sep 17 00:00:00 2001\nTarget: eigen\nSubject: two\n\n" + PATCH,
        "cannot act",
    ),
    "Windows paths": (b"--- /dev/null\n+++ src\\n.h\n@@ -0,0 +1 @@\n+a\n", "backslash"),
}


@pytest.mark.parametrize("way", HARMLESS)
def test_it_is_read_as_it_was_meant(stock, way):
    assert outcome(stock, HARMLESS[way]) == ("p: applies", {"a.cc": NEW, "n.h": ADDED})


@pytest.mark.parametrize("way", HARMFUL)
def test_the_true_cause_is_given(stock, way):
    content, cause = HARMFUL[way]
    said, changes = outcome(stock, content)
    assert cause in said
    assert not changes


def test_a_patch_that_was_cut_short_is_refused(stock):
    lines = CREATION.splitlines(True)
    for kept in (1, *range(3, len(lines))):  # With two lines, it makes an empty file.
        said, _ = outcome(stock, EDIT + b"".join(lines[:kept]))
        assert "malformed" in said, kept


def compared(stock, script, command):
    for side in "ab":
        shutil.copytree(stock.root, side)
    script = f"sed -i 's/three/three = 3/' b/a.cc; {script}; LC_ALL=C {command} a b"
    return subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("name", ["0first", "zlast"])
@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("echo new > b/{0}", "diff -ru"),
        ("mkdir a/{0}", "diff -ru"),
        (r"printf 'a\0' > a/{0}; printf 'b\0' > b/{0}", "diff -ruN"),
        ("mkdir a/{0}; echo new > b/{0}", "diff -ru"),
        ("ln -s x a/{0}; ln -s y b/{0}", "diff -ru --no-dereference"),
    ],
)
def test_a_file_that_diff_only_names_is_refused(stock, name, script, command):
    said, _ = outcome(stock, compared(stock, script.format(name), command))
    assert "only names a file" in said
    assert name in said


@pytest.mark.parametrize("line", ["Nur in b: n.h.", "Seulement dans b/src : n.h", "b/src のみに存在: n.h"])
def test_so_it_is_in_another_language(stock, line):
    diff = compared(stock, "true", "diff -ru")
    for content in (line.encode() + b"\n" + diff, diff + line.encode() + b"\n"):
        assert f"only names a file.\n  {line}" in outcome(stock, content)[0]


def test_remarks_that_ask_for_nothing_are_passed_over(stock):
    diff = compared(stock, "mkdir a/sub b/sub; touch a/same b/same", "diff -us")
    assert b"are identical" in diff
    assert b"Common subdirectories" in diff
    assert outcome(stock, b"Purpose: a/a.cc\n" + diff) == ("p: applies", {"a.cc": NEW})


@pytest.mark.parametrize(
    ("hunk", "result"),
    [
        (b"@@ -4 +4 @@\n-three\n+three = 3\n", NEW),
        (b"@@ -1 +1,2 @@\n-one\n+1\n+2\n@@ -6 +7 @@\n-five\n+5\n", b"1\n2" + OLD[3:].replace(b"five", b"5")),
        (b"@@ -8,0 +9 @@\n+eight\n", OLD + b"eight\n"),
        (b"@@ -5 +5 @@\n-three\n+three = 3\n", None),
        (b"@@ -4,0 +5 @@\n+more\n", None),  # git alone would add it at the end.
        (b"@@ -4 +3,0 @@\n-three\n", None),
        (b"@@ -9 +8,0 @@\n-seven\n", None),
        (b"@@ -4,2 +4,2 @@\n three\n-four\n+4\n", None),
    ],
)
def test_a_hunk_with_no_context_goes_to_its_line_or_nowhere(stock, hunk, result):
    content = b"--- a/a.cc\n+++ b/a.cc\n" + hunk
    said, changes = outcome(stock, content)
    if result:
        assert (said, changes) == ("p: applies", {"a.cc": result})
        assert outcome(stock.changed({"a.cc": File(content=result)}), content)[0] == "p: already present"
    else:
        assert "conflicts" in said
        assert "too little context" in said


texts = st.lists(st.sampled_from([b"A\n", b"B\n", b"C\n", b"\n"]), max_size=7).map(b"".join)


@settings(max_examples=25)
@given(texts, texts)
def test_a_diff_with_no_context_gives_the_new_file_or_says_why_not(tmp_path_factory, old, new):
    root = tmp_path_factory.mktemp("bare")
    (root / "x").write_bytes(old)
    command = ["diff", "-U0", "--label=a/x", "--label=b/x", "x", "-"]
    diff = subprocess.run(command, cwd=root, input=new, stdout=subprocess.PIPE).stdout
    if diff:
        said, changes = outcome(Tree(root=root), diff)
        assert changes == {"x": new} or ("too little context" in said and not changes)


def test_the_command_refuses_with_status_2_and_changes_nothing(ortpatch, tree):
    Path("p.patch").write_bytes(CREATION + b"Only in b/src: new.h\n")
    finished = ortpatch("patch", "--source", tree, "--patch", "p.patch")
    assert finished.status == 2
    assert "new.h" in finished.err
    assert not (tree / "n.h").exists()
