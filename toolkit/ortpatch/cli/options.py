"""What the commands share: common options, spellings, and opening the project."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ortpatch.config import spelling

if TYPE_CHECKING:
    from ortpatch.builds.project import Project

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
FOLDER = click.Path(path_type=Path, file_okay=False)


class Spelt(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """Reads a value as the matrix file does."""

    def __init__(self, read: Callable[[str], object]) -> None:
        self.name, self._read = read.__name__, read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()


REF, VERSION, ARCH, PYTHON, PAIR = map(
    Spelt, (spelling.ref, spelling.version, spelling.arch, spelling.python, pair)
)


def remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        context.obj[parameter.name] = value


class Command(click.Command):
    """Every command takes these three options, which `project()` and `output` read."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        shared: dict[str, Any] = {"expose_value": False, "callback": remember}
        self.params += [
            click.Option(
                ["--file"],
                type=PATH,
                help="The matrix file. [default: ./matrix.yaml, or the one shipped]",
                **shared,
            ),
            click.Option(["--offline"], is_flag=True, help="Use only the cache and local files.", **shared),
            click.Option(
                ["--json"], is_flag=True, help="Print one JSON document and nothing else.", **shared
            ),
        ]


def given(name: str) -> Any:
    return click.get_current_context().obj.get(name)


def project() -> "Project":
    from ortpatch import architecture
    from ortpatch.cli import display

    architecture.this()
    from ortpatch.builds.project import Project

    display.install()
    return Project.open(given("file"), bool(given("offline")))


def local(name: str | None) -> str | None:
    """A path on the command line starts from the working folder, wherever the matrix file is."""
    return str(Path(name).absolute()) if name and given("file") and Path(name).exists() else name


def patch_names(names: Iterable[str]) -> list[str]:
    parts = (part for name in names for part in ([name] if Path(name).exists() else name.split(",")))
    return [local(part.strip()) or "" for part in parts]


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


source = click.option(
    "--source", metavar="URL|DIR|ARCHIVE", help="Where ORT's source is, or a name under `sources`."
)
patches = click.option(
    "--patch", "patches", metavar="NAME", multiple=True, help="A patch, a series such as `fast`, or a file."
)
python = click.option("--python", type=PYTHON, help="The Python that wheels are for. [default: this one]")
frontend = click.option("--frontend", type=VERSION, help="A frontend version, in place of the pinned one.")
wheelhouse = click.option(
    "--out", type=FOLDER, default="wheelhouse", show_default=True, help="Where to write it."
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "gpu", "null"], case_sensitive=False),
    default="auto",
    help="`null` counts without a GPU; `auto` takes the GPU if there is one.",
)
