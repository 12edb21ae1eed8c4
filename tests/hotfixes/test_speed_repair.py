"""`hotfix --fast` and `--fastest`: on official wheels and the null device, and their refusals on toys."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ortpatch as api
from fakes import toy_ort
from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.hotfixes import speed
from ortpatch.measure import devices, launch, transcripts
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.job import CHOICE_CACHE_VARIABLE, Conditions, Scenario
from ortpatch.ort import binary, elf, provenance
from ortpatch.support import resources
from ortpatch.workloads import generated
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SessionSpec, Tensor

real = pytest.mark.real
VOCODER = ("--device", "null", "--workload", "vocoder", "--runs", "2", "--json")
NODES = 23  # The vocoder's convolutions.
SIGNATURES = 14  # Those that differ.
MODE_B, MODE_FALLBACK, MODE_A = 1, 2, 3  # From cudnn_graph.h.
PLAN_CONFIG, HEURISTIC_MODE = "401", "200"  # Attributes, as a transcript names them.


def counted(ortpatch, wheel, *flags):
    (result,) = ortpatch("bench", wheel, *VOCODER, *flags).json["results"]
    return result["samples"][0]["plans"], result["samples"][0]["search_modes"]


def config_of(execution):
    """The engine config that ran in a transcript's call."""
    return execution[1][PLAN_CONFIG][0]


def mode_of(config):
    return config["heuristic"][0][HEURISTIC_MODE][0]


@real
@pytest.mark.slow
def test_a_cuda_12_wheel_that_imports_cudnn(ortpatch):
    """Its frontend is 1.7.0, and its provider looks up the driver's functions as it loads."""
    done = ortpatch("hotfix", "1.22.0", "--fast", "--json").json
    assert done["level"] == "fast"
    assert done["before"]["plans"] == 4 * NODES
    assert done["after"]["plans"] == 4 * SIGNATURES
    inspection = ortpatch("inspect", done["output"], "--json").json
    assert inspection["hotfix"] == "fast"
    assert inspection["patches"] == ["hotfix-fast"]
    assert inspection["discrepancies"] == []
    assert inspection["cuda_major"] == 12
    assert inspection["cudnn_frontend"] == "1.7.0"


@real
def test_fastest_and_its_two_variables(ortpatch, real_index, monkeypatch):
    monkeypatch.setenv("ORTPATCH_SPEED", "off")  # The proof does not depend on the caller's environment.
    done = api.hotfix("1.32.0", fastest=True)
    assert done.after.plans == 4 * SIGNATURES
    assert api.inspect(done.output).hotfix == "fastest"
    default_search = ("--pattern", "unique", "--option", "cudnn_conv_algo_search=EXHAUSTIVE")
    for level, plans, mode in (("off", NODES, "B"), ("fast", SIGNATURES, "B"), ("", SIGNATURES, "A")):
        monkeypatch.setenv("ORTPATCH_SPEED", level)
        assert counted(ortpatch, done.output, *default_search) == ([plans] * 2, [mode])
    monkeypatch.setenv("ORT_CUDA_CONV_PLAN_CACHE_SIZE", "0")
    assert counted(ortpatch, done.output, *default_search) == ([NODES] * 2, ["A"])
    monkeypatch.delenv("ORT_CUDA_CONV_PLAN_CACHE_SIZE")
    (recurring,) = ortpatch("bench", done.output, *VOCODER, "--pattern", "recurring").json["results"]
    (sample,) = recurring["samples"]
    assert (recurring["status"], sample["plans"], sample["new_shape"]["plans"]) == ("ok", [0, 0], SIGNATURES)

    provider = binary.open_binary(real_index.store, done.output).provider
    needed = elf.linkage(provider.with_name("libonnxruntime_providers_cuda_hotfix.so")).needed
    assert "libdl.so.2" in needed  # An older glibc looks for dlsym nowhere else.
    assert all(name.startswith(("libc.", "ld-", "libdl.", "libpthread.", "libcudart.")) for name in needed)


