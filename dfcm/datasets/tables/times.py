"""Times and durations as integer ticks, so that comparisons keep their full resolution."""

import re
from collections.abc import Sequence

import pyarrow as pa

from dfcm.formats.text.cells import is_iso_date

_ZONE = re.compile(r"(?<=:\d\d)(\.\d+)?\s?(Z|[-+]\d\d(:?\d\d)?)$")
_DECIMAL_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def has_time_zone(text: str) -> bool:
    return bool(_ZONE.search(text))


def remove_time_zone(text: str | None) -> str | None:
    return text and _ZONE.sub(r"\1", text)


def parse_times(texts: Sequence[str | None], zone: str | None = None) -> pa.Array:
    """Parse ISO 8601 times. One without a time zone is in `zone`, or else in UTC."""
    import pandas as pd

    for text in (text for text in texts if text and not is_iso_date(text)):
        raise ValueError(f"{text[:40]!r} is not a date such as 2024-01-31.")
    if zone:
        stamps = map(pd.Timestamp, texts)
        zoned = (x if x.tz else x.tz_localize(zone, True, "shift_forward") for x in stamps)
        texts = [stamp.isoformat() for stamp in zoned]
    return pa.array(pd.to_datetime(pd.Series(texts, dtype=object), format="ISO8601", utc=True))


def parse_duration(text: str) -> pa.Array:
    """Parse a duration with units, such as `90 min`, as an array of length 1."""
    import pandas as pd

    if re.fullmatch(r"[-+\d.]+", text):
        raise ValueError(f"{text!r} has no unit.")
    return pa.array(pd.to_timedelta([re.sub(r"^\d+:\d\d$", r"\g<0>:00", text)]))


def get_ticks(times: pa.Array) -> tuple[pa.Array, int]:
    """Return dates, timestamps or durations as int64 ticks of 10**-digits seconds, and digits."""
    times = times.cast(pa.timestamp("ms")) if pa.types.is_date(times.type) else times
    times = times.cast(pa.time64("ns")) if pa.types.is_time(times.type) else times
    return times.cast(pa.int64()), _DECIMAL_DIGITS[times.type.unit]
