"""What is slow in an installed ORT, and the best next step."""

from typing import NamedTuple

from ortpatch.checks import attention
from ortpatch.checks.inspection import Inspection
from ortpatch.doctor.gain import Gain
from ortpatch.formats.results import Counts
from ortpatch.host import machine
from ortpatch.measure import behaviour
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import Binary, is_before
from ortpatch.ort.installed import Install
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SEARCH

_BEST_STEP = {
    "fast": "The best step is the --fast repair, which keeps every byte of your outputs.",
    "fastest": "The best step on this GPU is the --fastest repair, which rounds your outputs differently.",
}
_HEURISTIC_SEARCH = (
    f"If you cannot change the install, set ORT's option {SEARCH}=HEURISTIC, unless you rely on "
    "use_tf32=0, which that search may ignore."
)
_FALLBACK_SEARCH = (
    f"If your program sets {SEARCH}=DEFAULT, remove that. It is not ORT's default. It takes cuDNN's slow "
    "fallback engines, and no repair changes that."
)
_BEFORE_THE_FRONTEND = (
    "The slow plans and their repairs begin with ORT 1.20, so ortpatch has nothing for this one. "
    "If you upgrade, 1.26.0 is the last release on PyPI for CUDA 12, and has code for GPUs from sm_60 on."
)


class Attention(Counts):
    """The built-in workload's counts on the null device, and whether this machine's GPU takes that path."""

    on_this_gpu: bool | None  # None with no GPU, or if the workload could not be run on it.


class Advice(NamedTuple):
    conclusion: list[str]  # The first paragraph is the answer.
    next: str  # A command.


def try_again(answer: str, where: str) -> Advice:
    """For a fault that no one command cures. `where` names the ORT to `doctor`."""
    return Advice([f"{answer}\nOnce that is put right, check again."], f"ortpatch doctor {where}".rstrip())


def attention_of(ort: Binary, inspection: Inspection, gpu: Device | None) -> Attention | None:
    if not inspection.attention:
        return None
    on_gpu = behaviour.attention(gpu, ort) if gpu else None
    return Attention(**dict(inspection.attention), on_this_gpu=bool(on_gpu.plans) if on_gpu else None)


def about_attention(counts: Attention | None, ort_version: str | None) -> str | None:
    """None for those whom it does not concern. A run on this GPU outranks what its architecture suggests."""
    if not counts:
        if is_before(ort_version, "1.28") or attention.is_spared(machine.gpu()):
            return None
        return "Its attention could not be run, so nothing is known of it."
    if counts.on_this_gpu:
        return (
            "On this GPU, fp16 and bf16 attention is slow on each new length, as this ORT has cuDNN plan it. "
            f"No repair removes those plans. {ATTENTION_VARIABLE}=0 does, but can slow large repeated "
            "shapes; `ortpatch bench --model FILE` measures both ways."
        )
    if counts.on_this_gpu is None and counts.plans:
        return attention.caveat(machine.gpu())
    return None


def obstacle(install: Install, inspection: Inspection) -> Advice | None:
    """What must be put right before its speed means anything."""
    repair = install.how_to_repair(inspection.hotfix)
    if is_before(inspection.ort_version, "1.20"):
        return Advice([_BEFORE_THE_FRONTEND], "ortpatch doctor 1.26.0")
    if inspection.discrepancies:
        answer = " ".join(["This ORT is damaged, or is not what it claims to be.", *inspection.discrepancies])
        step = repair if inspection.is_mended_by_install else f"ortpatch inspect {install.where}"
        return Advice([answer, *inspection.notes], step)
    if inspection.queries is None:
        # The first note is the error of the run, with its cure.
        answer = "\n".join(["This ORT could not be run, so its speed is unknown.", *inspection.notes[:1]])
        if inspection.is_mended_by_install:
            return Advice([answer, *inspection.notes[1:]], repair)
        conclusion, step = try_again(answer, install.where)
        return Advice([*conclusion, *inspection.notes[1:]], step)
    sentences = []
    if inspection.lowered:
        sentences.append(f"{inspection.lowered}, so your program does not get all of it.")
    if inspection.outdated:
        sentences.append("Another version of ortpatch made this ORT's repair, so bring that up to date.")
        if inspection.fault:
            sentences.append(f"Above all, {inspection.fault}.")
        return Advice([" ".join(sentences)], repair)
    if inspection.lowered:
        return Advice(sentences, " ".join(["unset", *inspection.weakening]))
    return None


def advise(install: Install, inspection: Inspection, gain: Gain | None = None) -> Advice:
    """The mildest cure that gets most of the gain."""
    first = obstacle(install, inspection)
    if first:
        return first
    if inspection.hotfix == "fastest":
        answer = "This ORT has the --fastest repair, so there is nothing more to do for its convolutions."
        return Advice([answer, _FALLBACK_SEARCH], f"ortpatch inspect {install.where} --expect fastest")
    level = gain.level if gain else "fast"
    if level == "fast" and inspection.shares_plans and not inspection.queries:
        answer = "This ORT's convolutions share their plans already, so keep what you have."
        return Advice(
            [answer, _of_the_levels(gain), _FALLBACK_SEARCH],
            f"ortpatch inspect {install.where} --expect fast",
        )
    if inspection.shares_plans:
        finding = "This ORT's convolutions share their plans already, but a repair can do more."
        alternatives = []
    else:
        finding = "Every new input shape is slow, as this ORT plans each convolution again."
        alternatives = [_of_a_few_shapes(inspection), _HEURISTIC_SEARCH]
    return Advice(
        [f"{finding}\n{_BEST_STEP[level]}", _of_the_levels(gain), *alternatives, _FALLBACK_SEARCH],
        install.how_to_repair(level),
    )


def _of_the_levels(gain: Gain | None) -> str:
    if not gain:
        return (
            "--fastest rounds differently, and gains much more than --fast on GPUs like the A100 and H100. "
            "Where it can run this ORT on a GPU, doctor measures both."
        )
    times = (
        f"On this GPU a new shape of the built-in vocoder takes {gain.installed_ms:,.1f} ms now, "
        f"{gain.fast_ms:,.1f} ms with --fast and {gain.fastest_ms:,.1f} ms with --fastest."
    )
    if gain.level == "fast":
        return f"{times} So --fastest is not clearly faster."
    return f"{times} If outputs must keep their bytes, take --fast."


def _of_a_few_shapes(inspection: Inspection) -> str:
    limits = "up to 8 shapes of each Conv, but only the last of a ConvTranspose"
    if not is_before(inspection.ort_version, "1.32"):
        return (
            "If only a few shapes recur, or you can pad to a few, you need no repair. "
            f"From 1.32 on, ORT keeps the plans of {limits}."
        )
    text = (
        "An upgrade to 1.32 is cure enough if a few shapes recur, or you can pad to a few. "
        f"It keeps the plans of {limits}."
    )
    if inspection.queries:
        text += " It also removes the queries of convolutions."
    if inspection.cuda_major == 12:
        text += " PyPI has it only for CUDA 13."
    return text
