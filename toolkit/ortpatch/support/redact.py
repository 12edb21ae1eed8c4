"""Keeps credentials in URLs out of logs, provenance and reports."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w.-]{0,40}(?:token|key|sig|secret|pass|auth|cred)[\w.-]*=)[^&\s'\"\\]+"
)
_CCACHE_TOKEN = re.compile(r"(bearer-token=)[^|\s'\"]+")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+/t/)[^/\s'\"\\]+")


def redact(text: str) -> str:
    text = _USER_INFO.sub("***@", _CCACHE_TOKEN.sub(r"\1***", text))
    return _CONDA_TOKEN.sub(r"\1***", _SECRET_PARAMETER.sub(r"\1***", text))
