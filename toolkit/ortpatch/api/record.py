"""`record`: the convolutions and the attention that a program runs."""

import errno
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ortpatch.measure import failures
from ortpatch.recording import schema
from ortpatch.recording.recorder import Recorder
from ortpatch.recording.watching import SURVIVORS, watching
from ortpatch.support import outputs, progress
from ortpatch.support.errors import NotObservableError
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record

CATCH_UP_SECONDS = 120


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
    """If `quiet`, the program's output goes to standard error."""
    require_writable(out)
    file, saved = out / schema.FILE, None
    with watching() as watch, closing(Recorder(watch)) as recorder:
        status = watch.run(command, {}, recorder.hear, quiet)
        if watch.has_missed and not recorder.is_cut:
            recorder.draft.warn("Some of the program could not be watched, so runs may be missing.")
        if watch.has_survivors:
            recorder.draft.warn(SURVIVORS)
        if not any(recorder.catch_up() for _ in range(4)):
            with progress.step("Working out the last runs (Ctrl-C keeps those that are done)"):
                for half_seconds in range(2 * CATCH_UP_SECONDS):
                    if half_seconds % 8 == 0:  # Whoever stopped the program may soon kill us.
                        saved = _save(recorder, file, saved)
                    if recorder.catch_up(hurry=half_seconds >= 8) or watch.is_hurried:
                        break
                    progress.advance(
                        recorder.done / recorder.heard, f"{recorder.done:,} of {recorder.heard:,}"
                    )
        recording = _save(recorder, file, saved)
        for name, error in list(recorder.errors.items()):
            progress.note(f"{name}: {failures.gist(error)}")
    if not recording:
        raise _nothing(recorder, status)
    models = [
        ModelSummary(
            name=model.name,
            sha256=model.sha256,
            convolutions=len(model.convolutions),
            attention=len(model.attention),
            runs=sum(len(session.runs) for session in model.sessions),
            shapes=len(model.traces),
        )
        for model in recording.models
    ]
    return Recorded(file=file, models=models, warnings=recording.warnings, exit_status=status)


def _save(recorder: Recorder, file: Path, saved: schema.Recording | None) -> schema.Recording | None:
    """`saved` is what this call wrote there before."""
    why = "The program ran past the limits of a recording" * recorder.is_cut
    if not recorder.has_caught_up:
        why = "The last runs of the program were not worked out in time"
    length, earlier = len(recorder.draft.runs), saved and schema.dump(saved).encode()
    while recording := recorder.draft.recording(length, why):
        try:
            outputs.write_text(file, schema.dump(recording), lambda content: content == earlier)
            break
        except OSError as error:
            length, why = length // 2, "The disk had no room for the whole program"
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            if not recorder.draft.recording(length, why):
                if saved:
                    return saved
                raise
    return recording


def _nothing(recorder: Recorder, status: int) -> NotObservableError:
    warnings = recorder.draft.warnings
    if warnings or recorder.is_cut or recorder.done < recorder.heard:
        cause, cure = "no run could be worked out", "Use `ortpatch count` or `ortpatch bench --model`."
    elif status:
        cause = f"the program ended with status {status}"
        cure = "Check that it runs by itself, and runs a model."
    elif recorder.draft.sessions:
        cause = "no convolution was seen to run, and no attention in fp16 or bf16"
        cure = "Only those build cuDNN plans. If the program has some, give it an input that reaches them."
    else:
        cause = "the program made no session with ORT's Python package"
        cure = (
            "Its Python must read PYTHONPATH, so not -I, -E, a frozen application, sudo or docker. "
            "For another language, use `ortpatch count` or `ortpatch bench --model`."
        )
    return NotObservableError(f"Nothing was recorded: {cause}.", "\n".join([*warnings, cure]))
