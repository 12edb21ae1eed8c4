"""How reports name builds and workloads, and write numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from ortpatch.formats.levels import Level
from ortpatch.formats.results import ConformanceCase, Result

CaseKey = tuple[str, str, tuple[tuple[str, str], ...], str]


class Configured(Protocol):
    """A result or a comparison."""

    @property
    def workload(self) -> str: ...

    @property
    def options(self) -> dict[str, str]: ...


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def listed(items: Iterable[str]) -> str:
    *others, last = list(items) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def cases_in_words(cases: Sequence[ConformanceCase]) -> str:
    words = {"pass": "passed", "fail": "failed", "ran": "reached cuDNN, outputs unchecked"}
    statuses = Counter(words.get(case.status, f"skipped ({case.detail})") for case in cases)
    return ", ".join(f"{count} {word}" for word, count in statuses.items())


def case_key(result: Result) -> CaseKey:
    return result.workload, result.pattern, tuple(sorted(result.options.items())), result.device


def build_label(result: Result) -> str:
    return f"{result.build} on CPU" if result.device == "cpu" else result.build


def install_command(level: Level) -> str:
    flag = "" if level == "queries" else f" --{level}"
    return f"`ortpatch hotfix --install{flag}`"


def options_in_words(options: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in options.items())


def varying_options(items: Sequence[Configured]) -> dict[int, dict[str, str]]:
    """By `id` of the item: its options that have other values elsewhere in its workload."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for item in items:
        for name, value in item.options.items():
            values[item.workload, name].add(value)
    return {
        id(item): {
            name: value for name, value in item.options.items() if len(values[item.workload, name]) > 1
        }
        for item in items
    }


def workload_labels(items: Sequence[Configured]) -> dict[int, str]:
    """By `id` of the item."""
    varying = varying_options(items)
    return {id(item): f"{item.workload} {options_in_words(varying[id(item)])}".strip() for item in items}
