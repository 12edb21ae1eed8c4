"""Target: the JSON that we store. That is results with their report, provenance, and an install's journal."""

import contextlib
import functools
import io
import json
from pathlib import Path

from fakes import installs, samples, toy_ort
from fuzz.damage import write
from ortpatch.api.report import report
from ortpatch.cache.store import Store
from ortpatch.formats.provenance import PatchRecord, Provenance
from ortpatch.formats.results import CASES, Check, ConformanceCase, Counts, Sample, Totals
from ortpatch.hotfixes import condition, installing, rewriting
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.hotfixes.library import Helper
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.ort import binary, installed, provenance, repair_files
from ortpatch.report import folders, rendering
from ortpatch.report.summary import summarize
from ortpatch.support.files import walk

FORMATS = Path(__file__).parents[1] / "formats"


def any_file(damage):
    damage.choice([_results, _results, _results, _results, _provenance, _journal])(damage)


def _timed(build, ms, queries, plans, pattern, **more):
    """Three rounds, and a control for stock."""
    totals = Totals(queries=queries, plans=plans)
    taken = []
    for order in range(6 if build == "stock" else 3):
        place = {"round": order % 3, "order": order, "control": order > 2}
        counts = {"attention": more.get("attention"), "startup": totals, "new_shape": totals}
        sample = samples.sample(
            ms + order / 100, queries, plans, str(order), 1 + order / 1e4, **place, **counts
        )
        timing = sample.timing.model_copy(update={"host_mb": 9.0, "gpu_mb": 9.0, "host_growth_mb": 9.0})
        taken.append(sample.model_copy(update={"timing": timing, "outputs": sample.outputs[:2]}))
    return samples.result(build, taken, pattern=pattern).model_copy(update={"convolutions": 77, **more})


@functools.cache
def documents():
    """Those that releases stored are of the null device. The others reach what is said of a GPU."""
    patch = PatchRecord(name="set-sm-version", sha256="0", status="applies")
    made = Provenance(
        ortpatch="0", key="k", route="whole", ort_version="1.28.0", provider_sha256="0", patches=[patch]
    )
    facts = {"ort_version": "1.28.0", "cudnn_frontend": "1.24.0", "cuda_major": 12}
    stock = {"name": "stock", "expect": "regressed", **facts}
    repaired = {"name": "repaired", "baseline": "stock", "expect": "clean", "provenance": made, **facts}
    repaired |= {"speed": "fastest", "max_plans": {"fastconformer": 8}}

    def both(pattern, **more):
        return [_timed("stock", 90, 77, 77, pattern, **more), _timed("repaired", 9, 0, 7, pattern, **more)]

    model = [*both("unique"), _timed("stock", 5, 0, 0, "fixed"), _timed("repaired", 5, 0, 0, "fixed")]
    recorded = both("recorded", source="recording", sessions=[21], options={"use_tf32": "0"})
    own_kernels = _timed("repaired", 3, 0, 0, "unique").samples
    attending = {"attention": Counts(queries=0, plans=20), "attention_nodes": 1, "own_kernels": own_kernels}
    cases = [ConformanceCase(name="one", status="pass", error=1e-6, tolerance=1e-3)]
    checked = [
        samples.result(name, [Sample(queries=[0], plans=[1], cases=cases)], "r", "precision", CASES)
        for name in ("stock", "repaired")
    ]
    made_up = [
        samples.document(results, stock, repaired).model_dump(mode="json")
        for results in (model, recorded, both("unique", **attending), [*checked, *model])
    ]
    made_up[-1]["invocations"][0]["checks"] = [Check(name="Loading", status="pass").model_dump()]
    released = [json.loads(file.read_bytes()) for file in sorted(FORMATS.glob("*/results.json"))]
    return made_up + [{key: old[key] for key in ("schema", "results", "invocations")} for old in released]


def _results(damage):
    write({folders.RESULTS: damage.json(damage.choice(documents()))})
    if damage.random() < 0.3:
        report([Path(folders.RESULTS)], Path("out"))
        report([Path("out")], None)
        return
    summary = summarize(report([Path(folders.RESULTS)], None))
    with contextlib.redirect_stdout(io.StringIO()):
        rendering.show(summary)


def _repair(folder):
    """Puts a repair into an installed toy. It is not proven, and its library is empty."""
    opened = binary.open_folder(folder, None)
    helper = Helper(REPAIRS["queries"].library(opened), toy_ort.library(Path("helper.so"), ""), "cc")
    Path("out").mkdir()
    return binary.open_folder(rewriting.apply(Store(Path("cache")), helper, opened, Path("out")), None)


@functools.cache
def _repaired_site():
    site = Path("first").absolute()
    installs.package(site, "onnxruntime_gpu", toy_ort.files(Path("parts")))
    InPlace(installed.at(site)).swap_in(_repair(site / "onnxruntime"))
    Path("out").rename("first-out")
    return {name: Path(entry).read_bytes() for name, entry in sorted(walk(site))}


def _site_with_damaged(damage, name):
    files = dict(_repaired_site())
    name = f"onnxruntime/capi/{name}"
    files[name] = damage.json(json.loads(files[name]))
    write(files, "site")
    return installed.at(Path("site"))


def _provenance(damage):
    install = _site_with_damaged(damage, provenance.FILE)
    condition.is_current(install.binary)
    condition.require_sound_provider(install.binary)
    assert provenance.read(_repair(install.folder)).library


def _journal(damage):
    install = _site_with_damaged(damage, repair_files.JOURNAL)
    if damage.random() < 0.5:
        InPlace(install).recover()
    installing.undo(install)
    assert not installed.at(Path("site")).binary.repair
