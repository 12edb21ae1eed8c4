"""`checkout` and `patch`: trees for the user to work in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortpatch.config.settings import DEFAULT_REF
from ortpatch.project import Project, opened
from ortpatch.source import frontend, in_place, origin, patchfile, pin, prepare, series
from ortpatch.source.checkout import clone
from ortpatch.source.mirror import is_mirror, mirror
from ortpatch.source.trees import Tree
from ortpatch.support import outputs
from ortpatch.support.errors import InputError, refuse_flags
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record, Versioned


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
        """For --check, `not for this version` is an answer and no failure."""
        return any(patch.status in (series.CONFLICTS, series.UNKNOWN) for patch in self.patches)

    @property
    def takes_all(self) -> bool:
        return all(patch.status in (series.APPLIES, series.PRESENT) for patch in self.patches)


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
    if check:
        refuse_flags("--check writes nothing", {"--out": out})
    else:
        refuse_flags(
            "it goes with --check, and only `build --frontend` moves the pin", {"--frontend": version}
        )
    if len(set(refs)) > 1:
        refuse_flags("it is the folder of one tree, and several are named", {"--out": out})
    with opened(**common) as project:
        source = project.local(source)
        loaded = patchfile.load(project.patch_names(patches) or [patchfile.FIX], project.folder)
        results = []
        for ref in refs or (None,):
            if check:
                results.append(_check(project, ref, source, loaded, version))
            else:
                results.append(_apply(project, ref, source, loaded, out))
        return Patchings(results=results)


def _check_out(
    project: Project, ref: str, source: str | None, out: Path | None, may_be_changed: bool = False
) -> Checkout:
    path = out or Path("checkouts", ref.replace("/", "-"))
    if outputs.is_vacant(path):
        require_writable(path)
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
    """Says what each patch would do, and writes nothing. `version` replaces the frontend that ORT pins."""
    frontend_folder = _frontend_folder(project, ref, source)
    to_ort, to_frontend = prepare.split(patches)
    if frontend_folder or not to_frontend:
        refuse_flags(
            "it chooses the headers for a patch to the frontend of an ORT tree", {"--frontend": version}
        )
    if frontend_folder:
        _, outcomes = _classify_frontend(frontend_folder, patches)
        return Patching(source=str(source), patches=outcomes)
    located = origin.locate(project.locations, ref, source)
    ort = located.tree()
    _, outcomes = series.classify(ort, origin.version(ort), to_ort)
    if to_frontend:
        wanted = project.index.complete(frontend.PROJECT, version) if version else pin.frontend_version(ort)
        if not wanted:
            raise InputError(f"{located.label} pins no frontend version.", "Name one with --frontend.")
        headers, _ = prepare.carry_over(ort, frontend.headers(project.index, wanted), must_apply=False)
        _, of_frontend = _classify_frontend(headers, to_frontend)
        outcomes += of_frontend
    return Patching(source=located.label, patches=outcomes)


def _apply(
    project: Project, ref: str | None, source: str | None, patches: list[patchfile.Patch], out: Path | None
) -> Patching:
    """Patches a checkout of `ref`. Without one, it patches `source`: in place, or as a copy in `out`."""
    headers = _frontend_folder(project, ref, source)
    if headers:
        tree, outcomes = _classify_frontend(headers, patches)
    else:
        to_ort, to_frontend = prepare.split(patches)
        if to_frontend:
            raise InputError(
                f"{to_frontend[0].name} patches the frontend, which is not in ORT's tree.",
                "Give it to `build`, or give a frontend folder as --source.",
            )
        ort = _tree_to_patch(project, ref, source, out)
        tree, outcomes = series.classify(ort, origin.version(ort), to_ort)
    result = Patching(source=str(tree.root), patches=outcomes)
    if not result.takes_all:
        return result
    if out and not (out.exists() and out.samefile(tree.root)):
        changed = sorted(tree.changes) if _write_copy(project, tree, out) else []
        return Patching(source=str(out), patches=outcomes, changed=changed)
    in_place.write(tree)
    return result.model_copy(update={"changed": sorted(tree.changes)})


def _tree_to_patch(project: Project, ref: str | None, source: str | None, out: Path | None) -> Tree:
    if source and (source in project.locations.matrix.sources or (project.folder / source).is_file()):
        if not out:
            raise InputError(
                f"{source} is an archive, and is never changed.", "Add --check, or --out for a patched copy."
            )
        return origin.locate(project.locations, ref, source).tree()
    if source and (project.folder / source).is_dir() and not ref:
        root = project.folder / source
    else:
        root = _check_out(project, ref or DEFAULT_REF, source, out, may_be_changed=True).path
    origin.require_ort(root, str(root))
    return Tree(root=root)


def _write_copy(project: Project, tree: Tree, out: Path) -> bool:
    """Returns False if the copy is there already."""
    require_writable(out)
    if out.resolve().is_relative_to(tree.root.resolve()):
        raise InputError(f"{out} is inside {tree.root}, which it would copy.", "Give an --out elsewhere.")
    if not outputs.is_vacant(out) and is_mirror(project.store, tree, out):
        return False
    with outputs.new_folder(out) as copy:
        mirror(project.store, tree, copy)
    return True


def _frontend_folder(project: Project, ref: str | None, source: str | None) -> Tree | None:
    """`source`, if it is a folder of the cuDNN frontend and not of ORT."""
    if source and not ref and (project.folder / source / "include/cudnn_frontend.h").is_file():
        return Tree(root=project.folder / source)
    return None


def _classify_frontend(
    tree: Tree, patches: Sequence[patchfile.Patch]
) -> tuple[Tree, list[series.Classification]]:
    return series.classify(tree, frontend.version_of(tree) or "", prepare.only_frontend(patches))
