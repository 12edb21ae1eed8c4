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
    would_gain: bool = False  # From --fastest.


def about_attention(ort: Binary, found: Inspection, gpu: Device | None) -> tuple[Attention | None, str]:
    if not found.attention:
        return None, "Its attention could not be run, so nothing is known of it."
    here = behaviour.attention(gpu, ort) if gpu else None
    attention = Attention(**dict(found.attention), on_this_gpu=bool(here.plans) if here else None)
    if not attention.plans and not attention.on_this_gpu:
        return attention, "Its MultiHeadAttention in fp16 builds no cuDNN plans, and makes no queries."
    said = (
        f"From sm_90 on, it sends fp16 attention to cuDNN: {found.shape_changes} new lengths cost "
        f"{attention.plans} plans and {attention.queries} queries on the null device."
    )
    if attention.on_this_gpu is False:
        return attention, f"{said} This GPU is not touched: here it takes ORT's own kernels."
    said += " This GPU is touched." if attention.on_this_gpu else " Older GPUs are not touched."
    said += " It could not be tried on this GPU." * (bool(gpu) and not here)
    said += " Any hotfix removes those queries." * bool(attention.queries)
    return attention, (
        f"{said} No repair removes those plans. {ATTENTION_VARIABLE}=0 does, but can slow large repeated "
        "shapes; `ortpatch bench --model` measures both ways."
    )


def advise(install: Install, found: Inspection) -> Advice:
    repair = install.how_to_repair(found.hotfix)
    if found.queries is None or found.discrepancies:
        return Advice(
            [*found.discrepancies, *found.notes],
            repair if found.is_mended_by_install else f"ortpatch inspect {install.where}",
        )
    said = [f"{found.lowered}, so your program does not get all of it."] * bool(found.lowered)
    if found.outdated:
        said.append("Another version of ortpatch made its repair, so bring that up to date.")
        return Advice(said + [f"Above all, {found.fault}."] * bool(found.fault), repair)
    if found.lowered:
        return Advice(said, f"unset {SPEED_VARIABLE}")
    counts = (
        f"On the null device, {found.shape_changes} new shapes of {found.convolutions} convolutions "
        f"cost it {found.plans} cuDNN plans and {found.queries} device queries."
    )
    if found.queries or (found.attention and found.attention.queries):
        counts += f" {found.query_cost}"
    if found.hotfix == "fastest":
        done = f"It has the fastest repair, and there is nothing more to do for its convolutions. {counts}"
        return Advice([done], f"ortpatch inspect {install.where} --expect fastest")
    if found.shares_plans:
        said = [f"It shares its plans already. {counts}", "--fastest also makes each plan quicker to find."]
    else:
        said = [
            f"Every new input shape is slow, as this ORT plans each convolution again. {counts}",
            "The best step is the --fastest repair. If outputs must keep their bytes, take --fast. "
            f"If you cannot change the install, set ORT's option {SEARCH}=HEURISTIC, unless you rely on "
            "use_tf32=0, which that search may ignore.",
        ]
    if found.queries:
        said.append(
            "An upgrade to 1.32 would remove those queries, but not the plans or attention's queries."
        )
    return Advice(said, install.how_to_repair("fastest"), would_gain=True)
