"""ARFF syntax that Weka accepts."""

import pytest

from dfcm import InputError
from tests.formats.helpers import open_source, read_raw_columns

HEADER = (
    "@relation\tmy data\n"
    "@attribute\tcount\tinteger % it's a comment,\n"
    "\t@ATTRIBUTE 'long id' INTEGER\n"
    "@attribute score real [0,9]\n"
    "@attribute class{a, 'b c'}\n"
    "@data\n"
)


def test_declarations_and_rows_are_read_as_weka_does(write):
    rows = "0.7,1234567890123456789,1e-3,a\n2\t5  +4 'b c' % a comment\n?, 6,, ?\n{2 8}\n"

    table = read_raw_columns(open_source(write(HEADER + rows, "t.arff")))

    assert table.to_pydict() == {
        "count": [0.7, 2, None, 0],
        "long id": [1234567890123456789, 5, 6, 0],
        "score": [0.001, 4, None, 8],
        "class": ["a", "b c", None, "a"],
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,x,a", "column 'score': 'x' is not a number"),
        ("1,2,3,d", "column 'class': 'd' is not among"),
        ("1,2,3", "3 values, but there are 4"),
        ("1,2,3,'a", "quote is not closed"),
        ("{9 1}", "index below 4"),
        ("1,2,3,a,{5}", "instance weights"),
    ],
)
def test_invalid_row_error_has_line_number(write, row, message):
    with pytest.raises(InputError, match=f"line 8.*{message}"):
        open_source(write(f"{HEADER}1,2,3,a\n{row}\n", "t.arff"))
