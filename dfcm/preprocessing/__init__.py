"""Everything before the solver: feature statistics, outliers, scaling, PCA and the sample."""
