"""The command `hotfix`. It says what it did, then what to do next, and then the evidence."""

from typing import TYPE_CHECKING, Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.printable import typed
from ortpatch.support.redact import redact

if TYPE_CHECKING:
    from ortpatch.host.machine import Gpu
    from ortpatch.hotfixes.repairing import Hotfix
    from ortpatch.measure.behaviour import Behaviour

_OUTPUTS = {
    "fast": "The repair asks cuDNN for the same work as before, so your outputs keep every byte.",
    "fastest": (
        "Outputs are rounded differently, but were as near to the CPU's answer as stock's on every model "
        "measured. `ortpatch doctor --accept --model FILE` checks yours. To keep every byte, use --fast."
    ),
}


@click.command(cls=Command)
@click.argument("target", metavar="[VERSION|WHEEL|ARCHIVE|DIR|PROGRAM]", required=False)
@options.flag("--fast", "Also speed up convolutions on new shapes. Outputs stay the same, byte for byte.")
@options.flag("--fastest", "Speed them up most. Outputs may be rounded differently.")
@options.flag("--install", "Repair the installed ORT, the folder DIR, or the ORT of PROGRAM, in place.")
@options.flag("--no-backup", "With --install, keep no copy of the original, and so give up --undo.")
@options.flag("--undo", "Restore what --install changed.")
@options.env
@options.python
@options.platform
@options.cuda
@click.option("--out", type=options.FOLDER, help="Where to write the copy. [default: wheelhouse]")
def hotfix(**given: Any) -> None:
    """Repair an ORT binary with no compile, as a copy or in place.

    With neither --fast nor --fastest, it repairs only the device queries: those of convolutions in
    ORT 1.28 to 1.31, and those of attention from 1.28 on. That saves time only with CUDA 12.

    \b
    Examples:
      ortpatch hotfix --install --fastest --env .venv
      ortpatch hotfix 1.32.0 --fastest
      ortpatch hotfix 1.28.0 --cuda 12
      ortpatch hotfix 1.32.0 --fastest --platform aarch64
      ortpatch hotfix onnxruntime-linux-x64-gpu_cuda13-1.28.0.tgz --out fixed
    """
    from ortpatch.api.hotfix import hotfix

    result = hotfix(**given)
    if output.as_json(result):
        return
    counts = result.after or result.before
    if not counts:  # An undo counts nothing.
        output.say(result.message)
        return
    output.say(_what_was_done(result))
    if result.installed:
        _say_how_to_keep(result)
    elif result.output and result.output.suffix == ".whl":
        output.how_to_pin(result.output)
    elif result.output:
        output.say("Use it in place of the original, and keep its *_hotfix* libraries beside the provider.")
    if not result.can_undo and result.status != "unaffected" and given["install"]:
        output.say("No original is kept, so only installing ORT again takes the repair out.")
    if not counts.shares_plans:
        output.say("New shapes are still slow, as each convolution is planned again. To repair that, run:")
        output.say(f"  {_with_fast()}")
    details = _details(result, counts)
    if details:
        output.say("\n".join(["", *details]))


def _what_was_done(result: "Hotfix") -> str:
    if result.status == "already repaired":
        repair = "the repair of its queries" if result.level == "queries" else f"the --{result.level} repair"
        return f"{result.subject} has {repair} already, so it is left as it is."
    if result.status == "unaffected":
        why = "Its convolutions make no device queries"
        if result.level != "queries":
            why += ", and share their plans already"
        return f"{result.subject} needs no such repair, so none was written. {why}."
    if result.level != "queries":
        if result.installed:
            return f"Repaired {result.subject} in place, with --{result.level}."
        return f"Wrote a copy with the --{result.level} repair: {result.output}"
    # Its user must learn at once if this made nothing faster.
    if result.installed:
        return f"Removed the device queries of {result.subject}, in place.\n{result.query_cost}"
    return f"Wrote a copy that makes no device queries: {result.output}\n{result.query_cost}"


def _say_how_to_keep(result: "Hotfix") -> None:
    assert result.before
    output.say("Restart your program to use it. Installing ORT again removes the repair.")
    check = f"ortpatch inspect {result.where}"
    # Where only attention had queries, the unrepaired ORT is `clean` too, so that would show nothing.
    if result.level != "queries" or result.before.queries:
        check += f" --expect {result.level.replace('queries', 'clean')}"
    output.say(f"  To check it:  {check}")
    if result.can_undo:
        output.say(f"  To restore:   ortpatch hotfix {result.where} --undo")


def _with_fast() -> str:
    """The command that was typed, with --fast added."""
    arguments = list(options.given("arguments"))
    arguments.insert(arguments.index("hotfix") + 1, "--fast")
    return redact(typed(["ortpatch", *arguments]))


def _details(result: "Hotfix", counts: "Behaviour") -> list[str]:
    from ortpatch.checks import attention

    details = []
    if result.before and result.after:
        if result.level in _OUTPUTS:
            details.append(_OUTPUTS[result.level])
        details.append(_proof(result, result.before, result.after))
    if counts.attention and counts.attention.plans:
        caveat = attention.caveat(_gpu())
        if caveat:
            details.append(caveat)
    elif result.status == "unaffected" and not counts.attention and not attention.is_spared(_gpu()):
        details.append("Its attention could not be run, so nothing is known of that.")
    return details


def _gpu() -> "Gpu | None":
    from ortpatch.host import machine

    try:
        return machine.gpu()
    except OrtpatchError:  # The repair is done, and a driver that hangs must not make it a failure.
        return None


def _proof(result: "Hotfix", before: "Behaviour", after: "Behaviour") -> str:
    changes = []
    if result.level != "queries":
        changes.append(f"cuDNN plans: {before.plans} before, {after.plans} after")
    if before.queries:
        changes.append(f"device queries: {before.queries} before, {after.queries} after")
    if not changes:
        return (
            "Only its attention made queries. On the null device, it made "
            f"{before.attention_queries} before the repair, and {after.attention_queries} after."
        )
    work = f"{before.shape_changes} new shapes of {before.convolutions} convolutions"
    return "\n  ".join([f"It was proved on the null device, with {work}:", *changes])
