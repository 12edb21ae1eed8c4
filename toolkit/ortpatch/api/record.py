"""`record`: the convolutions that a program runs."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch import outputs
from ortpatch.errors import NotObservableError
from ortpatch.measure.recorder import Recorder
from ortpatch.paths import require_writable
from ortpatch.records import Record
from ortpatch.workloads import recordings


class ModelSummary(Record):
    name: str
    sha256: str
    convolutions: int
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
    recorder, file = Recorder(), out / recordings.FILE
    status, recording = recorder.run(command, quiet)
    if not recording:
        raise _nothing(recorder, status)
    outputs.write_text(file, recordings.dump(recording))
    models = [
        ModelSummary(
            name=model.name,
            sha256=model.sha256,
            convolutions=len(model.convolutions),
            runs=sum(len(session.runs) for session in model.sessions),
            shapes=len(model.traces),
        )
        for model in recording.models
    ]
    return Recorded(file=file, models=models, warnings=recording.warnings, exit_status=status)


def _nothing(recorder: Recorder, status: int) -> NotObservableError:
    if status:
        cause, cure = f"the program ended with status {status}", "Make it run by itself first."
    elif recorder.saw_ort:
        cause = "no convolution was seen to run"
        cure = (
            "A recording holds only Conv and ConvTranspose. Attention in fp16 or bf16 and FusedConv can be "
            "slow on new shapes too: measure those with `ortpatch bench --model`."
        )
    else:
        cause = "the program made no session with ORT's Python package"
        cure = (
            "Its Python must read PYTHONPATH, so not -I, -E, a frozen application, sudo or docker. "
            "For another language, use `ortpatch count` or `ortpatch bench --model`."
        )
    return NotObservableError(f"Nothing was recorded: {cause}.", "\n".join([*recorder.warnings, cure]))
