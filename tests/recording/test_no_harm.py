"""`record` and `count` leave the program as it is, on real ORT, whatever goes wrong for them."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fakes.programs import other_warnings
from ortpatch.recording import schema
from ortpatch.support import outputs

pytestmark = pytest.mark.real
RECORD = ["env", "--default-signal", sys.executable, "-m", "ortpatch", "record", "--"]
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can change user")


def unchanged(ortpatch, command, tool=("record",)):
    alone = subprocess.run(command, capture_output=True, text=True, check=True)
    finished = ortpatch(*tool, "--", *command)
    assert finished.status == 0, finished.err
    assert finished.out == alone.stdout
    return finished


def lengths():
    """Of each session's runs, in the first model."""
    model = schema.read(Path("recording")).models[0]
    return [[model.calls(run)[0].shapes[0][2] for run in session.runs] for session in model.sessions]


def test_sessions_that_need_every_node_on_cuda_keep_it(ortpatch, app, on_null_device):
    program = """
strict = ort.SessionOptions(); strict.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
print(session("plain.onnx", enable_cuda_graph=1).get_providers()[0])
use(session("plain.onnx", strict))
"""
    assert "CUDA" in unchanged(ortpatch, [*on_null_device, *app(program, "plain"), "cuda"]).out
    assert lengths() == [[10, 11, 12]]


@pytest.mark.parametrize("start", [["own/main.py"], ["own"], ["-m", "main"]])
def test_the_agent_hides_no_module_of_the_program(ortpatch, start):
    folder = Path("." if "-m" in start else "own")
    (folder / "json").mkdir(parents=True)
    for name in ("__init__", "decoder"):
        (folder / f"json/{name}.py").write_text(f"print('own {name}')")
    for name in ("main.py", "__main__.py"):
        (folder / name).write_text("import json.decoder")
    assert ortpatch("record", "--", sys.executable, *start).out == "own __init__\nown decoder\n"


SPIES = """
import builtins, contextlib, importlib, io, json, socket, time
from unittest import mock
with contextlib.ExitStack() as stack:
    spies = {
        f"{module.__name__}.{name}": stack.enter_context(mock.patch.object(module, name, wraps=value))
        for module in (os, os.path, io, json, socket, time, importlib)
        for name, value in list(vars(module).items())
        if callable(value) and not isinstance(value, type) and name[0] != "_"
    }
    spies["open"] = stack.enter_context(mock.patch("builtins.open", mock.mock_open(read_data="a=1")))
    made = session("plain.onnx"); use(made); time.sleep(1); use(made, [13])
print({name: spy.call_count for name, spy in spies.items() if spy.called})
"""


def test_the_agent_calls_nothing_that_the_program_has_mocked(ortpatch, app):
    unchanged(ortpatch, app(SPIES, "plain"))
    assert lengths() == [[10, 11, 12, 13]]


def test_ort_is_watched_when_it_is_imported_again(ortpatch, app):
    program = """
use(session("plain.onnx"))
for name in [n for n in sys.modules if n.startswith("onnxruntime") and "pybind11" not in n]: del sys.modules[name]
import onnxruntime as ort
use(session("plain.onnx"), [20, 21])
"""
    unchanged(ortpatch, app(program, "plain"))
    assert lengths() == [[10, 11, 12], [20, 21]]


FAULTS = """
import functools, resource, signal, time, ortpatch_agent as agent
made = session("plain.onnx"); os.remove("plain.onnx"); use(made)
os.closerange(3, 999); use(made, [13])
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1])); use(made, [14]); resource.setrlimit(resource.RLIMIT_NOFILE, limits)
use(made, [15])
def time_out(*_): signal.signal(signal.SIGALRM, signal.SIG_DFL); raise TimeoutError
signal.signal(signal.SIGALRM, functools.partial(time_out))
agent._encode = lambda *_: signal.raise_signal(signal.SIGALRM)
try: use(made, [16])
except TimeoutError: print("the program's own error reaches it")
agent._encode = lambda *_: 1 / 0
use(made, [17])
"""


def test_the_agent_stands_aside_and_the_recording_says_so(ortpatch, app):
    finished = ortpatch("record", "--", *app(FAULTS, "plain"))
    assert finished.status == 0
    assert finished.out.count("(1, 8, ") == 7
    assert "own error" in finished.out
    assert lengths() == [[10, 11, 12, 13, 15]]
    assert "runs may be missing" in finished.err


def test_a_program_outlives_ortpatch(app):
    program = "made = session('plain.onnx'); os.kill(os.getppid(), 9); use(made, range(9, 99)); print(os.environ['ORTPATCH_WATCH'])"
    command = [sys.executable, "-m", "ortpatch", "record", "--", *app(program, "plain")]
    *runs, private = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert len(runs) == 90
    assert Path(private).parent.name[:9] == "ortpatch-"
    shutil.rmtree(Path(private).parent)


