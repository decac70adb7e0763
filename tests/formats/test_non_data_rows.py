"""Subtotals, second header rows and notes, in text files and workbooks alike."""

import gzip
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dfcm import InputError, read_array
from tests.formats.helpers import write_rows

VALUES = np.random.default_rng(0).uniform(1, 99, (24, 3)).round(2)
HEADER = ["region", "x", "y", "z"]
ROWS = [[f"r{index // 8}", *row] for index, row in enumerate(VALUES.tolist())]


@pytest.fixture(params=["csv", "xlsx"])
def path(request, tmp_path):
    return tmp_path / f"t.{request.param}"


def read_with_suggested_option(path, message):
    with pytest.raises(InputError, match=message) as error:
        read_array(path).compute()
    return read_array(path, drop_lines=re.search(r'drop_lines="?([\d,]+)', str(error.value))[1])


@pytest.mark.parametrize(
    ("label", "aggregate", "is_above", "has_grand_total"),
    [
        ("North Total", np.sum, False, True),
        ("Subtotal", np.sum, False, False),
        ("小計", np.sum, False, True),
        (None, np.sum, False, False),
        ("North Average", np.mean, False, False),
        ("North", np.sum, True, False),
    ],
)
def test_subtotals_suggest_drop_lines(path, label, aggregate, is_above, has_grand_total):
    rows = [HEADER]
    for start in range(0, 24, 8):
        subtotal = [label, *aggregate(VALUES[start : start + 8], axis=0).round(2).tolist()]
        group = ROWS[start : start + 8]
        rows += [subtotal, *group] if is_above else [*group, subtotal]
    rows += [["Grand Total", *VALUES.sum(axis=0).tolist()]] * has_grand_total

    message = f"(line|row) {2 if is_above else 10}: this looks like a row of totals"
    assert_array_equal(read_with_suggested_option(write_rows(path, rows), message), VALUES)


def test_single_subtotal_is_detected(path):
    rows = [HEADER, *ROWS[:8], ["Total r0", *VALUES[:8].sum(axis=0).tolist()], *ROWS[8:]]

    assert_array_equal(read_with_suggested_option(write_rows(path, rows), "totals"), VALUES)


def test_subtotals_after_inexact_one_are_detected(path):
    rows = [HEADER]
    for start, factor in ((0, 1), (8, 0.9), (16, 1)):
        sums = factor * VALUES[start : start + 8].sum(axis=0)
        rows += [*ROWS[start : start + 8], ["Subtotal", *sums.tolist()]]

    assert_array_equal(read_with_suggested_option(write_rows(path, rows), "totals"), VALUES)


@pytest.mark.parametrize("seed", range(8))
def test_small_counts_with_total_in_their_labels_are_data(tmp_path, seed):
    counts = np.random.default_rng(seed).poisson(1.5, (200, 3))
    rows = [HEADER, *(["Total knee replacement", *row] for row in counts.tolist())]

    assert_array_equal(read_array(write_rows(tmp_path / "t.csv", rows)), counts)


def test_survey_subheader_suggests_drop_lines(path):
    questions = ["Where?", "How old are you?", "How tall, in cm?", "How many?"]
    import_ids = [f'{{"ImportId":"QID{index}"}}' for index in range(4)]
    write_rows(path, [HEADER, questions, import_ids, *ROWS])

    actual = read_with_suggested_option(path, 'header row or units, pass .*drop_lines="2,3"')

    assert_array_equal(actual, VALUES)


@pytest.mark.parametrize(
    "notes",
    [
        [[], ["Figures are provisional, and rounded"], [], ["Prepared by Finance"]],
        [["Notes:"], ["1. Without returns"], ["2. In thousands"]],
        [["* estimated"]],
    ],
)
def test_notes_below_a_table_are_skipped(path, notes):
    assert_array_equal(read_array(write_rows(path, [HEADER, *ROWS, *notes])), VALUES)


def test_unquoted_note_with_commas_is_skipped(write):
    path = write("x,y,z\n1,2.5,7\n4,3,5\n\nProvisional, and rounded\n")

    assert_array_equal(read_array(path), [[1, 2.5, 7], [4, 3, 5]])


def test_other_rows_below_a_table_can_be_dropped(path):
    write_rows(path, [HEADER, *ROWS, ["Checked", "by Ann"], ["Version", 2]])

    with pytest.raises(InputError, match="drop_lines=26"):
        read_array(path).compute()
    assert_array_equal(read_array(path, drop_lines="26-"), VALUES)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_dropped_lines_span_blocks_and_chunks(write, small_chunks, monkeypatch, line_end, name):
    monkeypatch.setattr("dfcm.formats.text.dropped_lines._BLOCK_BYTES", 101)
    values = np.random.default_rng(0).normal(size=(600, 2))
    lines = ["x,y", *(f"{x},{y}" for x, y in values.tolist())]
    lines[299] = lines[-1] = 'not "data'
    content = line_end.join(lines).encode()
    path = write(gzip.compress(content) if name.endswith(".gz") else content, name)

    actual = read_array(path, drop_lines=[2, "100-300", 601, 9999])

    assert_array_equal(actual, np.delete(values, [0, *range(98, 299), 599], axis=0))


@pytest.mark.parametrize("value", ["0", "5-3", "last", "-2"])
def test_invalid_line_ranges_are_rejected(dfcm, write, value):
    assert "line numbers from 1" in dfcm.error("fit", write("x\n1\n"), f"--drop-lines={value}")
