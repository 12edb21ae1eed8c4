"""Stored text that may hold a URL. It is cleaned when it is read too, as earlier releases stored more."""

from typing import Annotated

from pydantic import AfterValidator

from ortpatch.support.redact import hosts_only, redact

Redacted = Annotated[str, AfterValidator(redact)]
# A message may quote any program, so there is no telling which of its URLs are an index's.
Message = Annotated[str, AfterValidator(hosts_only)]
