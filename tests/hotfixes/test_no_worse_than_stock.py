"""What `hotfix --install` must not cost: an owner, a clean uninstall, or a way in which the provider loads."""

import errno
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import ortpatch as api
from fakes import installs, toy_ort
from fakes.installs import contents, unlisted, untrue
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.ort import elf, installed, patchelf, repair_files, swapping

INSTALL = ("hotfix", "--install", "--env", "env")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
NOBODY = 65534
# Loads libraries in the given order, binding everything at once. Prints whether it runs in secure mode.
LOADER = """
#include <dlfcn.h>
#include <stdio.h>
#include <sys/auxv.h>
int main(int count, char **names) {
  for (int i = 1; i < count; i++) if (!dlopen(names[i], RTLD_NOW)) return puts(dlerror()), 1;
  printf("%lu\\n", getauxval(AT_SECURE));
  char line[4096];
  for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) fputs(line, stdout);
}"""


@pytest.fixture
def site(tmp_path):
    return installs.with_toy(tmp_path)


@pytest.fixture
def load(tmp_path):
    """Its program finds NVIDIA's libraries by a DT_RPATH of its own, as conda's Python does."""
    toy_ort.provider(tmp_path)
    flags = ["-ldl", f"-Wl,--disable-new-dtags,-rpath,{tmp_path}/stubs"]
    subprocess.run(["cc", "-o", "loader", "-xc", "-", *flags], input=LOADER.encode(), check=True)

    def run(*providers):
        finished = subprocess.run(["./loader", *providers], capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout
        return finished.stdout

    return run


def kills(site, action):
    """A copy of the site from before each step of `action`, which is what a kill there would leave."""
    copies = []

    def after_copying(step):
        def wrapped(*arguments, **more):
            if any(str(site) in str(argument) for argument in arguments):
                copies.append(shutil.copytree(site, Path(f"kills/{len(copies)}").absolute(), symlinks=True))
            return step(*arguments, **more)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "link"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        action()
    return list({str(contents(copy)): copy for copy in copies}.values())


@pytest.mark.parametrize("work", ["install", "replace", "undo", "no backup"])
def test_a_kill_at_any_step_leaves_an_ort_that_loads_and_goes_cleanly(ortpatch, site, load, work):
    stock = contents(site)
    if work == "replace":
        installs.repair_as_0_1_0(site)
    elif work != "install":
        ortpatch(*INSTALL)
    call = {"undo": ("hotfix", "--undo", site), "no backup": (*INSTALL, "--no-backup")}.get(work, INSTALL)
    left = kills(site, lambda: ortpatch(*call))
    assert len(left) >= 4
    for killed in left:
        load(killed / toy_ort.PROVIDER)
        assert unlisted(killed) == set()
        again = shutil.copytree(killed, Path(f"{killed}-again"))
        InPlace(installed.at(again)).recover()
        assert unlisted(again) == set()
        assert untrue(again) == []
        if work != "no backup":
            assert ortpatch("hotfix", "--undo", killed).status == 0
            assert contents(killed) == stock
    if work in ("install", "replace"):
        for again in (f"{killed}-again" for killed in left[3::5]):
            assert ortpatch("hotfix", "--install", again).status == 0
            assert ortpatch("inspect", again, "--expect", "clean", "--json").json["outdated"] is False
            assert ortpatch("hotfix", "--undo", again).status == 0
            assert contents(again) == stock


def test_a_record_is_replaced_when_the_temporary_folder_is_on_another_disk(ortpatch, site, monkeypatch):
    stock = contents(site)
    replace = os.replace

    def on_one_disk(source, target):
        if Path(target).is_relative_to(site) and not Path(source).is_relative_to(site):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", on_one_disk)
    assert ortpatch(*INSTALL).status == 0
    assert untrue(site) == []
    assert unlisted(site) == set()
    assert ortpatch("hotfix", "--undo", site).status == 0
    assert contents(site) == stock


@needs_root
def test_files_keep_their_owner_and_mode(ortpatch, site):
    def states():
        return {(s.st_uid, s.st_gid, s.st_mode & 0o77) for s in map(Path.stat, site.rglob("*"))}

    subprocess.run(f"chown -R {NOBODY}:4242 . && chmod -R g=r,o= .", shell=True, cwd=site, check=True)
    for call in (INSTALL, ("hotfix", "--undo", site)):
        assert ortpatch(*call).status == 0
        assert states() == {(NOBODY, 4242, 0o40)}


@pytest.mark.parametrize(("mode", "status"), [(0o640, 3), (0o644, 0)])
def test_a_user_who_cannot_keep_the_owner_shuts_nobody_out(ortpatch, site, monkeypatch, mode, status):
    def refused(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    (site / toy_ort.PROVIDER).chmod(mode)
    stock = contents(site)
    monkeypatch.setattr(os, "chown", refused)
    assert ortpatch(*INSTALL).status == status
    if status:
        assert contents(site) == stock
    else:
        assert contents(site) != stock


def test_the_lock_is_on_the_install_whatever_the_cache(site):
    class Waiting(api.Listener):
        def note(self, text):
            if "Waiting for another run" in text:
                seen.append(contents(site))
                release.set()

    def hold():
        with swapping.locked(site / "onnxruntime/capi"):
            held.set()
            release.wait(60)

    stock = contents(site)
    seen = []
    held = threading.Event()
    release = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    with api.listening(Waiting()):
        assert api.hotfix(install=True, env="env").installed
    assert seen == [stock]


def test_a_bundling_package_gets_a_true_record(ortpatch, tmp_path):
    site = installs.environment()
    folder = installs.bundle(tmp_path, site)
    stock = contents(site)
    assert ortpatch("hotfix", "--install", folder).status == 0
    assert untrue(site) == []
    assert unlisted(site) == set()
    assert contents(site) != stock
    assert ortpatch("hotfix", "--undo", folder).status == 0
    assert contents(site) == stock


def test_it_loads_in_a_moved_environment_and_from_the_helper_alone(ortpatch, site, load):
    ortpatch(*INSTALL)
    moved = site.rename(Path("moved: here").absolute())
    repair_files.helpers_in(moved / "onnxruntime/capi")[1].unlink()
    assert f"{moved}/onnxruntime/capi/{repair_files.HELPER}" in load(moved / toy_ort.PROVIDER)


@pytest.mark.parametrize("tag", [["--force-rpath"], []], ids=["DT_RPATH", "DT_RUNPATH"])
def test_a_run_path_keeps_its_kind_and_its_order(ortpatch, site, tag):
    provider = site / toy_ort.PROVIDER
    patchelf.run("--set-rpath", "/one:/two", *tag, provider)
    ortpatch(*INSTALL)
    linkage = elf.linkage(provider)
    assert linkage.runpath == ["/one", "/two", "$ORIGIN"]
    assert linkage.has_runpath_tag is (not tag)


@needs_root
def test_it_loads_in_a_set_group_id_program(ortpatch, site, load):
    ortpatch(*INSTALL)
    os.chown("loader", 0, NOBODY)
    Path("loader").chmod(0o2755)
    if load().startswith("0"):
        pytest.skip("set-group-ID has no effect on this disk")
    assert repair_files.HELPER in load(site / toy_ort.PROVIDER)


def test_each_of_two_orts_in_a_process_gets_its_own_library(ortpatch, site, load, tmp_path):
    old = installs.with_toy(tmp_path, "old")
    installs.repair_as_0_1_0(old)
    twelve = installs.with_toy(tmp_path / "12", "twelve", major=12)
    shutil.copy(next(tmp_path.glob("12/*/stubs/libcudart.so.12")), tmp_path / "stubs")
    for name in ("env", "twelve"):
        ortpatch("hotfix", "--install", "--env", name)
    for order in ((old, site, twelve), (twelve, site, old)):
        mapped = load(*(packages / toy_ort.PROVIDER for packages in order))
        for packages in order:
            assert f"{packages}/onnxruntime/capi/{repair_files.HELPER[:-3]}" in mapped