@pytest.mark.parametrize(("number", "send"), [(signal.SIGHUP, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_closed_terminal_or_sigterm_keeps_the_recording(app, number, send):
    program = "use(session('plain.onnx')); print('ready', flush=True); import time; time.sleep(60)"
    command = [*RECORD, *app(program, "plain")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:
        assert b"ready\n" in child.stdout
        send(child.pid, number)
    assert child.returncode == 128 + number
    assert lengths() == [[10, 11, 12]]


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_the_program_gets_each_signal_once(send):
    program = """
import signal, sys
wanted = [signal.SIGINT, signal.SIGTERM]; signal.pthread_sigmask(signal.SIG_BLOCK, wanted); print(flush=True)
print(signal.sigwait(wanted), signal.sigtimedwait(wanted, 0.4))"""
    command = [*RECORD, sys.executable, "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:
        child.stdout.readline()
        send(child.pid, signal.SIGINT)
        assert child.stdout.read() == b"2 None\n"


def test_a_process_that_outlives_the_program_is_named_and_not_harmed(ortpatch):
    os.mkfifo("go")
    os.mkfifo("printed")
    counted = ortpatch(
        "count", "--json", "--", "sh", "-c", "(read _ < go; /bin/echo $LD_PRELOAD > printed 2>&1) &"
    ).json
    Path("go").write_text("\n")
    (library,) = Path("printed").read_text().splitlines()
    shutil.rmtree(Path(library).parents[1])
    (warning,) = counted["warnings"]
    assert "left processes running" in warning


def test_memory_that_ort_has_copied_is_not_read_again(ortpatch, app, on_null_device):
    program = """
import ctypes, mmap
made, memory = session("plain.onnx"), mmap.mmap(-1, 1 << 20)
bound = made.io_binding(); bound.bind_output("y")
bound.bind_input("x", "cpu", 0, np.float32, (1, 8, 20), np.frombuffer(memory, "f").ctypes.data)
ctypes.CDLL(None).mprotect(ctypes.c_void_p(np.frombuffer(memory, "f").ctypes.data), 1 << 20, 0)
made.run_with_iobinding(bound)
"""
    assert ortpatch("record", "--", *on_null_device, *app(program, "plain"), "cuda").status == 0
    assert lengths() == [[20]]


def test_a_full_disk_gives_a_shorter_recording_that_says_so(ortpatch, app, monkeypatch):
    def write_text(file, text, is_ours, write=outputs.write_text):
        if len(text) > 1200:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, text, is_ours)

    monkeypatch.setattr(outputs, "write_text", write_text)
    made = ortpatch("record", "--json", "--", *app("use(session('plain.onnx'), range(10, 90))", "plain")).json
    assert lengths() == [list(range(10, 30))]
    assert other_warnings(made["warnings"]) == [
        "The disk had no room for the whole program, so only its first 20 runs are kept."
    ]


WORKERS = """
import glob, socket, subprocess
def as_nobody(): os.setgroups([]); os.setgid(65534); os.setuid(65534)
content = open("plain.onnx", "rb").read()
early = session(content)
for number, make in enumerate([lambda: early, lambda: early, lambda: session(content)]):
    if not os.fork():
        as_nobody(); use(make(), range(10 * number + 10, 10 * number + 13)); os._exit(0)
    os.wait()
# A stranger knows the folder, and the name that the socket is bound to, but not the environment.
folder = os.path.dirname(os.environ.get("ORTPATCH_WATCH", "/nowhere/at all"))
look = 'ls "$0" 2>/dev/null; grep -o "$0/private.*" /proc/net/unix; ls "$0/socket" 2>/dev/null; touch "$0/x" 2>/dev/null && echo wrote'
print(subprocess.run(["sh", "-c", look, folder], preexec_fn=as_nobody, stdout=subprocess.PIPE).stdout)
"""


@as_root
def test_workers_that_change_user_are_recorded_and_others_are_kept_out(ortpatch, app):
    assert unchanged(ortpatch, app(WORKERS, "plain")).out.endswith("b''\n")
    assert lengths() == [[10, 11, 12], [20, 21, 22], [30, 31, 32]]


@as_root
def test_a_worker_that_starts_as_another_user_is_counted(ortpatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # The tests' own folders are closed to it.
        Path(folder).chmod(0o755)
        source = "__attribute__((weak)) int cudaGetDeviceProperties(void *, int); int main() { char p[4096]; return cudaGetDeviceProperties(p, 0); }"
        flags = ["-o", f"{folder}/worker", "-xc", "-"]
        subprocess.run(["cc", "-fPIE", "-pie", *flags], input=source.encode(), check=True)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", f"{folder}/worker"]
        finished = ortpatch("count", "--null", "1.28.0", "--json", "--", *nobody)
    assert finished.status == 0
    assert finished.json["queries"] == 1
    assert "ld.so" not in finished.err


def test_count_files_no_plan_of_a_process_that_has_no_agent(ortpatch, app, real_ort):
    command = app("use(session('plain.onnx'))", "plain")
    script = f'"$@"; PYTHONPATH={real_ort.root} "$@"; unset LD_PRELOAD; "$@"'
    counted = ortpatch(
        "count", "--null", "1.28.0", "--json", "--", "sh", "-c", script, "-", *command, "cuda"
    ).json
    assert (counted["plans"], counted["startup"], counted["shape_changes"]) == (12, None, None)
    assert "loaded ORT and was not counted" in counted["warnings"][-1]


def test_count_names_the_options_that_ort_dropped(ortpatch, app):
    program = """
asked = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})]
use(ort.InferenceSession("plain.onnx", providers=asked))
"""
    counted = ortpatch("count", "--null", "1.28.0", "--json", "--", *app(program, "plain")).json
    assert counted["shape_changes"]["plans"] == 4
    assert counted["settings"] == [
        {"sessions": 1, "options": {}, "variables": {}},
    ]
    assert [w.partition("In force: ")[2] for w in counted["warnings"][:-1]] == [
        "cudnn_conv_algo_search=EXHAUSTIVE."
    ]


def test_a_signature_in_a_models_file_name_is_not_recorded(ortpatch, app):
    command = app("use(session('plain.onnx?sig=SECRET'), [9, 10])", "plain")
    Path("plain.onnx").rename("plain.onnx?sig=SECRET")
    assert ortpatch("record", "--", *command).status == 0
    assert "SECRET" not in Path("recording/recording.json").read_text()
