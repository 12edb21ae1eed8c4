"""Made-up results, for testing what is concluded from them."""

import random

from ortpatch.formats.results import BuildRecord, Invocation, Machine, Output, Result, Results, Sample, Timing

MACHINE = Machine(id="m", system="Linux", cpu="a CPU", python="3.12", gpu="a GPU", driver="580")


def sample(ms=10.0, queries=0, plans=77, output="same", sketch=0.0, from_cpu=(), **place):
    timing = Timing(
        session_ms=99, first_run_ms=50, run_ms=[ms] * 20, user_ms=ms, system_ms=1, query_ms=queries * 0.02
    )
    outputs = [Output(sha256=output, shapes=[[4]], sketch=[sketch], from_cpu=from_cpu)] * 20
    return Sample(queries=[queries] * 20, plans=[plans] * 20, timing=timing, outputs=outputs, **place)


def result(build, samples, run="r", workload="fastconformer", pattern="unique", device="gpu"):
    counts = {"queries": sum(samples[0].queries), "plans": sum(samples[0].plans)}
    return Result(
        run=run,
        build=build,
        workload=workload,
        pattern=pattern,
        device=device,
        status="ok",
        runs=20,
        tolerance=1e-3 if samples[0].outputs and samples[0].outputs[0].from_cpu else None,
        samples=samples,
        **counts,
    )


def document(results, *builds, run="r", device="gpu"):
    records = [BuildRecord(**build) for build in builds]
    invocation = Invocation(
        id=run,
        started="then",
        command="ortpatch matrix",
        ortpatch="0",
        device=device,
        machine=MACHINE,
        builds=records,
    )
    return Results(results=results, invocations=[invocation])


def pair(
    ratio=1.0,
    noise=0.01,
    clock=lambda order: 1,
    seed=0,
    rounds=5,
    names=("stock", "patched"),
    workloads=1,
    run="r",
):
    """A regressed baseline and a clean build that takes `ratio` of its time, in interleaved rounds."""
    jitter, results = random.Random(seed), []
    for workload in range(workloads):
        taken = {name: [] for name in names}
        lineup = [(names[0], 1, False), (names[1], ratio, False), (names[0], 1, True)]
        for order in range(3 * rounds):
            name, factor, control = lineup[(order + order // 3) % 3]
            ms = 100 * factor * clock(order) * jitter.lognormvariate(0, noise)
            taken[name].append(
                sample(ms, 77 if name == names[0] else 0, round=order // 3, order=order, control=control)
            )
        results += [result(name, samples, run, f"model{workload}") for name, samples in taken.items()]
    builds = (
        {"name": names[0], "expect": "regressed"},
        {"name": names[1], "expect": "clean", "baseline": names[0]},
    )
    return document(results, *builds, run=run)
