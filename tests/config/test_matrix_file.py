import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from ortpatch.config import reader
from ortpatch.config.settings import Tags
from ortpatch.matrix import selection
from ortpatch.support import resources

REPOSITORY = Path(__file__).parents[2]
CLEAN = """\
builds:
  1.30: {release: 1.30.0, expect: regressed}
  1.20: {ref: v1.28.2, patches: [fast], arch: [90], frontend: 1.20, baseline: 1.30, graft: true}
groups:
  default: [1.20]
"""


def test_numbers_stay_text(matrix_file):
    matrix = reader.read(matrix_file(CLEAN))
    assert list(selection.builds(matrix, [], Tags())) == ["1.30", "1.20"]
    assert matrix.builds["1.20"].frontend == "1.20"
    assert matrix.builds["1.20"].arch == [90]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("1.30.0", "v1.30.0").replace("v1.28.2", "V1.28.2"),
        CLEAN.replace("1.30.0", "V1.30.0").replace("v1.28.2", "1.28.2"),
        CLEAN.replace("[90]", "9.0").replace("[fast]", "fast").replace("[1.20]", "1.20"),
        CLEAN.replace("[90]", "sm_90").replace("true", "Yes").replace("regressed", "Regressed"),
        CLEAN.replace("{release: 1.30.0,", "{<<: &shared {release: 1.30.0, expect: clean},"),
        f"---\nversion: 1\n{CLEAN}workloads:\ntoolchain: ~\n",
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace(" ", "\u00a0"),
        f"{CLEAN}\x1a".encode("utf-16"),
        f"\ufeff\ufeff{CLEAN}",
    ],
)
def test_other_spellings_mean_the_same(matrix_file, text):
    assert reader.read(matrix_file(text)).model_dump() == reader.read(matrix_file(CLEAN)).model_dump()


def test_an_index_for_a_local_wheel_is_not_silently_ignored(ortpatch, matrix_file):
    matrix_file("builds: {a: {wheel: a.whl, index: 'https://feed.invalid/simple'}}")
    assert "matrix.yaml:1: builds.a: a local wheel needs no index" in ortpatch("matrix", "--list").err


def test_all_errors_come_at_once_with_lines_and_nearest_names(ortpatch, matrix_file):
    matrix_file(
        "builds:\n"
        "  a: {relase: 1.28.0}\n"
        "  b: {release: 1.28.0, expect: claen, baseline: c}\n"
        "  c: {release: 1.28.0, baseline: b}\n"
        "  a: {release: 1.27.0}\n"
        "  stock: {release: 1.28.0, patches: fast}\n"
        "groups:\n"
        "  default: [stok]\n"
        "toolchian: {}\n"
        "remotes: {git: [{ulr: x}]}\n"
    )
    finished = ortpatch("matrix", "--list")
    assert finished.status == 2
    for expected in (
        "matrix.yaml:2: builds.a.relase: unknown key. Did you mean 'release'?",
        "matrix.yaml:3: builds.b.expect: 'claen' is not allowed. Did you mean 'clean'?",
        "matrix.yaml:3: baselines form a cycle: b -> c -> b",
        "matrix.yaml:5: 'a' is repeated; it is on line 2 too",
        "matrix.yaml:6: builds.stock: patches needs a compile",
        "matrix.yaml:8: the group 'default' names no build 'stok'. Did you mean 'stock'?",
        "matrix.yaml:9: toolchian: unknown key. Did you mean 'toolchain'?",
        "matrix.yaml:10: remotes.git.0.ulr: unknown key. Did you mean 'url'?",
    ):
        assert expected in finished.err


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "matrix.yaml:1: the file is empty"),
        ("builds:\n\ta: {}", "matrix.yaml:2: YAML does not allow a tab"),
        ("builds: [a, b]", "should be a mapping"),
        ("builds: {a: }", "exactly one of release"),
        ("builds: {../x: {release: 1.28.0}}", "cannot be a name"),
        ("builds: {<script>: {release: 1.28.0}}", "cannot be a name"),
        ("builds: {a: {release: '1,28'}}", "write it like 1.28.0"),
        ("builds: {a: {release: 1.28.0, hotfix: faster}}", "Use true, false, fast or fastest"),
        ("builds: {a: {release: 1.28.0, hotfix: [fast]}}", "Use true, false, fast or fastest"),
        ("builds: {a: {release: 1.28.0, baseline: a}}", "cycle: a -> a"),
        (f"version: 2\n{CLEAN}", "upgrade it"),
        ("builds: &loop {a: *loop}", "alias that repeats itself"),
        pytest.param(BOMB, "expands past", id="aliases"),
        pytest.param("[" * 5000, "nested too deeply", id="nesting"),
        pytest.param("#" * (1 << 20), "larger than the limit", id="size"),
        (b"# caf\xe9\n" + CLEAN.encode(), "Save it as UTF-8"),
        (f"#{'é' * 200}{CLEAN}\a", "matrix.yaml:6: this is not plain text"),
        (f"{CLEAN}\0\0\0", "matrix.yaml:6: this is not plain text"),  # As a crash leaves a file.
        (f"\0{CLEAN}", "matrix.yaml:1: this is not plain text"),
        (f"{CLEAN}---\n{CLEAN}", "matrix.yaml:7: this is a second document"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(ortpatch, matrix_file, text, message):
    matrix_file(text)
    finished = ortpatch("matrix", "--list")
    assert finished.status == 2, finished.err
    assert message in finished.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  b: {release: 1.28.0, expect:clean}", "put a space after `expect:`"),
        ("  b: {release: 1.28.0, max_plans: {vocoder:8}}", "put a space after `vocoder:`"),
        ("  b: {release: 1.28.0, max_plans: {vocoder: 1,000}}", "'000' has no value"),
        ("  b: {release: 1.28.0, max_plans: {vocoder: }}", "builds.b.max_plans.vocoder: this has no value"),
        ("  b: {release: 1.28.0, hotfix}", "'hotfix' has no value"),
        ("  b: {release: 1.28.0, expect clean}", "'expect clean' has no value"),
        ("  b: {release: 1.28.0, expect=clean}", "'expect=clean' has no value"),
        ("  b: {ref: main, patches: fast, mine.patch}", "'mine.patch' has no value"),
        ("  b: {release: 1.28.0, expct: }", "builds.b.expct: unknown key. Did you mean 'expect'?"),
        ("  b: {release: 1.28.0, index: !ENV FEED}", "YAML reads !ENV as a tag"),
        ("  b: {<<: {release: 1.28.0, expect: clean}, <<: {expect: regressed}}", "<< is repeated"),
        ("  expect:clean\n\n  b: {}", "while scanning a simple key"),
        ("workloads: {vocoder: {shape: t=120,340}}", "'340' has no value"),
        ("workloads: {vocoder: {patterns: fixed, unique}}", "'unique' has no value"),
        ("workloads: {vocoder: {options: {use_tf32: 0,1}}}", "'1' has no value"),
        ("workloads: {vocoder: {options: {use_tf32:0}}}", "put a space after `use_tf32:`"),
        ("remotes: {index:https://feed.invalid/simple}", "put a space after `index:`"),
        (
            f"remotes: {{commits: {{1.2.3: {'a' * 40}, v1.2.3: {'b' * 40}}}}}",
            "remotes.commits: one tag has two",
        ),
        ("dependencies: {eigen: }", "dependencies.eigen: this has no value"),
        ("worklods:", "worklods: unknown key"),
    ],
)
def test_nothing_is_dropped_in_silence(ortpatch, matrix_file, line, message):
    matrix_file(f"builds:\n  a: {{release: 1.28.0}}\n{line}\n")
    finished = ortpatch("matrix", "--list")
    assert finished.status == 2
    assert f"matrix.yaml:3: {message}" in finished.err


