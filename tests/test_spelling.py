"""Messages name parameters in Python and options on the command line."""

import ast
import pickle
import re

import dask.array as da
import numpy as np
import pytest

from dfcm import DfcmWarning, FuzzyCMeans, InputError, read_array
from dfcm.errors import get_cli_message
from dfcm.settings import Settings
from dfcm.spelling import translate_options
from tests.helpers import ROOT, read_iris

# Only `dfcm` commands reach the code that mentions these options.
CLI_ONLY_OPTIONS = {"--format", "--keep", "--overwrite", "--resume", "--no-rows"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Consider --log price.", 'Consider log="price".'),
        ("Consider `--log price`.", 'Consider `log="price"`.'),
        ("Consider --log 'unit price'.", "Consider log='unit price'."),
        ("--log names 'x', a text.", "log names 'x', a text."),
        ("Pass --na-values=-200.", 'Pass read_options={"na_values": -200}.'),
        (
            "Use --sheet, or --exclude",
            'Use read_options={"sheet": ...}, or read_options={"exclude": ...}',
        ),
        ("Use --no-header.", 'Use read_options={"header": False}.'),
        ("Pass --decimal , for it", 'Pass read_options={"decimal": ","} for it'),
        ("Use --drop-lines 2,31-33.", 'Use read_options={"drop_lines": "2,31-33"}.'),
        ("Use a smaller -c, or -m 1.5.", "Use a smaller n_clusters, or m=1.5."),
        ("Use --missing partial or drop.", 'Use missing="partial" or "drop".'),
        ("(--outliers keep includes them)", '(outliers="keep" includes them)'),
        ('--where "a > --log" is wrong', 'filters="a > --log" is wrong'),
        ("The rows' sum isn't 1: see --weights.", "The rows' sum isn't 1: see sample_weight."),
    ],
)
def test_options_are_translated(message, expected):
    assert translate_options(message) == expected == translate_options(expected)


@pytest.mark.parametrize(
    "message",
    ["Column 'a --log b' is text.", 'Cell "it\'s -c 3".', "No a--log.csv, --log.csv or --logs."],
)
def test_user_text_is_not_translated(message):
    assert translate_options(message) == message


def test_every_choice_of_a_setting_is_recognized():
    for name, field in Settings.model_fields.items():
        option = "--" + name.replace("_", "-")
        literal = re.search(r"Literal\[(.*?)\]", repr(field.annotation))
        if literal and option not in CLI_ONLY_OPTIONS:
            for choice in ast.literal_eval(f"[{literal[1]}]"):
                assert f'"{choice}"' in translate_options(f"Use {option} {choice} here.")


def test_error_keeps_both_spellings_when_sent_from_a_worker():
    error = pickle.loads(pickle.dumps(InputError("Raise --max-iter.")))

    assert str(error) == str(DfcmWarning("Raise --max-iter.")) == "Raise max_iter."
    assert get_cli_message(error) == "Raise --max-iter."


def iter_string_literals(path):
    """Yield the string literals of a module, except docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            yield node.value


@pytest.mark.slow
def test_every_option_in_a_message_has_a_translation():
    package = ROOT / "dfcm"
    exempt = {*package.glob("cli/**/*.py"), package / "spelling.py", package / "settings/groups.py"}

    untranslated = {
        (path.name, option)
        for path in set(package.rglob("*.py")) - exempt
        for text in iter_string_literals(path)
        for option in re.findall(r"(?<![\w-])(?:--[a-z][a-z-]+|-[cmo]\b)", text)
        if option not in CLI_ONLY_OPTIONS and translate_options(option) == option
    }

    assert not untranslated


def test_lazy_error_and_summary_name_parameters():
    with pytest.warns(DfcmWarning, match="(?<!-)max_iter"):
        model = FuzzyCMeans(3, solver="classic", max_iter=2, missing="error").fit(read_iris())
    labels = model.predict(da.full((2, 4), np.nan))

    assert "--" not in " ".join(model.summary_["warnings"])
    with pytest.raises(InputError, match='missing="partial"') as caught:
        labels.compute()
    assert re.match("Row 0, .* --missing partial", get_cli_message(caught.value))


def test_read_array_names_its_keyword_arguments(write):
    path = write("a,b\nx,y\nz,w\n")

    with pytest.raises(InputError, match="columns") as caught:
        read_array(path)

    assert "read_options" not in str(caught.value) and "--" not in str(caught.value)