@real
def test_fastest_relaxes_no_numerics_on_rankings_of_the_real_cudnn(real_index):
    """A choice is the heuristic's mode and a rank in it. Rank 0 has tensor cores, unless all have."""
    wheel = api.hotfix("1.32.0", fastest=True).output
    fastest = binary.open_binary(real_index.store, wheel)
    sessions = transcripts.choices(real_index.store)
    spec, conditions = sessions["nearly equal, TF32 off; fused bias"]
    sessions["nearly equal, TF32 off; fusions have no engine config"] = Scenario(
        spec, replace(conditions, rank_fused=False)
    )
    by_gpu = {
        "90": {
            "off; mode A has only tensor cores": (MODE_B, 1),
            "off; the same, in mode A": (MODE_B, 1),
            "off; both have only tensor cores": (MODE_FALLBACK, 1),
            "off; fusions fail": (MODE_A, 1),
            "off; fusions have no engine config": (MODE_A, 1),
            "on; mode A has only tensor cores": (MODE_A, 0),
            "on; mode A has nothing": (MODE_B, 0),
            "on; nothing in mode A": (MODE_B, 0),
            "on; the best are suspect": (MODE_A, 2),
            "on; suspect in mode A": (MODE_A, 0),
            "on; the fallback search": (MODE_FALLBACK, 0),
        },
        "86": {"on; the best are suspect": (MODE_B, 0), "on; plain": (MODE_A, 0)},
    }
    for gpu, expected in by_gpu.items():
        asked = [sessions[f"nearly equal, TF32 {name}"] for name in expected]
        (calls,) = transcripts.transcribe(real_index, [(fastest, asked)], {devices.SM_VARIABLE: gpu})
        for name, transcript in zip(expected, calls, strict=True):
            configs = [config_of(call) for call in transcript if call[0] == "execute"]
            chosen = {(mode_of(config), config["rank"]) for config in configs}
            assert chosen == {expected[name]}, f"sm_{gpu}, TF32 {name}"


@real
def test_fastest_leaves_to_mode_b_what_mode_a_ranks_badly(real_index):
    fastest = binary.open_binary(real_index.store, api.hotfix("1.32.0", fastest=True).output)
    modes = {  # By operator, weights and groups.
        ("ConvTranspose", (8, 1, 3), 8): MODE_B,
        ("ConvTranspose", (8, 8, 3, 3, 3), 1): MODE_B,
        ("ConvTranspose", (8, 1, 3), 1): MODE_A,
        ("ConvTranspose", (8, 4, 3), 2): MODE_A,
        ("Conv", (8, 1, 3), 8): MODE_A,
        ("Conv", (8, 8, 3, 3, 3), 1): MODE_A,
    }
    sessions = []
    for op, weights, group in modes:
        graph = GraphBuilder(0)
        shape = (1, 8, *[5] * len(weights[2:]))
        outputs = (graph.op(op, "x", graph.normal(weights, 1), group=group),)
        spec = SessionSpec(
            graph.stored(real_index.store, shape, outputs), outputs, (), ((Tensor("x", "float32", shape),),)
        )
        sessions.append(Scenario(spec, Conditions()))
    (calls,) = transcripts.transcribe(real_index, [(fastest, sessions)])
    assert [mode_of(config_of(transcript[0])) for transcript in calls] == list(modes.values())


@real
def test_with_a_thread_for_each_request_no_shape_asks_a_heuristic_twice(real_index):
    """Up to ORT 1.31 each thread has a handle of its own, so it must build its own plans."""
    repaired = binary.open_binary(real_index.store, api.hotfix("1.28.0", fast=True).output)
    spec = generated.few_signatures(real_index.store)

    def served(megabytes):
        job = launch.prepare_ort(NullDevice(real_index, {CHOICE_CACHE_VARIABLE: megabytes}), repaired)
        return launch.call(job, "fakes.serving:serve", spec, [16, 17, 16, 17, 18, 16])[0]

    new, seen = (3, 3), (0, 3)
    assert served("") == [new, new, seen, seen, new, seen]
    assert served("0") == [new] * 6


@real
def test_a_repaired_process_says_so_when_asked(real_index):
    def printed(level, log):
        wheel = api.hotfix("1.32.0", **level).output
        device = NullDevice(real_index, {"ORTPATCH_LOG": log})
        job = launch.prepare_ort(device, binary.open_binary(real_index.store, wheel))
        (case,) = catalogue.cases(real_index.store, "vocoder", WorkloadSettings(patterns=["fixed"], runs=1))
        output = launch.call(job, f"{launch.WORKER}.sessions:run", case.session_specs, False, False)[1]
        return re.findall(rf"ortpatch {api.__version__}: (.*)", output)

    loaded, *closed = printed({"fastest": True}, "1")
    assert loaded == "the repair is loaded. Level: fastest. cuDNN: 9.29.0."
    counts = f"{SIGNATURES} built, {NODES - SIGNATURES} shared, 0 dropped, 0 passed through"
    choices = f"{SIGNATURES} remembered, 0 reused, 0 forgotten"
    assert f"a cuDNN handle closed. Plans: {counts}. Choices: {choices}." in closed
    assert printed({"fastest": True}, "") == []
    assert printed({}, "1") == ["the repair is loaded. Level: queries."]


