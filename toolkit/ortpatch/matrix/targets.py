"""What `inspect` and `doctor` are given to judge."""

from pathlib import Path

from ortpatch.fetch import archives
from ortpatch.matrix import build_kinds
from ortpatch.ort import binary, installed, packagings
from ortpatch.ort.installed import Install
from ortpatch.project import Place, Project
from ortpatch.source import origin, pin
from ortpatch.source.origin import Origin
from ortpatch.support.errors import refuse_flags
from ortpatch.support.printable import typed
from ortpatch.support.records import Record


class Target(Record):
    """A command's TARGET, and the flags that go with it. With no `place`, an installed ORT is meant."""

    place: Place | None = None
    env: Place | None = None
    python: str | None = None
    platform: str | None = None
    cuda: int | str | None = None

    def refuse_idle_flags(self) -> None:
        if not self.place:
            refuse_flags(installed.HAS_ITS_OWN_TAGS, self._tags)
            return
        refuse_flags(f"{self.place} is given as the ORT to judge", {"--env": self.env})
        if Path(self.place, pin.DEPS).is_file():
            tags = {"--platform": self.platform, "--cuda": self.cuda}
            refuse_flags("source code is for any platform and CUDA", tags)

    def open(self, project: Project) -> Install | Origin:
        assert self.place
        named = Path(self.place)
        if packagings.is_program(named):
            refuse_flags(installed.HAS_ITS_OWN_TAGS, self._tags)
            return installed.named(named, as_run=True)
        path = build_kinds.locate(project, self.place, None, self.python, self.platform, self.cuda)
        if (path / pin.DEPS).is_file() or _is_source_archive(path):
            return origin.locate(project.locations, None, str(path))
        if path.is_dir():
            return installed.named(path, as_run=True)
        flags = [word for flag, value in self._tags.items() if value for word in (flag, str(value))]
        return installed.unpacked(binary.open_binary(project.store, path), typed([self.place, *flags]))

    @property
    def _tags(self) -> dict[str, object]:
        return {"--python": self.python, "--platform": self.platform, "--cuda": self.cuda}


def _is_source_archive(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".whl":
        return False
    packagings.require_archive(path)
    return archives.holds(path, pin.DEPS)
