"""The speed repair's library: under sanitizers against plain calls to a strict cuDNN, and how it is compiled."""

import graphlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.hotfixes import library, speed
from ortpatch.ort import elf
from ortpatch.support import platforms, resources
from ortpatch.support.files import digest

DRIVER = Path(__file__).parents[1] / "native" / "speed_sequences.c"
MEMORY, THREADS = "address,undefined", "thread"
# The sanitizers, the level, and whether cuDNN is found with dlsym.
BUILDS = {"fast": (MEMORY, "FAST", 1), "fastest": (MEMORY, "FASTEST", 0), "races": (THREADS, "FASTEST", 0)}
LEVELS = ["fast", "fastest"]
SIZES = [0, 2, None]


def gcc(sanitizers, *arguments):
    flags = ["-O1", "-g1", "-Wall", "-Werror", "-pthread", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", f"-fsanitize={sanitizers}", *flags, *arguments], check=True)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speed")
    (folder / "library.c").write_text(library.translation_unit(speed.source_files()))

    def compile_driver(sanitizers):
        gcc(sanitizers, "-O0", "-c", DRIVER, "-o", folder / f"{sanitizers}.o")

    def compile_program(name):
        sanitizers, level, by_dlsym = BUILDS[name]
        macros = ["-DCUDA_MAJOR=13", f"-DLEVEL={level}", "-DPREFIX=ortpatch_fast_", f"-DBY_DLSYM={by_dlsym}"]
        macros.append('-DVERSION="1.2.3"')
        inputs = [folder / "library.c", folder / f"{sanitizers}.o"]
        gcc(sanitizers, f"-I{resources.NATIVE}", *macros, *inputs, "-rdynamic", "-ldl", "-o", folder / name)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_driver, [MEMORY, THREADS]))
        list(pool.map(compile_program, BUILDS))

    # Sanitizers cannot start where the kernel randomises many address bits. `setarch -R` turns that off, where
    # the container allows it.
    launcher = ["setarch", "-R"]
    if not shutil.which("setarch") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        launcher = []

    def run(build, scenario, level, size=None, **settings):
        """Returns what the library printed."""
        env = {"PATH": os.environ["PATH"], "TSAN_OPTIONS": "halt_on_error=1"}
        if size is not None:
            env["ORT_CUDA_CONV_PLAN_CACHE_SIZE"] = str(size)
        command = [*launcher, folder / build, scenario, level, str(512 if size is None else size)]
        finished = subprocess.run(command, env=env | settings, capture_output=True, text=True, timeout=120)
        assert finished.returncode == 0, finished.stderr
        return finished.stderr

    return run


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("level", LEVELS)
def test_seeded_sequences_end_as_they_do_on_cudnn_itself(play, level, size):
    assert play(level, "sequences", level, size) == ""


@pytest.mark.parametrize(("level", "size"), [("fast", 2), ("fast", None), ("fastest", None)])
def test_threads_share_nodes_and_plans_without_a_race(play, level, size):
    assert play("races", "threads", level, size, ORTPATCH_SPEED=level) == ""
    assert play(level, "threads", level, size) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_graphs_that_differ_in_one_attribute_share_no_plan(play, level):
    assert play(level, "one_difference", level) == ""


@pytest.mark.parametrize("size", SIZES)
def test_memory_is_bounded_over_many_shapes(play, size):
    assert play("fast", "many_shapes", "fast", size) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_a_passing_lack_of_memory_leaves_no_trace(play, level):
    assert play(level, "short_of_memory", level) == ""


@pytest.mark.parametrize("scenario", ["a_failure_at_every_call", "a_library_that_loads_later"])
@pytest.mark.parametrize("level", LEVELS)
def test_nothing_is_remembered_after_a_passing_failure(play, level, scenario):
    assert play(level, scenario, level) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_a_choice_is_made_once_for_each_device(play, level):
    assert play(level, "second_time", level) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_each_search_and_filter_has_its_own_choice(play, level):
    assert play(level, "one_graph_in_every_search", level) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_threads_on_two_devices_share_choices_while_handles_close(play, level):
    assert play("races", "a_handle_for_each_request", level, ORTPATCH_SPEED=level) == ""
    assert play(level, "a_handle_for_each_request", level) == ""


def test_choices_stay_within_their_memory(play):
    assert play("fast", "full_memory", "fast", ORTPATCH_CHOICE_CACHE_MB="1") == ""
    assert play("fast", "no_memory", "fast", ORTPATCH_CHOICE_CACHE_MB="0") == ""


@pytest.mark.parametrize("build", ["races", "fastest"])
def test_threads_share_a_full_memory(play, build):
    settings = {"ORTPATCH_CHOICE_CACHE_MB": "1", "ORTPATCH_LOG": "1"}
    totals = play(build, "full_memory_on_many_threads", "fastest", **settings).splitlines()[-1]
    assert re.search(r"the process ends.* [1-9]\d* reused, [1-9]\d* forgotten", totals)


@pytest.mark.parametrize("scenario", ["failed_rebuild", "too_many_knobs"])
@pytest.mark.parametrize("level", LEVELS)
def test_what_cannot_be_built_again_is_searched_for(play, level, scenario):
    assert play(level, scenario, level) == ""


@pytest.mark.parametrize("level", LEVELS)
def test_earlier_sizes_say_how_many_configs_to_fetch(play, level):
    assert play(level, "fetches_follow_earlier_sizes", level) == ""


@pytest.mark.parametrize("build", ["races", "fastest"])
def test_a_session_that_waits_for_its_stream_holds_up_no_other(play, build):
    assert play(build, "a_busy_stream", "fastest") == ""


