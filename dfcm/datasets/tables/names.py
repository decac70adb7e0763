"""The evidence that a column's name gives of an identifier, a code or a time, by whole words."""

import enum
import itertools
import re
import unicodedata
from typing import NamedTuple


class Evidence(enum.IntEnum):
    """The strength of a name's evidence. Weaker names need stronger evidence from the values."""

    NONE = 0
    WEAK = 1
    STRONG = 2


class NameEvidence(NamedTuple):
    """The evidence for each type of column that is not a measurement."""

    identifier: Evidence = Evidence.NONE
    counter: Evidence = Evidence.NONE
    code: Evidence = Evidence.NONE
    year: Evidence = Evidence.NONE
    time: Evidence = Evidence.NONE


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The subject of a name precedes these: `hours_per_year` is hours, and `year_of_birth` a year.
_PREPOSITIONS = _parse_words("of per to in by for from since until after before over pro")
_QUANTITIES = _parse_words(
    "age amount amt average avg balance cost count cnt days distance duration hours income length "
    "mean median minutes n pct percent price profit qty quantity rate ratio revenue salary sales "
    "score seconds size spend sum total value volume weight years"
)
# Entities that are labeled by a number, as in `order_number`, in contrast to `copy_number`.
_ENTITIES = _parse_words(
    "account acct agent application area article badge batch book booking branch brand building "
    "business campaign card case category city claim class client company contract country county "
    "course cust customer day department dept device district doc document driver emp employee "
    "event file flight gender geo group house household id invoice item job licence license line "
    "listing loan location lot member merchant model month movie object order part passenger "
    "patient payment permit person photo plant player policy post product project quarter race "
    "reason receipt record ref reference reg region registration request respondent room route "
    "row run sample school seat security sensor seq sequence serial session shop site source "
    "state station status store student subject supplier team ticket tracking tract train "
    "transaction trial trip type unit user vehicle vendor version video visit ward week zone"
)
_ID_WORDS = _parse_words("id ids uid uuid guid")
# English words that end in "id", unlike `userid`.
_is_ordinary_word = re.compile(
    r".*(aid|oid|uid|acid|lipid|solid|valid|oxid|chlorid|hybrid)|bid|kid|lid|mid|grid|humid|rapid"
    r"|covid|aphid|orchid|pyramid|plasmid|.*matid|madrid|arid|rigid|turbid|morbid|vivid"
).fullmatch
_CODE_WORDS = _parse_words(
    "zip zipcode postcode postalcode postal plz pincode fips sku isbn ean upc ssn phone telephone "
    "key code barcode"
)
_NUMBER_ABBREVIATIONS = _parse_words("no nr")
_NUMBER_WORDS = _NUMBER_ABBREVIATIONS | _parse_words("num number cd")
_COUNTER_WORDS = _parse_words("no nr num number index idx row key level #")
_is_year_word = re.compile(
    r"(?!years|yearly)year.*|.*(year|jahr)|yr|fy|yob|année|anno|año|vintage|season"
).fullmatch
_is_time_word = re.compile(
    r"date.*|(?!(up|candi|vali|man)date$).*date|.*(datum|timestamp)|epoch|created|updated"
    r"|modified|birthday|ts|dt|dob|fecha"
).fullmatch
# Events, whose values may be times: `built`, `last_login`, `published`.
_is_event_word = re.compile(
    r"(?!(life|run|up|down|over|air)time$).*(time|stamp)|time.*|.{2,}[^e]ed|t|at|on|when|day|period"
    r"|moment|built|born|birth|seen|sold|sent|since|start|end|begin|due|login|logon|signup|visit"
    r"|release|launch|expiry|expires|cohort|edition|utc|unix|zeit|purchase|check(in|out)"
    r"|graduation|construction|creation|publication|registration|admission|acquisition"
).fullmatch


def split_words(name: str) -> list[str]:
    """Split at punctuation, digits and changes of case, ignoring units in brackets.

    >>> split_words("orderDate2 (UTC)")
    ['order', 'Date']
    """
    name = re.sub(r"(?<=\w)\s*[(\[].*", "", unicodedata.normalize("NFC", name))
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+|#", name)


def _to_evidence(is_strong: object, is_weak: object) -> Evidence:
    return Evidence.STRONG if is_strong else Evidence.WEAK if is_weak else Evidence.NONE


def _find_subject(words: list[str]) -> list[str]:
    first, *others = map(str.casefold, words or [""])
    return [first, *itertools.takewhile(lambda word: word not in _PREPOSITIONS, others)]


def is_quantity_name(name: str) -> bool:
    """Whether a name, such as `unit_price`, says that its column is a measurement."""
    return _find_subject(split_words(name))[-1] in _QUANTITIES - {"n", "count"}


def assess_name(name: str) -> NameEvidence:
    subject = _find_subject(words := split_words(name))
    first, last = subject[0], subject[-1]
    is_count = last in _NUMBER_WORDS and len(subject) < len(words)  # `number_of_rooms`
    # `price_id` is an id, but `id_count` and `total_time` are quantities.
    is_quantity = not _QUANTITIES.isdisjoint(subject)
    if is_count or last in _QUANTITIES:
        return NameEvidence()

    has_id_suffix = last.endswith("id") and not _is_ordinary_word(last)
    is_id = last in _ID_WORDS or (first in _ID_WORDS and not is_quantity) or first == "unnamed"
    is_label = last in _NUMBER_WORDS and len(subject) > 1 and subject[-2] not in _QUANTITIES
    # In `gas_NO`, the capitals mark a chemical formula.
    is_abbreviation = last in _NUMBER_ABBREVIATIONS and (words[-1] != "NO" or name.isupper())
    is_code = (
        last in _CODE_WORDS
        or has_id_suffix
        or (is_label and (is_abbreviation or subject[-2] in _ENTITIES | _CODE_WORDS))
        or any(last[: -len(end)] in _ENTITIES for end in ("id", "no") if last.endswith(end))
    )
    is_counter = last in _COUNTER_WORDS and not is_quantity
    is_event = any(map(_is_event_word, subject))
    has_year, has_time = (any(map(test, subject)) for test in (_is_year_word, _is_time_word))
    # `YearBuilt` and `order_date` name a time. `season_points` and `created_tickets` only hint.
    qualifiers = set(itertools.filterfalse(_is_year_word, subject)) - _ENTITIES
    is_year = has_year and all(map(_is_event_word, qualifiers))
    is_time = has_time and (_is_time_word(last) or not first.endswith("ed"))
    is_time = is_time or (last == "at" and len(subject) > 1)
    return NameEvidence(
        identifier=_to_evidence(is_id, has_id_suffix),
        counter=_to_evidence(is_counter and len(subject) == 1, is_counter),
        code=_to_evidence(is_code, is_label),
        year=_to_evidence(is_year, has_year or ((is_event or is_time) and not is_quantity)),
        time=_to_evidence(is_time, is_event and not is_quantity),
    )
