"""Keeps the secrets that a URL can hold out of logs, provenance and reports."""

import re

_START = r"(?:://|\bhttps?:/(?!/))"  # A URL that was taken for a path has lost one slash.
# The second form is a password with a / or a ? that its owner did not escape.
_USER_INFO = re.compile(rf"({_START})(?:[^/?\s]+@|[^/?:\s\[]+:(?!\d+[/?])\S*@)")
_CCACHE_TOKEN = re.compile(r"(bearer-token=)[^|\s'\"]+")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+/t/)[^/\s'\"\\]+")
# Each of these two leaves the punctuation that follows a URL in a sentence.
_QUERY = re.compile(rf"""({_START}[^\s?"]*|[\w/](?=\?[\w.%-]+=))\?[^\s"\\]*[^\s"\\.,:;')]""")
_AFTER_HOST = re.compile(rf"""({_START})(?:\*\*\*@)?([^/?#\s'"]*)(?:\S*[^\s".,:;')])?""")
# pip's HTTP library, urllib3, gives a request's path apart from its host.
_REQUEST_PATH = re.compile(r"(connection broken by .*?': |with url: )/\S*")


def without_credentials(text: str) -> str:
    text = _USER_INFO.sub(r"\1***@", _CCACHE_TOKEN.sub(r"\1***", text))
    return _CONDA_TOKEN.sub(r"\1***", text)


def redact(text: str) -> str:
    """Each URL loses its credentials, and its query, as any parameter may be a signature."""
    return _QUERY.sub(r"\1?***", without_credentials(text))


def hosts_only(text: str) -> str:
    """Each URL loses its path too. This is for text that may name an index, whose path can hold a token."""
    return _REQUEST_PATH.sub(r"\1***", _AFTER_HOST.sub(r"\1\2", redact(text)))
