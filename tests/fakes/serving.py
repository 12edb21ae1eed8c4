"""Runs in a worker: a server that starts a thread for each request, as Flask does."""

import threading

from ortpatch.measure.worker import stress


def serve(job, spec, lengths):
    """For each request, how many heuristics cuDNN was asked and how many plans it built."""
    counter = stress.load(job)
    session = stress.session_for(job, spec)
    counts, threads = [], []
    finished = threading.Event()

    def answer(length, answered):
        before = counter.read()
        stress.run(session, length)
        after = counter.read()
        counts.append((sum(after.search_modes) - sum(before.search_modes), after.plans - before.plans))
        answered.set()
        finished.wait()  # Or a later thread might get this one's id, and ORT would give it the same handle.

    for length in lengths:
        answered = threading.Event()
        threads.append(threading.Thread(target=answer, args=(length, answered), daemon=True))
        threads[-1].start()
        assert answered.wait(60)
    finished.set()
    for thread in threads:
        thread.join()
    return counts
