"""`inspect`: what a binary, a source tree or the installed ORT is."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.checks import expecting
from ortpatch.checks.expecting import Expected
from ortpatch.checks.inspection import Inspection, inspect_binary, inspect_install
from ortpatch.fetch import archives
from ortpatch.matrix import build_kinds
from ortpatch.measure import behaviour
from ortpatch.ort import binary as binaries
from ortpatch.ort import environments, installed, packagings
from ortpatch.ort.installed import Install
from ortpatch.project import Place, Project, opened
from ortpatch.source import fix, frontend, origin, patchfile, pin, series
from ortpatch.source.trees import Tree
from ortpatch.support.errors import CheckFailedError, InputError, OrtpatchError, refuse_flags


@checked
def inspect(
    target: Place | None = None,
    *,
    env: Place | None = None,
    expect: Expected | Sequence[Expected] = (),
    python: str | None = None,
    platform: str | None = None,
    cuda: int | str | None = None,
    file: Place | None = None,
    offline: bool = False,
) -> Inspection:
    """Says what an ORT is, and what a new shape costs it.

    A binary is run on the null device, so no GPU is needed. A source tree is only read.

    :param target: A release number, a wheel, an archive, a folder or a source tree. The default is the
        installed ORT.
    :param env: The environment whose installed ORT is meant, in place of `target`.
    :param expect: What the ORT must be: `clean`, `fast`, `fastest` or `same-bytes`, or several of those.
    :param python: The Python of a release's wheel, such as `3.12`. The default is this one.
    :param platform: Its platform, `x86_64` or `aarch64`. The default is this machine's.
    :param cuda: Its CUDA, 12 or 13.
    :param file: The matrix file. The default is `./matrix.yaml`, or else the one that ortpatch ships.
    :param offline: Use only the cache and local files.
    :returns: What was read and counted, with None for what is unknown. `affected` says whether its
        convolutions query the device. `exit_status` is 1 if it has `discrepancies`, which are false claims,
        or if `unmet` says why it is not what was expected.
    :raises InputError: If an argument, or a file that one names, cannot be used.
    :raises CheckFailedError: If there is an `expect`, and the environment has no ORT for CUDA.
    """
    if target:
        refuse_flags(f"{target} is given as the ORT to inspect", {"--env": env})
    else:
        refuse_flags(installed.HAS_ITS_OWN_TAGS, {"--python": python, "--platform": platform, "--cuda": cuda})
    if target and Path(target, pin.DEPS).is_file():
        refuse_flags("source code is for any platform and CUDA", {"--platform": platform, "--cuda": cuda})
    expected = [expect] if isinstance(expect, str) else expect
    if expected and not target:
        # If the active environment has no ORT, the search would go on to others, and one of those could pass.
        env = env or environments.activated()
    with opened(file, offline) as project:
        if not target:
            return _of_environment(project, Path(env) if env else None, expected)
        path = build_kinds.locate(project, target, python=python, platform=platform, cuda=cuda)
        label = str(target)
        if (path / pin.DEPS).is_file() or _is_source_archive(path):
            inspection = inspect_source(project, origin.locate(project.locations, None, str(path)), label)
            return expecting.held_to(inspection, expected)
        if path.is_dir():
            is_env = environments.is_top(path)
            install = installed.in_environment(path, as_run=True) if is_env else installed.at(path)
            return _of_install(project, install, label, expected)
        binary = binaries.open_binary(project.store, path)
        if expected:
            behaviour.prepare(project.index, binary)
        return expecting.held_to(inspect_binary(project, binary, label), expected)


def _of_environment(project: Project, env: Path | None, expected: Sequence[Expected]) -> Inspection:
    try:
        return _of_install(project, installed.in_environment(env, as_run=True), "", expected)
    except (InputError, installed.NoOrtError) as error:
        if not expected:
            raise
        raise CheckFailedError(f"A {expected[0]} ORT was expected. {error.cause}", error.cure) from None


def _of_install(project: Project, install: Install, label: str, expected: Sequence[Expected]) -> Inspection:
    if not expected:
        return inspect_install(project, install, label)
    behaviour.prepare(project.index, install.binary)
    inspection = inspect_install(project, install, label)
    return expecting.install_held_to(project, install, inspection, expected)


def inspect_source(project: Project, source: origin.Origin, label: str) -> Inspection:
    tree = source.tree()
    version = pin.frontend_version(tree)
    claimed = pin.claimed_frontend(tree)
    patches = _shipped_patches_in(tree)
    affected, why = _source_is_affected(project, tree)
    mislabelled = f"The pin's URL says frontend {claimed}, but its SHA-1 is that of {version}."
    return Inspection(
        target=label,
        kind="source",
        ort_version=origin.version(tree),
        ort_commit=source.commit,
        cudnn_frontend=version,
        affected=affected,
        patches=patches,
        discrepancies=[mislabelled] if claimed and claimed != version else [],
        notes=[f"{why}. This was read from the source; nothing was run.", *_about_attention(tree)],
    )


def _shipped_patches_in(tree: Tree) -> list[str]:
    present = []
    for patch in patchfile.shipped():
        if patch.target == patchfile.ORT:
            _, (outcome,) = series.classify(tree, origin.version(tree), [patch])
            if outcome.status == series.PRESENT:
                present.append(patch.name)
    return present


def _about_attention(tree: Tree) -> list[str]:
    if tree.read(fix.ATTENTION_FILE) is None:
        return []
    reading = fix.in_tree(tree, [fix.ATTENTION_FILE])
    note = f"As for attention, {reading.why}."
    if not reading.present:
        note += f" With a frontend that queries, see the patch {patchfile.ATTENTION_FIX}."
    return [note]


def _source_is_affected(project: Project, tree: Tree) -> tuple[bool | None, str]:
    """The answer, and what it was read from."""
    if patchfile.FRONTEND not in pin.read(tree):
        return False, f"{pin.DEPS} pins no cuDNN frontend"
    reading = fix.in_tree(tree)
    version = pin.frontend_version(tree)
    if reading.present:
        return False, f"Each graph of a convolution is given {fix.CALL} as it is made"
    if not version:
        return None, "The pin names no frontend version"
    try:
        queries = frontend.queries_for_every_graph(frontend.headers(project.index, version))
    except OrtpatchError as error:
        return None, error.cause.rstrip(".")
    if not queries:
        return False, f"The headers of frontend {version} do not query for each convolution"
    affected = None if reading.present is None else True
    return affected, f"Frontend {version} has the fault, and {reading.why}"


def _is_source_archive(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".whl":
        return False
    packagings.require_archive(path)
    return archives.holds(path, pin.DEPS)
