"""What is slow in an installed ORT, and the best next step."""

from typing import NamedTuple

from ortpatch.checks.inspection import Inspection
from ortpatch.doctor.gain import Gain
from ortpatch.formats.results import Counts
from ortpatch.measure import behaviour
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import Binary, is_before
from ortpatch.ort.installed import Install
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SEARCH

_FALLBACK_SEARCH = (
    f"If your program sets {SEARCH}=DEFAULT, remove that. It is not ORT's default, but cuDNN's slow fallback "
    "engines, which no repair leaves."
)
_BEFORE_THE_FRONTEND = (
    "The slow plans and their repairs begin with ORT 1.20, so ortpatch has nothing for this one. "
    "If you upgrade, 1.26.0 is the last release on PyPI for CUDA 12, and has code for GPUs from sm_60 on."
)


class Attention(Counts):
    """The built-in workload's counts on the null device, and whether this machine's GPU takes that path."""

    on_this_gpu: bool | None  # None with no GPU, or if the workload could not be run on it.


class Advice(NamedTuple):
    conclusion: list[str]
    next: str  # A command.


def about_attention(ort: Binary, inspection: Inspection, gpu: Device | None) -> tuple[Attention | None, str]:
    """The counts of its attention, and the paragraph of the conclusion that explains them."""
    if not inspection.attention:
        return None, "Its attention could not be run, so nothing is known of it."
    on_gpu = behaviour.attention(gpu, ort) if gpu else None
    attention = Attention(**dict(inspection.attention), on_this_gpu=bool(on_gpu.plans) if on_gpu else None)
    if not attention.plans and not attention.on_this_gpu:
        return attention, "Its MultiHeadAttention in fp16 builds no cuDNN plans, and makes no queries."
    text = (
        f"From sm_90 on, it sends fp16 attention to cuDNN: {inspection.shape_changes} new lengths cost "
        f"{attention.plans} plans and {attention.queries} queries on the null device."
    )
    if attention.on_this_gpu is False:
        return attention, f"{text} This GPU is not touched: here it takes ORT's own kernels."
    text += " This GPU is touched." if attention.on_this_gpu else " Older GPUs are not touched."
    if gpu and not on_gpu:
        text += " It could not be tried on this GPU."
    if attention.queries:
        text += " Any hotfix removes those queries."
    return attention, (
        f"{text} No repair removes those plans. {ATTENTION_VARIABLE}=0 does, but can slow large repeated "
        "shapes; `ortpatch bench --model` measures both ways."
    )


def obstacle(install: Install, inspection: Inspection) -> Advice | None:
    """What must be put right before its speed means anything."""
    repair = install.how_to_repair(inspection.hotfix)
    if is_before(inspection.ort_version, "1.20"):
        return Advice([_BEFORE_THE_FRONTEND], "ortpatch doctor 1.26.0")
    if inspection.queries is None or inspection.discrepancies:
        return Advice(
            [*inspection.discrepancies, *inspection.notes],
            repair if inspection.is_mended_by_install else f"ortpatch inspect {install.where}",
        )
    conclusion = []
    if inspection.lowered:
        conclusion.append(f"{inspection.lowered}, so your program does not get all of it.")
    if inspection.outdated:
        conclusion.append("Another version of ortpatch made its repair, so bring that up to date.")
        if inspection.fault:
            conclusion.append(f"Above all, {inspection.fault}.")
        return Advice(conclusion, repair)
    if inspection.lowered:
        return Advice(conclusion, " ".join(["unset", *inspection.weakening]))
    return None


def advise(install: Install, inspection: Inspection, gain: Gain | None = None) -> Advice:
    """The mildest cure that gets most of the gain."""
    first = obstacle(install, inspection)
    if first:
        return first
    counts = (
        f"On the null device, {inspection.shape_changes} new shapes of {inspection.convolutions} "
        f"convolutions cost it {inspection.plans} cuDNN plans and {inspection.queries} device queries."
    )
    if inspection.queries or (inspection.attention and inspection.attention.queries):
        counts += f" {inspection.query_cost}"
    if inspection.hotfix == "fastest":
        done = f"It has the fastest repair, and there is nothing more to do for its convolutions. {counts}"
        return Advice([done, _FALLBACK_SEARCH], f"ortpatch inspect {install.where} --expect fastest")
    level = gain.level if gain else "fast"
    if inspection.shares_plans:
        conclusion = [f"It shares its plans already. {counts}", _which_level(gain, "Keep what you have")]
    else:
        conclusion = [
            f"Every new input shape is slow, as this ORT plans each convolution again. {counts}",
            _which_level(gain, "The best step is the --fast repair, which keeps every byte of your outputs"),
            _of_a_few_shapes(inspection),
            f"If you cannot change the install, set ORT's option {SEARCH}=HEURISTIC, unless you rely on "
            "use_tf32=0, which that search may ignore.",
        ]
    conclusion.append(_FALLBACK_SEARCH)
    if level == "fast" and inspection.shares_plans and not inspection.queries:
        return Advice(conclusion, f"ortpatch inspect {install.where} --expect fast")
    return Advice(conclusion, install.how_to_repair(level))


def _which_level(gain: Gain | None, take_fast: str) -> str:
    if not gain:
        return (
            f"{take_fast}. --fastest rounds differently, and gains much more on GPUs like the A100 and H100. "
            "Where it can run this ORT on a GPU, doctor measures both."
        )
    times = (
        f"On this GPU a new shape of the built-in vocoder takes {gain.installed_ms:,.1f} ms now, "
        f"{gain.fast_ms:,.1f} ms with --fast and {gain.fastest_ms:,.1f} ms with --fastest."
    )
    if gain.level == "fast":
        return f"{take_fast}, as --fastest is not clearly faster. {times}"
    return f"The best step is the --fastest repair. {times} If outputs must keep their bytes, take --fast."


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
