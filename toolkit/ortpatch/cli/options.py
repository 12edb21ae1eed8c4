"""What the commands share: common options, spellings and progress."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ortpatch.cli import display
from ortpatch.config import spelling
from ortpatch.support import platforms, progress
from ortpatch.support.paths import from_caller
from ortpatch.support.printable import typed

F = TypeVar("F", bound=Callable[..., Any])


class _Path(click.Path):
    """A shell leaves `~` alone in quotes, and in `--out=~/x`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(from_caller(value), param, ctx)


PATH, FOLDER = _Path(path_type=Path), _Path(path_type=Path, file_okay=False)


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


REF, VERSION, ARCH, PYTHON, PLATFORM, PAIR = map(
    Spelt, (spelling.ref, spelling.version, spelling.arch, spelling.python, spelling.platform, pair)
)
CUDA = Spelt(spelling.cuda)


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        context.obj[parameter.name] = value


def _remembered(text: str, *names: str) -> click.Option:
    return click.Option(names, is_flag=True, help=text, expose_value=False, callback=_remember)


OFFLINE = _remembered("Use only the cache and local files.", "--offline")
VERBOSE = _remembered("Show each command that is run, and a report's full tables.", "-v", "--verbose")
_JSON = _remembered("Print one JSON document and nothing else.", "--json")
_FILE = click.Option(
    ["--file"], type=PATH, help="The matrix file. [default: ./matrix.yaml, or the one shipped]"
)


class Command(click.Command):
    """It adds the common options. If it reads the matrix file, its function is given `file` and `offline`."""

    def __init__(self, *arguments: Any, reads_matrix: bool = True, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += [_FILE, OFFLINE, _JSON, VERBOSE] if reads_matrix else [OFFLINE, _JSON, VERBOSE]

    def invoke(self, context: click.Context) -> Any:
        if self.name != "report":
            platforms.this()  # Refuses another system now, before an import of fcntl would fail there.
        if _FILE in self.params:
            context.params["offline"] = bool(given("offline"))
        with progress.listening(display.listener(bool(given("verbose")))):
            return super().invoke(context)


def given(name: str) -> Any:
    return click.get_current_context().obj.get(name)


def command_line() -> str:
    return typed(["ortpatch", *given("arguments")])


def typed_flags(*names: str) -> dict[str, bool]:
    """By flag, whether each of these parameters was typed. A value cannot tell, as some have defaults."""
    context, flags = click.get_current_context(), {}
    for parameter in context.command.params:
        if parameter.name in names:
            flag = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
            flags[flag] = (
                context.get_parameter_source(parameter.name) == click.core.ParameterSource.COMMANDLINE
            )
    return flags


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def flag(names: str, text: str) -> Callable[[F], F]:
    return click.option(*names.split(), is_flag=True, help=text)


def repeated(names: str, metavar: str | None, text: str, kind: Any = None) -> Callable[[F], F]:
    return click.option(*names.split(), metavar=metavar, multiple=True, type=kind, help=text)


def choice(*names: str) -> Any:
    return click.Choice(names, case_sensitive=False)


_SOURCE = "Where ORT's source is, or a name under `sources`."
_DEVICE = "`null` counts without a GPU; `auto` takes the GPU if there is one."
source = click.option("--source", metavar="URL|DIR|ARCHIVE", help=_SOURCE)
python = click.option("--python", type=PYTHON, help="The Python that wheels are for. [default: this one]")
platform = click.option(
    "--platform",
    type=PLATFORM,
    help="The processor that releases are for: x86_64 or aarch64. [default: this one]",
)
cuda = click.option(
    "--cuda",
    type=CUDA,
    metavar="12|13",
    help="The CUDA that releases are for. [default: as the index has it]",
)
env = click.option(
    "--env", type=PATH, metavar="DIR", help="A venv or conda folder. [default: the active one]"
)
device = click.option("--device", type=choice("auto", "gpu", "null"), default="auto", help=_DEVICE)
