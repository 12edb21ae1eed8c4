"""Commands about this host."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command
from ortpatch.ort import query_cost
from ortpatch.support.errors import refuse_flags

if TYPE_CHECKING:
    from ortpatch.doctor.diagnosis import Diagnosis


@click.command(cls=Command)
@click.argument("target", required=False)
@options.env
@options.python
@options.platform
@options.cuda
@options.flag("--accept", "Compare the repaired install with stock on this GPU, and give one verdict.")
@options.repeated("--model", "FILE", "With --accept: your own ONNX model.", options.PATH)
@options.repeated("--inputs", "NPZ", "Its recorded inputs, one file for each run.", options.PATH)
@options.repeated("--shape", "SPEC", "Or its dimensions, as for `bench`.")
@click.option(
    "--recording", type=options.PATH, metavar="DIR", help="With --accept: what `ortpatch record` wrote."
)
@click.option("--out", type=options.FOLDER, help="Where the report of --accept goes. [default: results/TIME]")
def doctor(accept: bool, file: Path | None, offline: bool, **given: Any) -> int:
    """Say what is slow in your ORT, and what to run next.

    TARGET is a program, a folder, a release number, a wheel, an archive or a source tree. The default is the
    installed ORT. With --verbose it shows every check, such as whether this machine can compile ORT.

    With --accept, the exit status is 0 if the repair is accepted, 1 if it is rejected, and 3 if something is
    left unproved, as it is with no GPU.

    \b
    Examples:
      ortpatch doctor --env .venv
      ortpatch doctor /opt/app/bin/server
      ortpatch doctor --accept --model asr.onnx --inputs a.npz --inputs b.npz --inputs c.npz
    """
    from ortpatch.doctor.acceptance import accept as check
    from ortpatch.doctor.diagnosis import doctor
    from ortpatch.matrix.targets import Target

    tags = {name: given.pop(name) for name in ("env", "python", "platform", "cuda")}
    target = Target(place=given.pop("target"), **tags)
    if not accept:
        refuse_flags("it goes with --accept", options.typed_flags(*given))
    if not given["model"]:
        refuse_flags("it goes with --model", options.typed_flags("inputs", "shape"))
    if accept:
        return output.report(
            check(target, file=file, offline=offline, command=options.command_line(), **given)
        )
    diagnosis = doctor(target, file=file, offline=offline)
    if not output.as_json(diagnosis):
        answer, *details = diagnosis.conclusion
        output.say(f"{answer}\nNext: {diagnosis.next}\n")
        if details:
            output.say("".join("- " + detail.replace("\n", "\n  ") + "\n" for detail in details))
        output.fields(_evidence(diagnosis, everything=bool(options.given("verbose"))))
    return 0


def _evidence(diagnosis: "Diagnosis", everything: bool) -> dict[str, str]:
    """The checks that concern this reader, without those that the answer has given already."""
    ort, attention = diagnosis.installed, diagnosis.attention
    rows = {}
    if ort:
        rows["Installed ORT"] = diagnosis.installed_detail
    if diagnosis.loads and diagnosis.loads.detail not in diagnosis.conclusion[0]:
        rows["Its libraries"] = diagnosis.loads.detail
    rows["GPU"] = diagnosis.gpu.detail
    if ort and ort.queries is not None:
        rows["New shapes"] = (
            f"On the null device, {ort.shape_changes} new shapes of {ort.convolutions} convolutions "
            f"cost it {ort.plans} cuDNN plans and {ort.queries} device queries."
        )
    if ort and attention and (everything or attention.on_this_gpu):
        rows["Attention"] = (
            f"On the null device, {ort.shape_changes} new lengths in fp16 "
            f"cost it {attention.plans} cuDNN plans and {attention.queries} device queries."
        )
    makes_queries = (ort and ort.affected) or (attention and attention.on_this_gpu and attention.queries)
    if everything or makes_queries or (diagnosis.query_us and not ort):
        rows["One query"] = _cost_of_a_query(diagnosis)
    checks = []
    if everything or not diagnosis.null_device.ok:  # Without it, no repair can be proved.
        checks.append(diagnosis.null_device)
    if everything or diagnosis.concerns_compiling:
        checks.append(diagnosis.compile)
    return rows | {check.name: f"{output.word(check.ok)}: {check.detail}" for check in checks}


def _cost_of_a_query(diagnosis: "Diagnosis") -> str:
    ort = diagnosis.installed
    if not diagnosis.query_us:
        return f"It was not measured here. {ort.query_cost if ort else query_cost.in_words()}"
    measured = (
        f"{diagnosis.query_us:,.1f} \u00b5s with CUDA {diagnosis.query_cuda}, so 100 convolutions that query "
        f"lose {100 * diagnosis.query_us / 1000:,.2f} ms on each new shape."
    )
    return measured if ort else f"{measured} {query_cost.in_words()}"


@click.command(cls=Command, reads_matrix=False)
@click.argument("action", type=click.Choice(["show", "prune"]), default="show")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    default=0,
    help="Prune only what has been unused this long.",
)
def cache(action: str, kinds: tuple[str, ...], older_than: float) -> None:
    """Show what takes the cache's space, or prune it.

    \b
    Examples:
      ortpatch cache
      ortpatch cache prune work unpacked --older-than 30
    """
    from ortpatch.api.cache import cache

    if action != "prune":
        refuse_flags("it goes with `cache prune`", options.typed_flags("older_than"))
    contents = cache(action == "prune", kinds, older_than)
    if not output.as_json(contents):
        rows = [(row.kind, row.holds, row.entries, f"{row.bytes >> 20:,}") for row in contents.kinds]
        if rows:
            output.table("Cache", ["Kind", "Holds", "Entries", "MB"], rows, 2)
        freed = f"Freed {contents.freed_bytes >> 20:,} MB. " if action == "prune" else ""
        output.say(f"{freed}{contents.path} holds {contents.bytes >> 20:,} MB.")