@real
@pytest.mark.slow
def test_a_repair_replaces_an_earlier_one_and_is_proven_through_the_c_api(ortpatch):
    other = "3.12" if sys.version_info[:2] != (3, 12) else "3.11"
    plain = ortpatch("hotfix", "1.28.0", "--python", other, "--json").json
    assert plain["before"]["queries"] == 4 * NODES
    assert plain["after"]["queries"] == 0
    fast = ortpatch("hotfix", plain["output"], "--fast", "--json").json
    assert f"-cp{other.replace('.', '')}-" in fast["output"]
    assert fast["after"]["queries"] == 0
    assert fast["after"]["plans"] == 4 * SIGNATURES
    assert [patch.name for patch in provenance.of_wheel(Path(fast["output"])).patches] == ["hotfix-fast"]
    assert ortpatch("hotfix", fast["output"], "--fast", "--json").json["status"] == "already repaired"


@real
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (".without_tensor_cores = i == 1", ".without_tensor_cores = true"),
        ("if (!status) status = cudaMemset(", "if (status) status = cudaMemset("),
    ],
    ids=["another engine config", "a lost clearing"],
)
def test_a_library_that_asks_for_other_work_is_not_delivered(ortpatch, monkeypatch, right, wrong):
    source = resources.native_source
    assert any(right in file.read_text() for file in resources.NATIVE.glob("shipped/*.c"))
    monkeypatch.setattr(resources, "native_source", lambda name: source(name).replace(right, wrong))
    finished = ortpatch("hotfix", "1.27.0", "--fast")
    assert finished.status == 1
    assert "other work" in finished.err
    assert not Path("wheelhouse").exists()


@real
def test_each_condition_of_the_proof_leads_stock_to_its_own_engine_config(real_index, wheel_1_28):
    """Otherwise agreement under that condition would show nothing."""
    stock = binary.open_binary(real_index.store, wheel_1_28)
    sessions = transcripts.choices(real_index.store)
    (calls,) = transcripts.transcribe(real_index, [(stock, list(sessions.values()))])
    by_session = dict(zip(sessions, calls, strict=True))

    def transcript(tf32, condition):
        return by_session[f"nearly equal, TF32 {tf32}; {condition}"]

    def rank(tf32, condition):
        first = next(call for call in transcript(tf32, condition) if call[0] in ("execute", "failure"))
        return config_of(first)["rank"] if first[0] == "execute" else None

    expected = {  # The rank that runs with TF32, and without. None is an error.
        "plain": (0, 1),
        "only tensor core plans": (0, 0),
        "the best is refused": (1, 2),
        "nine are refused": (9, 10),
        "the best has no size": (1, 1),
        "all are refused": (None, None),
        "no engine config": (None, None),
    }
    assert {condition: (rank("on", condition), rank("off", condition)) for condition in expected} == expected
    assert {call[0] for call in transcript("on", "fused bias")} == {"clear", "execute"}
    assert {call[0] for call in transcript("on", "fusions fail")} == {"add", "execute"}


def test_a_provider_that_builds_no_plans_is_refused(ortpatch, tmp_path):
    finished = ortpatch("hotfix", toy_ort.wheel(tmp_path), "--fast")
    assert finished.status == 1
    assert "1.20 and later" in finished.err
    assert not Path("wheelhouse").exists()


@pytest.mark.parametrize("unknown", ["cudnnBackendPopulateCudaGraph", "cudnnGetExecutionPlanWorkspaceSize"])
def test_a_provider_that_would_hand_a_proxy_to_cudnn_is_refused(ortpatch, unknown):
    texts = [f'"{name}"' for name in (*sorted(speed.BACKEND), "cudnnCreate", "cudnnDestroy", unknown)]
    toy_ort.library(Path("lib", binary.PROVIDER), f"const char *names[] = {{{', '.join(texts)}}};")
    finished = ortpatch("hotfix", "lib", "--fast")
    assert finished.status == 1
    assert unknown in finished.err


def test_one_level_at_a_time(ortpatch):
    finished = ortpatch("hotfix", "1.32.0", "--fast", "--fastest")
    assert finished.status == 2
    assert "--fast cannot act here" in finished.err
