"""The search on the sample: initialization, split-and-merge, and the selection of c and m."""
