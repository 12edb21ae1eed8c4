"""`record`: the convolutions and the attention that a program runs."""

import errno
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ortpatch.measure import failures
from ortpatch.recording import schema
from ortpatch.recording.recorder import POLL_SECONDS, Recorder
from ortpatch.recording.sessions import Placement
from ortpatch.recording.watching import AGENT, SURVIVORS, Watch, watching
from ortpatch.support import outputs, progress
from ortpatch.support.errors import NotObservableError, OrtpatchError, as_ours
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record

# For the shape tracer, once the program has ended.
_SILENT_SECONDS = 2  # Before any progress is shown.
_CATCH_UP_SECONDS = 120  # After that.
_EVERY_CORE_AFTER_SECONDS = 4
_SAVE_EVERY_SECONDS = 4
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNWATCHED = (
    "A process of the program loaded ORT and was not recorded. Only Python can be recorded, and it must "
    "keep the PYTHONPATH that it inherits, so add to that variable in place of setting it."
)
_WITHOUT_A_RECORDING = (
    "On a GPU, `ortpatch count -- PROGRAM` says what a repair would gain, for a program in any language. "
    "With no GPU, use `ortpatch bench --model MODEL`, or `ortpatch doctor PROGRAM`."
)


class ModelSummary(Record):
    name: str
    sha256: str
    convolutions: int
    attention: int
    runs: int
    shapes: int  # How many different runs.


class Recorded(Record):
    file: Path
    models: list[ModelSummary]
    warnings: list[str]
    exit_status: int  # The program's.


def record(command: Sequence[str], out: Path, quiet: bool) -> Recorded:
    """Runs a program, and writes down the convolutions and the attention that it ran.

    :param command: The program and its arguments.
    :param out: The folder to write the recording into.
    :param quiet: Whether the program's output goes to standard error.
    :returns: The recording's file, a summary of each model, and the program's exit status.
    """
    require_writable(out)
    file = out / schema.FILE
    with watching() as watch, closing(Recorder(watch)) as recorder:
        status = watch.run(command, {}, recorder.hear, quiet, mark=AGENT)
        try:
            with as_ours():
                recording = _finish(recorder, watch, file, status)
        except OrtpatchError as error:
            error.exit_status = status or error.exit_status  # A script acts on the program's failure first.
            raise
    models = [_summary(model) for model in recording.models]
    return Recorded(file=file, models=models, warnings=recording.warnings, exit_status=status)


def _finish(recorder: Recorder, watch: Watch, file: Path, status: int) -> schema.Recording:
    """Once the program has ended with this status."""
    if watch.has_missed and not recorder.is_cut:
        recorder.draft.warn("Some of the program could not be watched, so runs may be missing.")
    if watch.has_unwatched:
        recorder.draft.warn(_UNWATCHED)
    if watch.has_survivors:
        recorder.draft.warn(SURVIVORS)

    saved_meanwhile = _let_tracer_catch_up(recorder, watch, file)
    recording = _save(recorder, file, saved_meanwhile)
    for name, error in list(recorder.errors.items()):
        progress.note(f"{name}: {failures.gist(error)}")
    if not recording:
        raise _why_nothing_was_recorded(recorder, status)
    if recorder.draft.placement == Placement.FELL_BACK:
        progress.note("The program asked for CUDA and ran on the CPU. A replay runs on CUDA, as it asked.")
    return recording


def _let_tracer_catch_up(recorder: Recorder, watch: Watch, file: Path) -> schema.Recording | None:
    """Whoever stopped the program may soon kill us too, as `docker stop` does. So a long wait saves what
    there is as it goes, and returns what it saved last."""
    for _ in range(int(_SILENT_SECONDS / POLL_SECONDS)):
        if recorder.catch_up():
            return None
    saved = None
    with progress.step("Working out the last runs (Ctrl-C keeps those that are done)"):
        for poll in range(int(_CATCH_UP_SECONDS / POLL_SECONDS)):
            waited = poll * POLL_SECONDS
            if waited % _SAVE_EVERY_SECONDS == 0:
                saved = _save(recorder, file, saved)
            if recorder.catch_up(use_every_core=waited >= _EVERY_CORE_AFTER_SECONDS) or watch.is_interrupted:
                break
            traced, queued = recorder.traced_runs, recorder.queued_runs
            progress.advance(traced / queued, f"{traced:,} of {queued:,}")
    return saved


def _save(recorder: Recorder, file: Path, earlier: schema.Recording | None) -> schema.Recording | None:
    """Writes as many runs as the disk takes, and returns what the file then holds.

    `earlier` is what this command wrote there before. Any other content is moved aside."""
    why_short = ""
    if not recorder.has_caught_up:
        why_short = "The last runs of the program were not worked out in time"
    elif recorder.is_cut:
        why_short = "The program ran past the limits of a recording"
    earlier_content = schema.dump(earlier).encode() if earlier else None
    length = len(recorder.draft.runs)
    recording = recorder.draft.recording(length, why_short)
    while recording:
        try:
            outputs.write_text(file, schema.dump(recording), lambda content: content == earlier_content)
            return recording
        except OSError as error:
            if error.errno not in _DISK_IS_FULL:
                raise
            length //= 2
            recording = recorder.draft.recording(length, "The disk had no room for the whole program")
            if not recording and not earlier:
                raise
    return earlier


def _summary(model: schema.RecordedModel) -> ModelSummary:
    return ModelSummary(
        name=model.name,
        sha256=model.sha256,
        convolutions=len(model.convolutions),
        attention=len(model.attention),
        runs=sum(len(session.runs) for session in model.sessions),
        shapes=len(model.traces),
    )


def _why_nothing_was_recorded(recorder: Recorder, status: int) -> NotObservableError:
    warnings = recorder.draft.warnings
    if warnings or recorder.is_cut or recorder.traced_runs < recorder.queued_runs:
        cause = "no run could be kept"
        cure = _WITHOUT_A_RECORDING
    elif status:
        cause = f"the program ended with status {status}"
        cure = "Check that it runs by itself, and runs a model."
    elif recorder.draft.sessions:
        cause = "no convolution was seen to run, and no attention in fp16 or bf16"
        cure = "Only those build cuDNN plans. If the program has some, give it an input that reaches them."
    else:
        cause = "the program made no session with ORT's Python package"
        cure = (
            "Only Python can be recorded. It must read PYTHONPATH, so not -I, -E, a frozen application, "
            f"sudo or docker.\n{_WITHOUT_A_RECORDING}"
        )
    return NotObservableError(f"Nothing was recorded: {cause}.", "\n".join([*warnings, cure]))
