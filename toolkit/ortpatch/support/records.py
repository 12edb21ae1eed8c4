"""The frozen record that formats, values and answers are made of."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ortpatch.support.errors import InputError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True, defer_build=True)


class Versioned(Record):
    format: Literal[1] = Field(1, alias="schema")

    @classmethod
    def from_file(cls, file: Path, what: str, cure: str) -> Self:
        """For a file that the user names, and may have cut short or mistaken for another."""
        try:
            return cls.model_validate(json.loads(file.read_bytes()))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            if error["loc"] == ("schema",) and isinstance(error["input"], int):
                newest = cls.model_fields["format"].default
                raise InputError(
                    f"{file} has schema {error['input']!r:.20}, and this ortpatch reads up to {newest}.",
                    "Upgrade ortpatch.",
                ) from None
            why = f"{'.'.join(map(str, error['loc'])):.80}: {error['msg']}".removeprefix(": ")
        except (ValueError, RecursionError):
            why = "it is not whole JSON"
        raise InputError(f"{file} is damaged, or is not {what} ({why}).", cure)
