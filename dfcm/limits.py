"""Size limits on the input and the model."""

MAX_FEATURES = 50_000
MAX_SPARSE_FEATURES = 2**20
# n_clusters * n_features for sparse input. Centers are dense, and a fit holds about 20 copies.
MAX_COORDINATES = 2**26
# For sparse files that cannot be read in chunks.
MAX_LOADED_NONZEROS = 500_000_000
MAX_CLUSTERS = 5_000
MAX_CANDIDATES = 100  # values in a range of n_clusters
MAX_STARTS = 1_000
MAX_CLASSES = 10_000
MAX_CATEGORY_VALUES = 300
# Workbooks and ARFF files are loaded into memory completely.
MAX_WORKBOOK_BYTES, MAX_SHEET_CELLS, MAX_ARFF_BYTES = 2**30, 50_000_000, 2**28
# Sparse ARFF rows are densified. A dense file within MAX_ARFF_BYTES cannot have more cells.
MAX_ARFF_CELLS = 2**27
# Empty cells take memory too, so a larger sheet needs one value per MAX_CELLS_PER_VALUE cells.
MAX_SPARSE_SHEET_CELLS, MAX_CELLS_PER_VALUE = 4_000_000, 100
# For images that cannot be read by window.
MAX_DECODED_BYTES = 4 * 2**30
MAX_RECORD_BYTES = 16 * 2**20  # one row of a text file
# n_clusters * n_features**2 for covariance variants, or n_features**2 for PCA.
MAX_COVARIANCE_CELLS = 2**25
# The sum of squares of larger values can overflow float64.
MAX_MAGNITUDE = 1e120
# Bound on m * log10(n_clusters), so that the weights (1 / n_clusters)**m do not underflow.
MAX_DECADES = 250
