"""Translation of the command-line options in a message to Python parameters.

All code writes messages with the command line's spelling. An option's value is recognized if it
follows ``=``, is quoted, is a number or one of the option's choices, or is a column name that ends
the clause. Options that no Python call can trigger, such as ``--resume``, have no translation.
"""

import re

_RENAMED = {"c": "n_clusters", "clusters": "n_clusters", "fuzziness": "m", "seed": "random_state"}
_RENAMED |= {"where": "filters", "weights": "sample_weight"}
_PARAMETERS = (
    "m|init|n-init|solver|stop|tol|max-iter|scale|log|categories|missing|outliers|variant|metric"
    "|noise-distance|kernel-width|shrinkage|attraction|stability|pca|memory-limit|storage-options"
    "|spatial|mask|stack"
)
_READ_OPTIONS = (
    "columns|exclude|codes|truth|terms|na-values|delimiter|decimal|header|skip-rows|drop-lines"
    "|sheet|encoding|scratch|worker-timeout"
)
_SWITCHES = ("header", "stack", "stability")
_CHOICE = (
    r"(?:auto|all|none|mestimate|standard|minmax|robust|rank|rows|partial|drop|error|aside|keep"
    r"|fast|classic|euclidean|cosine|nearest|omit|use|truth|random(?:-memberships)?|k-means\+\+"
    r"|centers(?:-squared)?|objective|memberships-\w+|fcm|pfcm|gath-geva|gustafson-kessel|kernel"
    r"|noise|possibilistic|tab|space)(?![\w-])"
)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_CLAUSE_END = r"(?=[.,;)`]*(?:$|\s))"
_VALUE = (
    rf"{_QUOTED}|{_CHOICE}(?: or {_CHOICE})?|(?:(?<==)|(?=-?\d))\S+?{_CLAUSE_END}|[.,](?![^\s.`])"
    r"|(?<=--log )(?!instead|too)[\w,]*\w(?=[.;)`]|$)"
)
# Quoted text is matched first, so that no option is found inside it.
_OPTION = (
    rf"{_QUOTED}|(?<![^\s(`])(?:--|-(?=[cm]\b))(?P<negation>no-)?"
    rf"(?P<name>{'|'.join(_RENAMED)}|{_PARAMETERS}|{_READ_OPTIONS})"
    rf"(?:[ =](?P<value>{_VALUE})|(?=:|[.,;)`]*(?:$|\s)))"
)


def _format_literal(text: str) -> str:
    if re.fullmatch(_QUOTED, text) or re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text):
        return text
    return " or ".join(f'"{choice}"' for choice in text.split(" or "))


def _translate_match(match: re.Match[str], is_nested: bool) -> str:
    if not (option := match["name"]):
        return match[0]
    name = _RENAMED.get(option, option.replace("-", "_"))
    value = match["value"] and _format_literal(match["value"])
    if option in _SWITCHES:
        value = str(not match["negation"])
    if is_nested and option in _READ_OPTIONS.split("|"):
        return f'read_options={{"{name}": {value or "..."}}}'
    return f"{name}={value}" if value else name


def translate_options(message: str, is_nested: bool = True) -> str:
    """Return `message` with Python parameters in place of options. Quoted text is unchanged.

    With `is_nested`, a reading option is spelled as a key of ``read_options``.

    >>> translate_options("Column '--log' is skewed. Use --log auto, or a smaller -c.")
    'Column \\'--log\\' is skewed. Use log="auto", or a smaller n_clusters.'
    """
    return re.sub(_OPTION, lambda match: _translate_match(match, is_nested), message)
