"""Loading a table under column roles that hold for all of its rows.

Roles are first chosen from a preview. Columns that the preview leaves undecided are profiled over
all rows, and the table is loaded again only if that changes the roles.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from dfcm.datasets.tables.categories import ValueCounts
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.profiles import Profiles
from dfcm.datasets.tables.roles import RequiredColumns, Roles, choose_roles
from dfcm.datasets.tables.table import Table
from dfcm.formats.source import InvalidTextError
from dfcm.settings import Settings

_Loaded = TypeVar("_Loaded", covariant=True)


class TableScanner(Protocol[_Loaded]):
    """The passes over a table's rows."""

    profiles_while_loading: bool

    def count_values(self, table: Table, names: Sequence[str]) -> ValueCounts: ...

    def compute_profiles(self, table: Table, names: Sequence[str]) -> Profiles: ...

    def load(self, table: Table, layout: TableLayout) -> tuple[_Loaded, Profiles]:
        """Return the rows, and the profiles of the layout's `profiled` columns."""


def load_table(
    table: Table, settings: Settings, required: RequiredColumns, scanner: TableScanner[_Loaded]
) -> tuple[Table, Roles, _Loaded | None]:
    """Return the revised table, its columns' roles, and its rows unless there is no feature."""

    @functools.cache
    def count_values(names: tuple[str, ...], filter_key: str) -> ValueCounts:
        return scanner.count_values(table, names)

    def count_selected(names: list[str]) -> ValueCounts:
        return count_values(tuple(names), repr(table.filter))

    while True:
        undecided: list[str] = []
        try:
            roles = choose_roles(table, settings, required, count_selected)
            layout, undecided, row_filter = roles.layout, roles.undecided, table.filter
            if not undecided:
                return table, roles, scanner.load(table, layout)[0] if layout.features else None
            if layout.features and scanner.profiles_while_loading:
                loaded, profiles = scanner.load(table, replace(layout, profiled=undecided))
                table = table.with_profiles(undecided, profiles)
                roles = choose_roles(table, settings, required, count_selected)
                if (roles.layout, table.filter, roles.undecided) == (layout, row_filter, []):
                    return table, roles, loaded
                del loaded  # its rows count against the memory limit
                continue
        except InvalidTextError as error:
            # The cell is an error only if the column's other rows confirm its type.
            if not (invalid := table.profiles.list_incomplete(filter(None, [error.column]))):
                raise
            undecided = table.profiles.list_incomplete([*invalid, *undecided])
        table = table.with_profiles(undecided, scanner.compute_profiles(table, undecided))
