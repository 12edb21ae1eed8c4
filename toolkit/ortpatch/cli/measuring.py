"""Commands that measure, and report."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command

if TYPE_CHECKING:
    from ortpatch.builds.project import Project
    from ortpatch.matrix.selection import Builds, Workloads
    from ortpatch.results import Results

_measurement = options.together(
    options.device,
    click.option(
        "--workload",
        metavar="NAME",
        multiple=True,
        help="Built in, such as vocoder, or one of the matrix file.",
    ),
    click.option("--model", type=options.PATH, help="Your own ONNX model."),
    click.option(
        "--shape", metavar="SPEC", multiple=True, help="Its dimensions and inputs, like t=100..400."
    ),
    click.option(
        "--inputs",
        type=options.PATH,
        metavar="NPZ",
        multiple=True,
        help="Recorded inputs, one file for each run.",
    ),
    click.option(
        "--pattern",
        "patterns",
        metavar="NAME",
        multiple=True,
        help="fixed, alternating or unique. [default: all]",
    ),
    click.option(
        "--option",
        type=options.PAIR,
        metavar="NAME=A,B",
        multiple=True,
        help="A CUDA provider option, and its values.",
    ),
    click.option(
        "--optimization",
        metavar="LEVEL",
        help="none, basic, extended or all. [default: basic; all for a --model]",
    ),
    click.option(
        "--deterministic",
        is_flag=True,
        default=None,
        help="Ask ORT for repeatable kernels, so that outputs compare more sharply.",
    ),
    click.option("--runs", type=int, help="Measured runs in a process. [default: 20]"),
    click.option(
        "--rounds",
        type=click.IntRange(1, 1000),
        help="Fresh processes for each case. [default: 5; 1 on the null device]",
    ),
    click.option("--cpu", is_flag=True, help="Also time the first build on the CPU."),
    click.option(
        "--breakdown", is_flag=True, help="Time each phase of cuDNN's work, at some cost to the totals."
    ),
    options.python,
    click.option("--out", type=options.FOLDER, help="Where results go. [default: results/TIME]"),
)


@click.command(cls=Command)
@click.argument("targets", metavar="VERSION|WHEEL...", nargs=-1, required=True)
@_measurement
def bench(targets: tuple[str, ...], **settings: Any) -> int:
    """Benchmark some builds, each against the first.

    \b
    Examples:
      ortpatch bench 1.28.0 1.32.0 --workload fastconformer
      ortpatch bench 1.28.0 wheelhouse/*.whl --model asr.onnx --shape t=100..400
    """
    project = options.project()
    from ortpatch.matrix import selection

    return _run(project, selection.targets(targets, settings["python"]), settings, refuse_bad_binaries=True)


@click.command(cls=Command)
@click.argument("names", metavar="[GROUP|BUILD]...", nargs=-1)
@click.option(
    "--list", "only_list", is_flag=True, help="List the builds; with --json, as a GitHub Actions matrix."
)
@click.option("--schema", is_flag=True, help="Print the file's JSON schema, for editors.")
@click.option(
    "--export", type=options.FOLDER, help="Pack the builds into a folder, to measure on another host."
)
@_measurement
def matrix(
    names: tuple[str, ...], only_list: bool, schema: bool, export: Path | None, **settings: Any
) -> int:
    """Run builds against workloads, and judge each build.

    \b
    Examples:
      ortpatch matrix
      ortpatch matrix mirror --export to-gpu --python 3.12
    """
    project = options.project()
    from ortpatch.config.schema import json_schema
    from ortpatch.matrix import selection

    builds = selection.builds(project.matrix, names, settings["python"])
    if schema:
        click.echo(json_schema(), nl=False)
    elif only_list:
        listed = selection.listing(builds)
        if not output.as_json({"include": listed}):
            output.table(
                "Builds",
                ["Build", "Compiles", "Baseline", "Expect"],
                (row.model_dump().values() for row in listed),
                4,
            )
    elif export:
        from ortpatch.matrix import export as exporting

        file = exporting.export(project, builds, _workloads(project, settings, on_gpu=True), export)
        if not output.as_json({"file": str(file)}):
            click.echo(f"On the other host, run: ortpatch matrix --offline --file {shlex.quote(str(file))}")
    else:
        return _run(project, builds, settings, refuse_bad_binaries=False)
    return 0


@click.command(cls=Command)
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.FOLDER, help="Write the merged results, Markdown and HTML here.")
@click.option("--markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
def report(folders: tuple[Path, ...], out: Path | None, markdown: bool) -> int:
    """Show stored results, merging several folders.

    \b
    Example:
      ortpatch report results gpu-results --out merged
    """
    from ortpatch.report.folders import read

    return _present(read(folders), out, markdown)


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--cache", is_flag=True, help="Answer repeated queries from a cache, as the hotfix does.")
@click.option("--null", metavar="TARGET", help="Run on the null device of this release, wheel or folder.")
def count(command: tuple[str, ...], cache: bool, null: str | None) -> int:
    """Count the queries of any program and its children.

    The counts go to standard error, and the exit status is the program's.

    \b
    Examples:
      ortpatch count -- python transcribe.py
      ortpatch count --cache -- python transcribe.py
    """
    project = options.project()
    from ortpatch.api import count

    found = count.count_command(project, command, cache, null, keep_stdout_clean=bool(options.given("json")))
    if not output.as_json(found):
        click.echo(found.in_words(), err=True)
    return found.exit_status


def _workloads(project: "Project", settings: dict[str, Any], on_gpu: bool) -> "Workloads":
    from ortpatch.matrix import selection

    fields = ("model", "shape", "inputs", "optimization", "deterministic", "runs")
    overrides = {name: settings[name] for name in fields}
    overrides["patterns"] = tuple(part for text in settings["patterns"] for part in text.split(","))
    axes: dict[str, list[str]] = {}
    for name, values in settings["option"]:
        axes.setdefault(name, []).extend(values.split(","))
    return selection.workloads(project.matrix, settings["workload"], overrides, axes, on_gpu)


def _run(project: "Project", builds: "Builds", settings: dict[str, Any], refuse_bad_binaries: bool) -> int:
    from ortpatch.matrix import rounds
    from ortpatch.measure import devices
    from ortpatch.report import folders

    device = devices.choose(settings["device"], project.index)
    request = rounds.Request(
        builds=builds,
        workloads=_workloads(project, settings, device.name == "gpu"),
        device=device,
        command=shlex.join(["ortpatch", *options.given("arguments")]),
        refuse_bad_binaries=refuse_bad_binaries,
        **{name: settings[name] for name in ("rounds", "cpu", "breakdown")},
    )
    folders.require_writable(settings["out"] or Path("results"))
    results = rounds.run(project, request)
    return _present(results, settings["out"] or Path("results", results.invocations[0].id))


def _present(results: "Results", out: Path | None, as_markdown: bool = False) -> int:
    from ortpatch.report import folders, markdown, terminal
    from ortpatch.report.summary import summarize

    summary = summarize(results)
    if out:
        folders.write(out, results, summary)  # First: printing can fail.
    if options.given("json"):
        click.echo(folders.to_json(results, summary))
    elif as_markdown:
        click.echo(markdown.render(summary), nl=False)
    else:
        terminal.show(summary)
    if out:
        click.echo(f"Results and reports are in {out}", err=True)
    return summary.judgement.exit_status
