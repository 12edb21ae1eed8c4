"""What is slow in an installed ORT, and the best next step."""

import statistics
from typing import NamedTuple

from ortpatch import progress
from ortpatch.builds import installing
from ortpatch.builds.inspection import Inspection
from ortpatch.builds.project import Project
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import OrtpatchError
from ortpatch.host.environments import Environment
from ortpatch.measure import behaviour, sampling
from ortpatch.measure.devices import GpuDevice
from ortpatch.printable import quoted
from ortpatch.records import ATTENTION_VARIABLE, Binary, Counts, Record
from ortpatch.wheels import in_place
from ortpatch.wheels.binary import open_binary
from ortpatch.workloads import catalogue
from ortpatch.workloads.trials import SEARCH

_TIMED_SHAPES = 5


class Gain(Record):
    """The built-in vocoder's median time for a new shape, in one process each, with ORT's default search."""

    installed_ms: float
    fastest_ms: float


class Attention(Counts):
    """The built-in workload's counts on the null device, and whether this machine's GPU takes that path."""

    on_this_gpu: bool | None  # None with no GPU, or if the workload could not be run on it.


class Advice(NamedTuple):
    conclusion: list[str]
    next: str  # A command.
    gain: Gain | None = None
    attention: Attention | None = None


def _about_attention(
    project: Project, ort: Binary, found: Inspection, on_gpu: bool
) -> tuple[Attention | None, str]:
    if not found.attention:
        return None, "Its attention could not be run, so nothing is known of it."
    here = behaviour.attention(GpuDevice(project.index), ort) if on_gpu else None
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
    said += " It could not be tried on this GPU." * (on_gpu and not here)
    said += " Any hotfix removes those queries." * bool(attention.queries)
    return attention, (
        f"{said} No repair removes those plans. {ATTENTION_VARIABLE}=0 does, but can slow large repeated "
        "shapes; `ortpatch bench --model` measures both ways."
    )


def advise(
    project: Project, environment: Environment, ort: Binary, found: Inspection, on_gpu: bool
) -> Advice:
    where = f"--env {quoted(environment.prefix)}"
    if found.queries is None or found.discrepancies:
        return Advice([*found.discrepancies, *found.notes], f"ortpatch inspect {where}")
    attention, of_attention = _about_attention(project, ort, found, on_gpu)
    counts = (
        f"On the null device, {found.shape_changes} new shapes of {found.convolutions} convolutions "
        f"cost it {found.plans} cuDNN plans and {found.queries} device queries."
    )
    if found.hotfix == "fastest":
        done = f"It has the fastest repair, and there is nothing more to do for its convolutions. {counts}"
        return Advice([done, of_attention], f"ortpatch inspect {where} --expect fastest", None, attention)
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
    gain, in_words = _measured(project, ort) if on_gpu else (None, "With no GPU here, these are counts only.")
    repair = f"ortpatch hotfix --install --fastest {where}"
    is_official = not found.hotfix or in_place.is_ours(ort)
    step = repair if is_official else repair.replace(" --install", "")
    return Advice([*said, in_words, of_attention], step, gain, attention)


def _measured(project: Project, ort: Binary) -> tuple[Gain | None, str]:
    settings = WorkloadSettings(patterns=["unique"], runs=_TIMED_SHAPES, options={SEARCH: ["EXHAUSTIVE"]})
    (cell,) = catalogue.cells(project.store, "vocoder", settings)

    def median_ms(binary: Binary) -> float:
        timing = sampling.sample(GpuDevice(project.index), binary, cell).timing
        assert timing
        return statistics.median(timing.run_ms)

    try:
        copy = installing.proven_copy(project, ort, "fastest").output
        assert copy
        fastest = open_binary(project.store, copy).model_copy(update={"python": ort.python})
        with progress.step("Timing new shapes on the GPU"):
            gain = Gain(installed_ms=median_ms(ort), fastest_ms=median_ms(fastest))
    except OrtpatchError as error:
        return None, f"The gain could not be measured. {error.cause}"
    return gain, (
        f"On this GPU a new shape of the built-in vocoder takes {gain.installed_ms:,.1f} ms now, and "
        f"{gain.fastest_ms:,.1f} ms with --fastest: {gain.installed_ms / gain.fastest_ms:.3g} times as fast."
    )
