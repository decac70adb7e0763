"""The Python API: the scikit-learn estimator, `load`, `read_array` and `segment`."""

from dfcm.api.estimator import FuzzyCMeans, load
from dfcm.api.read import read_array
from dfcm.api.segmentation import segment

__all__ = ["FuzzyCMeans", "load", "read_array", "segment"]