def test_what_is_left_out_on_purpose_still_opens(ortpatch, matrix_file):
    file = matrix_file(
        "builds:\n"
        "  a: &a {release: 1.28.0, expect: clean, max_plans: &limits {vocoder: 8, attention: 2}}\n"
        "  b: {<<: *a, expect: ~, max_plans: {<<: *limits, attention: null}}\n"
        "  c: {release: 1.28.0, expect: }\n"
        "workloads: {vocoder, attention: {shape: 't=120,340'}}\n"
        "toolchain:\n"
    )
    matrix = reader.read(file)
    assert (matrix.builds["b"].expect, matrix.builds["b"].max_plans) == (None, {"vocoder": 8})
    assert [workload.shape for workload in matrix.workloads.values()] == ["", "t=120,340"]
    warning = "warning: `expect` at matrix.yaml:4 is not used: it has no value."
    assert ortpatch("matrix", "--list").err.splitlines() == [warning]


def test_a_build_does_not_hide_a_group_of_its_name(ortpatch, matrix_file):
    matrix_file("builds: {a: {ref: main}, b: {ref: main}}\ngroups: {a: [a, b], b: b}")
    assert "'a' is both a build and a group" in ortpatch("matrix", "a", "--list").err
    assert ortpatch("matrix", "b", "--list").status == 0


def test_a_file_with_the_other_ending_is_named(ortpatch):
    Path("matrix.yml").write_text(CLEAN)
    assert "Passing over ./matrix.yml" in ortpatch("matrix", "--list").err


def test_a_slip_in_the_remotes_does_not_make_the_file_another_tools(ortpatch, matrix_file):
    matrix_file(f"{CLEAN}remotes:{{index: https://feed.invalid/simple}}")
    assert ortpatch("inspect", "1.28.0").status == 2


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "m.yaml").write_text("builds: {a: {wheel: wheels/a.whl}}")
    assert reader.read(tmp_path / "m.yaml").builds["a"].wheel == tmp_path / "wheels/a.whl"


def test_list_feeds_github_actions(ortpatch):
    listed = ortpatch("matrix", "source", "v1.27", "--list", "--json").json
    assert [job["build"] for job in listed["include"]] == [
        "1.27-source",
        "1.28-stock",
        "1.28-patched",
        "main",
        "1.27",
    ]
    assert "Did you mean 'default'?" in ortpatch("matrix", "defualt").err


def test_the_shipped_schema_is_current_and_accepts_what_people_write(ortpatch):
    schema = json.loads((REPOSITORY / "docs/matrix.schema.json").read_text())
    assert schema == ortpatch("matrix", "--schema").json, (
        "run: ortpatch matrix --schema > docs/matrix.schema.json"
    )
    for text in (resources.MATRIX.read_text(), CLEAN.replace("[90]", "sm_90").replace("[fast]", "fast")):
        jsonschema.validate(json.loads(json.dumps(yaml.safe_load(text))), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"builds": {"a": {"relase": "1.28.0"}}}, schema)