def test_a_fused_convolution_is_cleared_in_order_with_its_stream(play):
    assert play("fast", "ordered_clear", "fast") == ""


@pytest.mark.parametrize("level", LEVELS)
def test_the_log_names_the_repair_once_and_counts_each_handles_plans(play, level):
    assert play(level, "counted", level, 1, ORTPATCH_LOG="0") == ""
    assert play(level, "counted", level, 1, ORTPATCH_LOG="1").splitlines()[:2] == [
        f"ortpatch 1.2.3: the repair is loaded. Level: {level}. cuDNN: 9.29.1.",
        "ortpatch 1.2.3: a cuDNN handle closed. Plans: 3 built, 1 shared, 2 dropped, 1 passed through. "
        "Choices: 0 remembered, 3 reused, 0 forgotten.",
    ]


def test_the_log_gives_totals_even_if_no_handle_closes(play):
    assert play("fast", "exit_with_a_live_cache", "fast", ORTPATCH_LOG="1").splitlines()[1:] == [
        "ortpatch 1.2.3: the process ends. Plans: 1 built, 0 shared, 0 dropped, 0 passed through. "
        "Choices: 1 remembered, 0 reused, 0 forgotten."
    ]


def test_a_fused_plan_that_never_runs_does_not_swallow_other_clears(play):
    assert play("fast", "abandoned_plan", "fast") == ""


def test_cudnn_is_not_called_at_exit(play):
    assert play("fast", "exit_with_a_live_cache", "fast") == ""


@pytest.mark.parametrize(
    ("build", "setting", "level"),
    [("fastest", "off", "off"), ("fastest", "fast", "fast"), ("fast", "fastest", "fast")],
)
def test_the_level_can_be_lowered_but_not_raised(play, build, setting, level):
    assert play(build, "sequences", level, ORTPATCH_SPEED=setting) == ""


def test_a_bad_level_turns_the_repair_off_with_one_warning(play):
    assert play("fastest", "sequences", "off", ORTPATCH_SPEED="quick").count("ORTPATCH_SPEED") == 1


@pytest.mark.parametrize("size", ["-1", "9" * 30])
@pytest.mark.parametrize("variable", ["ORT_CUDA_CONV_PLAN_CACHE_SIZE", "ORTPATCH_CHOICE_CACHE_MB"])
def test_a_bad_cache_size_gives_one_warning(play, variable, size):
    assert play("fast", "one_graph_in_every_search", "fast", **{variable: size}).count(variable) == 1


def test_each_file_compiles_alone_and_no_modules_need_each_other():
    files = sorted(resources.NATIVE.glob("shipped/*"))
    needs = graphlib.TopologicalSorter()
    for file in files:
        included = set(re.findall(r'#include "shipped/(\w+)\.h"', file.read_text()))
        needs.add(file.stem, *included - {file.stem})
    assert list(needs.static_order())[-1] == "hooks"
    macros = [
        "-DCUDA_MAJOR=13",
        "-DLEVEL=FAST",
        "-DPREFIX=ortpatch_fast_",
        "-DBY_DLSYM=1",
        '-DVERSION="1.2.3"',
    ]
    gcc(MEMORY, "-fsyntax-only", f"-I{resources.NATIVE}", *macros, *files)


def fastest_library(platform=platforms.X86_64):
    defines = {"CUDA_MAJOR": 13, "LEVEL": "FASTEST", "BY_DLSYM": 0}
    links = [library.LinkStub(cuda.CUDNN, speed.BACKEND)]
    return library.Library("fastest", platform, speed.source_files(), defines, links, speed.BACKEND)


def use_a_copy_of_the_sources(monkeypatch, folder):
    """The copies have today's date."""
    shutil.copytree(resources.NATIVE, folder, copy_function=shutil.copyfile)
    monkeypatch.setattr(resources, "NATIVE", folder)


def exports(file):
    with file.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def test_a_change_to_any_file_changes_the_id(tmp_path, monkeypatch):
    ids = [fastest_library().id]
    use_a_copy_of_the_sources(monkeypatch, tmp_path / "native")
    assert fastest_library().id == ids[0]
    for file in resources.NATIVE.glob("shipped/*"):
        file.write_text(file.read_text() + "\n")
        changed = fastest_library().id
        assert changed not in ids, file.name
        ids.append(changed)


@pytest.mark.real
@pytest.mark.parametrize("platform", platforms.SUPPORTED.values(), ids=platforms.SUPPORTED)
def test_zig_gives_the_same_bytes_from_any_copy_and_cache(real_index, tmp_path, monkeypatch, platform):
    tools = Index.tools
    monkeypatch.setattr(Index, "tools", lambda _, *wanted: tools(real_index, *wanted))  # Zig is large.
    helpers = []
    for home in (tmp_path / "one", tmp_path / "mon dossier é" / "two"):
        use_a_copy_of_the_sources(monkeypatch, home / "native")
        monkeypatch.chdir(home)
        monkeypatch.setenv("ORTPATCH_CACHE", str(home / "cache"))
        helpers.append(library.compiled(Index(Store.open()), fastest_library(platform)))
    first, second = helpers
    assert first.compiler.startswith("zig cc")
    assert digest(first.file) == digest(second.file)
    assert not elf.asks_for_executable_stack(first.file)
    replaced = {
        *speed.BACKEND,
        "cudnnCreate",
        "cudnnDestroy",
        "cudaMemset",
        "cudaMemsetAsync",
        cuda.QUERY[13],
    }
    assert exports(first.file) == {first.library.prefix + name for name in replaced}
