"""Chunked datasets, and the engines that run their tasks on Dask's schedulers."""

from dfcm.execution.arrays import from_blocks, from_dask, from_numpy
from dfcm.execution.batch import Batch, fill_masked, get_batch_size, mask_sentinels
from dfcm.execution.cache import NO_CACHE, CacheBudget
from dfcm.execution.dataset import AdditiveTuple, Dataset
from dfcm.execution.engine import CLUSTER_SCHEDULERS, Engine, ProgressListener, create_local_engine
from dfcm.execution.spill import SpillFile
from dfcm.execution.threads import CPU_COUNT, raise_if_cancelled
from dfcm.execution.validation import InvalidValueError, check_values
