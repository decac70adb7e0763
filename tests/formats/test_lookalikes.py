"""Text that resembles a table of numbers: multiple choices, and libsvm files."""

import itertools

import pytest
from numpy.testing import assert_array_equal

from dfcm import InputError, read_array
from tests.formats.helpers import open_source, write_rows

ALL_PAIRS = [f"{a},{b}" for a, b in itertools.combinations(range(1, 5), 2)]
CHOICE_TABLES = [
    (["1,3", "2", "1,2"], ["1.5", "2.25"]),
    (["1,3", "2", "4,1,2"], ["31", "45"]),
    (["2", *ALL_PAIRS], ["31", "45"]),
]


def write_survey(path, answers, others=("31", "45", "27")):
    pairs = zip(itertools.cycle(others), answers * 4, strict=False)
    return write_rows(path, [["other", "q"], *map(list, pairs)])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(("answers", "others"), CHOICE_TABLES)
def test_multiple_choices_are_text(tmp_path, suffix, answers, others):
    source = open_source(write_survey(tmp_path / f"t.{suffix}", answers, others))

    assert [(c.kind, c.is_nominal) for c in source.columns] == [("number", False), ("text", True)]
    assert read_array(tmp_path / f"t.{suffix}").compute().shape[1] == 1


@pytest.mark.parametrize(
    ("answers", "others"), [(["1,3", "7,5"], ["31", "45"]), (["1,3", "2"], ["0,05", "-4,5"])]
)
def test_quoted_decimal_commas_are_numbers(tmp_path, answers, others):
    assert read_array(write_survey(tmp_path / "t.csv", answers, others)).compute()[0, 1] == 1.3


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_ambiguous_choices_need_decimal_option(tmp_path, suffix):
    path = write_survey(tmp_path / f"t.{suffix}", ["1,3", "2", "1,2"])

    with pytest.raises(InputError, match="'1,2' could be a decimal number or a list of choices"):
        read_array(path)
    assert_array_equal(read_array(path, decimal=",")[0], [31, 1.3])
    assert_array_equal(read_array(path, decimal=".")[0], [31])


def test_choices_after_the_first_rows_are_not_read_as_decimals(write):
    path = write("age,q\n" + "31,2\n45,1\n" * 20_000 + '27,"1,3"\n')

    with pytest.raises(InputError, match=r"line 40002, column 'q'.*list of choices"):
        read_array(path).compute()


@pytest.mark.parametrize(
    "text",
    ["0 1:0.12 2:-0.4\n1 1:3 2:1\n", "# made by a tool\n+1 qid:3 7:1 # a\n-1\n", "1,3\t5:1e-3\n"],
)
def test_libsvm_is_detected_and_rejected(write, text):
    with pytest.raises(InputError, match="libsvm"):
        read_array(write(text, "t.txt"))


def test_times_of_day_are_not_libsvm(write):
    assert_array_equal(read_array(write("1.5 9:30\n2.5 12:05\n", "t.txt")), [[1.5], [2.5]])
