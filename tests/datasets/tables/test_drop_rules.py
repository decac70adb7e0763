"""Name evidence, column profiles and drop rules, without files or fits."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from dfcm.datasets.tables.drop_rules import NumericColumn
from dfcm.datasets.tables.names import Evidence, NameEvidence, assess_name, is_quantity_name
from dfcm.datasets.tables.profiles import Profiler
from dfcm.settings import ReadOptions

ROWS = np.arange(20_000)
SOURCE = SimpleNamespace(read_options=ReadOptions(), decimal=".")


def draw_integers(low, high):
    return np.random.default_rng(0).integers(low, high, len(ROWS))


def compute_profile(values):
    profiler = Profiler(SOURCE, ["column"])
    profiler.add([pa.array(values)])
    return profiler.flush()["column"]


def build_column(name, values, is_first=False, is_only_feature=False):
    return NumericColumn(assess_name(name), compute_profile(values), is_first, is_only_feature)


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("customerId", "identifier", Evidence.STRONG),
        ("userid", "identifier", Evidence.WEAK),
        ("No.", "counter", Evidence.STRONG),
        ("order_number", "code", Evidence.STRONG),
        ("copy_number", "code", Evidence.WEAK),
        ("year_of_birth", "year", Evidence.STRONG),
        ("created_at", "time", Evidence.STRONG),
        ("last_login", "time", Evidence.WEAK),
    ],
)
def test_name_evidence(name, field, expected):
    assert getattr(assess_name(name), field) == expected


@pytest.mark.parametrize("name", ["lipid", "id_count", "hours_per_year", "number_of_rooms", ""])
def test_measurement_names_give_no_evidence(name):
    assert assess_name(name) == NameEvidence()


def test_quantity_is_the_last_word_of_the_subject():
    assert is_quantity_name("unit_price") and is_quantity_name("Weight (kg)")
    assert not is_quantity_name("price_id")


@pytest.mark.parametrize(
    "values",
    [ROWS, draw_integers(0, 10**9), draw_integers(0, 900) / 8, draw_integers(0, 500).astype(str)],
    ids=["counter", "sparse integers", "fractions", "text"],
)
def test_profiles_add_in_any_order(values):
    expected = compute_profile(values)
    batches = np.split(np.random.default_rng(1).permutation(values), [1, 700, 9000])
    a, b, c, d = map(compute_profile, batches)

    for total in (a + b + c + d, (d + b) + (c + a)):
        assert (total.row_count, total.cells.types) == (expected.row_count, expected.cells.types)
        np.testing.assert_equal(vars(total.numbers), vars(expected.numbers))


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", ROWS + 500, "a row number"),
        ("user_id", draw_integers(1, 900), "an id"),
        ("user_id", draw_integers(0, 2), None),
        ("user_id", draw_integers(1, 900) / 8, None),
        ("zip", draw_integers(501, 99_999), "a code"),
        ("branch", np.char.zfill(draw_integers(1, 900).astype(str), 5), "a code"),
        ("year", draw_integers(1950, 2020), "a year"),
        ("year", np.where(ROWS < 100, 0, draw_integers(1950, 2020)), "a year"),
        ("year", np.where(ROWS < 1000, 0, draw_integers(1950, 2020)), None),
        ("elevation", draw_integers(1950, 2020), None),
        ("created", draw_integers(16 * 10**8, 17 * 10**8), "a timestamp"),
        ("x", 20_240_101 + 100 * (ROWS % 12) + ROWS % 28, "a date"),
    ],
)
def test_drop_reason(name, values, reason):
    assert build_column(name, values).find_drop_reason(omits_codes=True) == reason
    if reason:
        assert build_column(name, values[-1000:]).can_be_dropped(omits_codes=True)


def test_code_is_kept_on_request_or_as_the_only_feature():
    values = draw_integers(501, 99_999)

    assert build_column("zip", values).find_drop_reason(omits_codes=False) is None
    assert build_column("zip", values, is_only_feature=True).find_drop_reason(True) is None


def test_restarting_counter_is_dropped_only_as_first_column():
    assert build_column("x", ROWS % 8000, is_first=True).find_drop_reason(True) == "a row number"
    assert build_column("x", ROWS % 8000).find_drop_reason(True) is None
