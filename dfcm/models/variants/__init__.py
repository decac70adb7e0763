"""Variants of fuzzy c-means. The module ``my_variant.py`` defines ``--variant my-variant``.

A variant with its own distance or membership formula also registers that formula with each
backend; see `dfcm.backends.cpu.variants`.
"""

import importlib

from dfcm.models.fcm import Model


def get_variant(name: str) -> type[Model]:
    """Return the `Model` subclass whose ``name`` attribute is `name`."""
    if name == Model.name:
        return Model
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    classes = (x for x in vars(module).values() if isinstance(x, type) and issubclass(x, Model))
    return next(cls for cls in classes if cls.name == name)
