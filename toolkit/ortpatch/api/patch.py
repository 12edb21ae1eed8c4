"""`checkout` and `patch`: trees for the user to work in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortpatch.builds.project import Project, opened
from ortpatch.config.settings import DEFAULT_REF
from ortpatch.errors import InputError
from ortpatch.records import Record, Tree, Versioned
from ortpatch.source import frontend, in_place, origin, patchfile, pin, prepare, series
from ortpatch.source.checkout import clone


class Checkout(Record):
    ref: str
    commit: str
    path: Path
    ort_version: str
    cudnn_frontend: str | None


class Patching(Record):
    source: str
    patches: list[series.Classification]
    changed: list[str] = []

    @property
    def failed(self) -> bool:
        return any(patch.status in (series.CONFLICTS, series.UNKNOWN) for patch in self.patches)


class Patchings(Versioned):
    results: list[Patching]


def checkout(ref: str, source: str | None, out: Path | None, **common: Any) -> Checkout:
    with opened(**common) as project:
        return _check_out(project, ref, project.local(source), out)


def patch(
    refs: Sequence[str],
    source: str | None,
    patches: Sequence[str],
    check: bool,
    version: str | None,
    out: Path | None,
    **common: Any,
) -> Patchings:
    if version and not check:
        raise InputError("--frontend goes with --check.", "To move the pin, use `build --frontend`.")
    with opened(**common) as project:
        source = project.local(source)
        loaded = patchfile.load(project.patch_names(patches) or [patchfile.FIX], project.folder)
        found = [
            _check(project, ref, source, loaded, version)
            if check
            else _apply(project, ref, source, loaded, out)
            for ref in refs or (None,)
        ]
        return Patchings(results=found)


def _check_out(
    project: Project, ref: str, source: str | None, out: Path | None, may_be_changed: bool = False
) -> Checkout:
    path = out or Path("checkouts", ref.replace("/", "-"))
    commit, _ = origin.with_commit(
        project.locations,
        ref,
        source,
        lambda commit: clone(project.store, commit, path.absolute(), may_be_changed),
    )
    tree = Tree(root=path)
    return Checkout(
        ref=ref,
        commit=commit,
        path=path,
        ort_version=origin.version(tree),
        cudnn_frontend=pin.frontend_version(tree),
    )


def _check(
    project: Project, ref: str | None, source: str | None, patches: list[patchfile.Patch], version: str | None
) -> Patching:
    if tree := _frontend_folder(project, ref, source):
        return Patching(source=str(source), patches=_classify_frontend(tree, patches)[1])
    located = origin.locate(project.locations, ref, source)
    to_ort, to_frontend = prepare.split(patches)
    ort = located.tree()
    found = series.classify(ort, origin.version(ort), to_ort)[1]
    if to_frontend:
        wanted = project.index.complete(frontend.PROJECT, version) if version else pin.frontend_version(ort)
        if not wanted:
            raise InputError(f"{located.label} pins no frontend version.", "Name one with --frontend.")
        headers, _ = prepare.carry_over(ort, frontend.headers(project.index, wanted), must_apply=False)
        found += _classify_frontend(headers, to_frontend)[1]
    return Patching(source=located.label, patches=found)


def _apply(
    project: Project, ref: str | None, source: str | None, patches: list[patchfile.Patch], out: Path | None
) -> Patching:
    """Patches a `source` folder in place, or else a checkout."""
    if headers := _frontend_folder(project, ref, source):
        tree, found = _classify_frontend(headers, patches)
    else:
        to_ort, to_frontend = prepare.split(patches)
        if to_frontend:
            raise InputError(
                f"{to_frontend[0].name} patches the frontend, which is not in ORT's tree.",
                "Give it to `build`, or give a frontend folder as --source.",
            )
        root = _folder_to_patch(project, ref, source, out)
        origin.require_ort(root, str(root))
        tree, found = series.classify(Tree(root=root), origin.version(Tree(root=root)), to_ort)
    result = Patching(source=str(tree.root), patches=found)
    if result.failed:
        return result
    in_place.write(tree)
    return result.model_copy(update={"changed": sorted(tree.changes)})


def _folder_to_patch(project: Project, ref: str | None, source: str | None, out: Path | None) -> Path:
    if source and (source in project.locations.matrix.sources or (project.folder / source).is_file()):
        raise InputError(
            f"{source} is an archive, and is never changed.", "Add --check, or unpack it and give the folder."
        )
    if source and (project.folder / source).is_dir() and not ref:
        return project.folder / source
    return _check_out(project, ref or DEFAULT_REF, source, out, may_be_changed=True).path


def _frontend_folder(project: Project, ref: str | None, source: str | None) -> Tree | None:
    is_frontend = source and not ref and (project.folder / source / "include/cudnn_frontend.h").is_file()
    return Tree(root=project.folder / str(source)) if is_frontend else None


def _classify_frontend(
    tree: Tree, patches: Sequence[patchfile.Patch]
) -> tuple[Tree, list[series.Classification]]:
    return series.classify(tree, frontend.version_of(tree) or "", prepare.only_frontend(patches))
