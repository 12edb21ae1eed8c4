"""Commands that measure, and report."""

from pathlib import Path
from typing import Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command, flag, repeated
from ortpatch.support.errors import refuse_flags
from ortpatch.support.printable import plural, quoted

_measurement = options.together(
    options.device,
    repeated("--workload workloads", "NAME", "Built in, such as vocoder, or one of the matrix file."),
    click.option("--recording", type=options.PATH, metavar="DIR", help="What `ortpatch record` wrote."),
    repeated("--model", "FILE", "Your own ONNX model. May repeat.", options.PATH),
    repeated("--shape", "SPEC", "Its dimensions and inputs: see below. One for all models, or one for each."),
    repeated("--inputs", "NPZ", "Recorded inputs, one file for each run.", options.PATH),
    repeated(
        "--pattern patterns", "NAME", "fixed, alternating, unique or recurring. [default: the first three]"
    ),
    repeated("--option", "NAME=A,B", "A CUDA provider option, and its values.", options.PAIR),
    click.option(
        "--optimization",
        metavar="LEVEL",
        help="none, basic, extended or all. [default: basic; all for a --model]",
    ),
    flag("--deterministic", "Ask ORT for repeatable kernels, so that outputs compare more sharply."),
    click.option("--runs", type=int, help="Measured runs in a process. [default: 20; 50 if recurring]"),
    click.option("--rounds", type=int, help="Processes for each case. [default: 5; 1 on the null device]"),
    flag("--cpu", "Also time the first build on the CPU."),
    flag("--breakdown", "Time each phase of cuDNN's work, at some cost to the totals."),
    options.python,
    options.platform,
    options.cuda,
    click.option("--out", type=options.FOLDER, help="Where results go. [default: results/TIME]"),
)


_SHAPES = """\b
A --shape holds items such as these. Leave it out for a suggestion that has been tried.
  t=100..400  t=100..400:8        A named dimension's range, with any step. Ranges vary together.
  t=120,340,515  past=0           Its real sizes, or one size.
  h=any:640..992:32               A range or list that varies independently of the others.
  x=[1,3,h,w]  x=[1,3,48,64..640] An input's shape. A range in it varies independently.
  tokens=1..120  scales=0.6,1,0.8 Random values, or constant ones, for an input.
  lengths=t                       An input that holds a dimension's size.
"""


@click.command(cls=Command, epilog=_SHAPES)
@click.argument("targets", metavar="[VERSION|WHEEL]...", nargs=-1)
@_measurement
def bench(targets: tuple[str, ...], **given: Any) -> int:
    """Benchmark some builds, each against the first.

    With --recording and no build, they are the recorded release and its two speed repairs.

    \b
    Examples:
      ortpatch bench --recording my-app
      ortpatch bench 1.28.0 1.32.0 --workload fastconformer
      ortpatch bench 1.28.0 wheelhouse/*.whl --model asr.onnx --shape t=100..400
    """
    from ortpatch.api.matrix import bench

    return output.report(bench(targets, **_arguments(**given)))


@click.command(cls=Command, epilog=_SHAPES)
@click.argument("names", metavar="[GROUP|BUILD]...", nargs=-1)
@flag("--list only_list", "List the builds; with --json, as a GitHub Actions matrix.")
@flag("--schema", "Print the file's JSON schema, for editors.")
@click.option(
    "--export", type=options.FOLDER, help="Pack the builds into a folder, to measure on another host."
)
@_measurement
def matrix(names: tuple[str, ...], only_list: bool, schema: bool, export: Path | None, **given: Any) -> int:
    """Run builds against workloads, and judge each build.

    \b
    Examples:
      ortpatch matrix
      ortpatch matrix mirror --export to-gpu --python 3.12
    """
    from ortpatch.api import matrix
    from ortpatch.config.schema import json_schema

    if schema:
        refuse_flags(
            "--schema only prints the schema",
            options.typed_flags("names", "only_list", "export", *given.keys() - {"offline"}),
        )
        output.say(json_schema(), nl=False)
    elif only_list:
        refuse_flags(
            "--list only lists the builds",
            options.typed_flags("export", *given.keys() - {"file", "offline", "platform"}),
        )
        listed = matrix.list_matrix(names, given["file"], given["platform"])
        if not output.as_json(listed):
            rows = (row.model_dump().values() for row in listed.include)
            output.table("Builds", ["Build", "Compiles", "Baseline", "Expect"], rows, 4)
    elif export:
        refuse_flags(
            "--export leaves the measuring to the other host",
            options.typed_flags("device", "rounds", "cpu", "breakdown", "out"),
        )
        packed = matrix.export_matrix(names, export, **_arguments(**given))
        if not output.as_json(packed):
            output.say(f"On the other host, run: ortpatch matrix --offline --file {quoted(packed.file)}")
    else:
        return output.report(matrix.run_matrix(names, **_arguments(**given)))
    return 0


@click.command(cls=Command, reads_matrix=False)
@click.argument("paths", metavar="DIR...", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.FOLDER, help="Write the merged results, Markdown and HTML here.")
@flag("--markdown", "Print Markdown, to paste into an issue.")
def report(paths: tuple[Path, ...], out: Path | None, markdown: bool) -> int:
    """Show stored results, merging several folders.

    \b
    Example:
      ortpatch report results gpu-results --out merged
    """
    from ortpatch.api.report import report

    if options.given("json"):
        refuse_flags("--json prints JSON alone", options.typed_flags("markdown"))
    return output.report(report(paths, out), markdown)


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@flag("--cache", "Answer repeated queries from a cache, as the hotfix does.")
@click.option(
    "--null", "null_for", metavar="TARGET", help="Run on the null device of this release, wheel or folder."
)
def count(**given: Any) -> int:
    """Say what a repair would gain, for any program.

    It counts the queries and plans of the program and its children. On a GPU, it gives the seconds spent
    planning too. The answer goes to standard error, and the exit status is the program's.

    \b
    Examples:
      ortpatch count -- python transcribe.py
      ortpatch count -- node server.js
      ortpatch count --cache -- python transcribe.py
    """
    from ortpatch.api.count import count

    counted = count(**given, quiet=bool(options.given("json")))
    if not output.as_json(counted):
        output.say(counted.in_words(), err=True)
    return counted.exit_status


@click.command(cls=Command, reads_matrix=False, context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--out", type=options.FOLDER, default="recording", show_default=True, help="Where to write it.")
def record(command: tuple[str, ...], out: Path) -> int:
    """Note the convolutions and attention that a Python program runs.

    The program may run on the CPU. The recording holds no weights and no input data. The exit status is the
    program's.

    \b
    Example:
      ortpatch record --out my-app -- python app.py
    """
    from ortpatch.api.record import record

    made = record(command, out, quiet=bool(options.given("json")))
    if not output.as_json(made):
        lines = [
            f"{model.name}: {plural(model.runs, 'run')}, in {plural(model.shapes, 'shape')}"
            for model in made.models
        ]
        lines += [f"warning: {warning}" for warning in made.warnings]
        lines.append(f"Replay it with: ortpatch bench --recording {quoted(made.file.parent)}")
        output.say("\n".join(lines), err=True)
    return made.exit_status


def _arguments(option: tuple[tuple[str, str], ...], **given: Any) -> dict[str, Any]:
    axes = {name: [values for other, values in option if other == name] for name, _ in option}
    given["deterministic"] = given["deterministic"] or None  # Without the flag, the matrix file decides.
    return given | {"options": axes, "command": options.command_line()}
