"""`inspect`: what a binary, a source tree or the installed ORT is."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.checks import expecting
from ortpatch.checks.expecting import Expected
from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.source_inspection import inspect_source
from ortpatch.matrix.targets import Target
from ortpatch.measure import behaviour
from ortpatch.ort import environments, installed
from ortpatch.ort.installed import Install
from ortpatch.project import Place, Project, opened
from ortpatch.support.errors import CheckFailedError, InputError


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

    :param target: A release number, a wheel, an archive, a folder, a program or a source tree. The
        default is the installed ORT.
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
    given = Target(place=target, env=env, python=python, platform=platform, cuda=cuda)
    given.refuse_idle_flags()
    expected = [expect] if isinstance(expect, str) else expect
    if expected and not target:
        # If the active environment has no ORT, the search would go on to others, and one of those could pass.
        env = env or environments.activated()
    with opened(file, offline) as project:
        if not target:
            return _of_environment(project, Path(env) if env else None, expected)
        subject = given.open(project)
        if isinstance(subject, Install):
            return _of_install(project, subject, str(target), expected)
        return expecting.held_to(inspect_source(project, subject, str(target)), expected)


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
