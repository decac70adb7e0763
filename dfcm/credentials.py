"""Redaction of credentials in messages and saved files."""

import re
from typing import Any


def _redact_url(scheme: str, rest: str) -> str:
    before_query, *query = re.split("[?#]" if scheme.startswith("http") else r"\?", rest)
    authority = re.split("[/?#]", rest)[0]
    # A password may contain any character, so a colon not followed by a port may start one.
    has_user = "@" in authority or re.match(r"[^:[]*:(?!\d*$)", authority)
    if has_user and any("@" in part for part in query):
        return f"{scheme}://…"
    user_info, _, address = before_query.rpartition("@")
    if user_info and not has_user:  # what looks like a port may be the start of a password
        address = f"…{address}" if ":" in authority else before_query
    return f"{scheme}://{address}"


def redact_credentials(url: str) -> str:
    """Remove the user, password and query from a URL. A local path is returned unchanged.

    >>> redact_credentials("https://me@example.org:secret@host/my table.csv?token")
    'https://host/my table.csv'
    """
    url = re.sub(r"^(https?|s3|gs):/(?!/)", r"\1://", url)  # pathlib collapses the //
    # fsspec chains URLs, as in zip://table.csv::https://host/tables.zip.
    parts = (part.partition("://") for part in re.split(r"::(?=\w+://)", url))
    return "::".join(_redact_url(a, b) if is_url else a for a, is_url, b in parts)


class StorageOptions(dict[str, Any]):
    """Options for fsspec. They may be credentials, so their repr shows only the keys."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "…"))
