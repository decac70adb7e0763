"""Help output with the options grouped into sections."""

import click

from dfcm.settings import groups

_COMMON = ("clusters", "output", "overwrite", "columns", "exclude", "categories", "log", "scale")
_VARIANT = list(groups.VariantOptions.model_fields)
_GENERAL = [name for name in groups.FitConfig.model_fields if name not in _VARIANT]
_COLUMNS = [*groups.ColumnOptions.model_fields, "terms"]
# An option appears in the first section that lists it.
_SECTIONS = {
    "Common options": (*_COMMON, "where", "init"),
    "Images": (*groups.ImageOptions.model_fields, "spatial"),
    "Model and solver": ("fuzziness", "variant", "metric", "pca", *_GENERAL, *_VARIANT),
    "Columns and output": (*_COLUMNS, *groups.SaveOptions.model_fields),
    "Reading": (*groups.ReadOptions.model_fields, "storage_options"),
    "Execution": (*groups.Resources.model_fields, *groups.JobOptions.model_fields),
}
_MAX_UNGROUPED_OPTIONS = 10  # a shorter list is readable without sections


class SectionedCommand(click.Command):
    """A command whose help lists the options by section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {param.name: param.get_help_record(ctx) for param in self.get_params(ctx)}
        rest = {name: record for name, record in records.items() if record}
        sections = _SECTIONS if len(rest) > _MAX_UNGROUPED_OPTIONS else {}
        for title, names in (*sections.items(), ("Other options" if sections else "Options", rest)):
            if section := [rest.pop(name) for name in tuple(names) if name in rest]:
                with formatter.section(title):
                    formatter.write_dl(section, col_max=28)
