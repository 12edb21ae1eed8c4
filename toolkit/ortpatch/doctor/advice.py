"""What is slow in an installed ORT, and the best next step."""

from typing import NamedTuple

from ortpatch.checks.inspection import Inspection
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import Counts
from ortpatch.measure import behaviour
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SEARCH


class Attention(Counts):
    """The built-in workload's counts on the null device, and whether this machine's GPU takes that path."""

    on_this_gpu: bool | None  # None with no GPU, or if the workload could not be run on it.


class Advice(NamedTuple):
    conclusion: list[str]
    next: str  # A command.
    would_gain: bool = False  # Whether --fastest would make it faster.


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


def advise(install: Install, inspection: Inspection) -> Advice:
    repair = install.how_to_repair(inspection.hotfix)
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
        return Advice(conclusion, f"unset {SPEED_VARIABLE}")
    counts = (
        f"On the null device, {inspection.shape_changes} new shapes of {inspection.convolutions} "
        f"convolutions cost it {inspection.plans} cuDNN plans and {inspection.queries} device queries."
    )
    if inspection.queries or (inspection.attention and inspection.attention.queries):
        counts += f" {inspection.query_cost}"
    if inspection.hotfix == "fastest":
        done = f"It has the fastest repair, and there is nothing more to do for its convolutions. {counts}"
        return Advice([done], f"ortpatch inspect {install.where} --expect fastest")
    if inspection.shares_plans:
        conclusion = [
            f"It shares its plans already. {counts}",
            "--fastest also makes each plan quicker to find.",
        ]
    else:
        conclusion = [
            f"Every new input shape is slow, as this ORT plans each convolution again. {counts}",
            "The best step is the --fastest repair. If outputs must keep their bytes, take --fast. "
            f"If you cannot change the install, set ORT's option {SEARCH}=HEURISTIC, unless you rely on "
            "use_tf32=0, which that search may ignore.",
        ]
    if inspection.queries:
        conclusion.append(
            "An upgrade to 1.32 would remove those queries, but not the plans or attention's queries."
        )
    return Advice(conclusion, install.how_to_repair("fastest"), would_gain=True)
