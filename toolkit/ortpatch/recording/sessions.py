"""Where and how a program's session ran, and how much of that a replay can repeat."""

import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from ortpatch.recording import schema
from ortpatch.recording.agent.ortpatch_agent import UNREPEATED_VARIABLES
from ortpatch.support.records import Record

CUDA = "CUDAExecutionProvider"
_BOOLEANS = {"True": "1", "true": "1", "False": "0", "false": "0"}


class Placement(IntEnum):
    """A replay takes only the sessions whose placement is the highest in their program. So a model that is
    kept on the CPU beside others on CUDA is left out, and a program with no GPU can still be recorded."""

    CPU = 0
    FELL_BACK = 1  # It asked for CUDA, and did not get it.
    ON_CUDA = 2


class SessionNote(Record):
    """What the agent saw as a session started."""

    id: str
    model: str
    package: Path
    version: str
    # Providers in order, with their options: as the program asked, as ORT's Python passed them on, and as the
    # session itself reports them.
    requested: dict[str, dict[str, object]]
    passed: dict[str, dict[str, object]]
    active: dict[str, dict[str, object]]
    variables: dict[str, str]  # Those of the environment that bear on planning.
    deterministic: bool
    disables_optimizers: bool

    @property
    def placement(self) -> Placement:
        if CUDA in self.active:
            return Placement.ON_CUDA
        return Placement.FELL_BACK if CUDA in self.requested else Placement.CPU

    @property
    def ahead_of_cuda(self) -> list[str]:
        """The providers that choose their nodes before CUDA does."""
        providers = list(self._providers)
        ahead = providers[: providers.index(CUDA)] if CUDA in providers else []
        return [name if re.fullmatch(r"\w{1,40}", name) else "another provider" for name in ahead]

    @property
    def options(self) -> dict[str, str]:
        """The planning options that were in force on CUDA, or else those that the program asked for.

        A default is kept only if the program named it, since another release may not know that option."""
        named = (self.passed if CUDA in self.active else self.requested).get(CUDA, {})
        values = named | self._providers.get(CUDA, {})
        options = {}
        for name, default in schema.DEFAULT_OPTIONS.items():
            text = str(values.get(name, default))
            text = _BOOLEANS.get(text, text)
            if name in named or text != default:
                options[name] = text
        return options

    def recorded(self, runs: list[int]) -> schema.Session:
        return schema.Session(
            options=_storable(self.options),
            variables=self._repeated_variables,
            deterministic=self.deterministic,
            runs=runs,
        )

    def differences(self, model: str) -> Iterator[str]:
        """A warning for each way in which a replay will not run as this session did."""
        if self.placement == Placement.CPU:
            yield "No session asked for CUDA, and a replay runs them all there. --option sets its options."
        for provider in self.ahead_of_cuda:
            yield f"{model} has {provider} ahead of CUDA, and a replay gives all of its nodes to CUDA."
        if str(self._providers.get(CUDA, {}).get("enable_cuda_graph")).lower() in ("1", "true"):
            yield f"{model} runs as a CUDA graph, and its replay does not."
        if self.disables_optimizers:
            yield f"Some of ORT's optimizers are off for {model}, and its replay assumes that they are on."
        repeated = _storable(self.options) | self._repeated_variables
        for name in self.options | self.variables:
            if name not in repeated:
                yield f"{model} ran with a setting of {name} that its replay leaves out."

    @property
    def _providers(self) -> dict[str, dict[str, object]]:
        return self.active if CUDA in self.active else self.requested

    @property
    def _repeated_variables(self) -> dict[str, str]:
        return _storable({k: v for k, v in self.variables.items() if k not in UNREPEATED_VARIABLES})


def _storable(settings: dict[str, str]) -> dict[str, str]:
    """Any other value may be a path, an address or a secret."""
    return {name: value for name, value in settings.items() if re.fullmatch(schema.SETTING, value)}
