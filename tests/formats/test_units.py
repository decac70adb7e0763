"""Unit tests that call the readers directly, without a fit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dfcm.formats.source import ReadRequest
from dfcm.formats.text import normalization, numbers
from dfcm.formats.text.dialect import detect_dialect
from dfcm.formats.text.header import Header
from dfcm.settings import ReadOptions
from tests.formats.helpers import open_source

DIALECTS = [
    ("x,y\n1.5,2\n3,4\n", ",", ".", Header(["x", "y"], 1, range(0))),
    ("x;y\n1,5;2\n3;4\n", ";", ",", Header(["x", "y"], 1, range(0))),
    ("1\t2\n3\t4\n", "\t", None, Header([], 0, range(0))),
    ("Title\n\nx|y\ncm|kg\n1|2\n3|4\n", "|", None, Header(["x", "y"], 3, range(3, 4))),
    ("x y\na 1.5  2\nb 3 4\n", " ", ".", Header(["", "x", "y"], 1, range(0))),
]
NUMBERS = [
    (["1,234.5", " -2e1", "N/A"], ".", [1234.5, -20, None], -1),
    (["1.234,5", "\u22122", "gone"], ",", [1234.5, -2, None], -1),
    (["1,5", "1,234", "x"], None, [1.5, None, None], 1),
]
INVALID_RECORDS = [
    (b"3,4,5\n", normalization.WRONG_WIDTH),
    (b'"3,4\n', normalization.OPEN_QUOTE),
    (b'"3"x,4\n', normalization.TEXT_AFTER_QUOTE),
]


@pytest.mark.parametrize(("text", "delimiter", "decimal", "header"), DIALECTS)
def test_detect_dialect(text, delimiter, decimal, header):
    dialect = detect_dialect("t.csv", text.splitlines(True), ReadOptions(), None)

    assert (dialect.delimiter, dialect.decimal, dialect.header) == (delimiter, decimal, header)


@pytest.mark.parametrize(("cells", "decimal", "expected", "expected_index"), NUMBERS)
def test_to_numbers(cells, decimal, expected, expected_index):
    values, invalid_index = numbers.parse_numbers(pa.array(cells), decimal, ("gone",))

    assert (values.to_pylist(), invalid_index) == (expected, expected_index)


def test_normalize_block_strips_padding_and_stops_before_incomplete_record():
    block = normalization.normalize_block(b' 1 , "a\nb",\r\n\n,\n3,', ",", 2)

    assert (block.text.tobytes(), block.status) == (b'1,"a\nb"\n,\n', normalization.OK)
    assert (block.row_offsets.tolist(), block.consumed_bytes) == ([0, 14], 16)


@pytest.mark.parametrize(("record", "status"), INVALID_RECORDS)
def test_normalize_block_locates_invalid_record(record, status):
    block = normalization.normalize_block(b"1,2\n" + record, ",", 2)

    assert (block.status, block.error_offset, block.consumed_bytes) == (status, 4, 4)


@pytest.mark.parametrize("chunk_bytes", [None, 7, 300])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_spans_cover_each_row_once(write, name, chunk_bytes):
    values = (np.arange(100) * 7 % 31 + 0.5).tolist()
    path = write("x\r\n" + "".join(f"{value}\r\n" for value in values), name)
    if name == "t.parquet":
        pq.write_table(pa.table({"x": values}), path, row_group_size=9)
    source, request = open_source(path), ReadRequest(["x"], (), 16)

    spans = source.plan_spans(chunk_bytes, 8)

    columns = [column for span in spans for (column,), _ in source.read(span, request)]
    assert [value for column in columns for value in column.to_pylist()] == values
    assert (len(spans) > 1) == bool(chunk_bytes)
