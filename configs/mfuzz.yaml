# The workflow of Mfuzz (Kumar and Futschik 2007) for expression profiles: a row for each gene.
# Fit once, read min_center_distance across c in the report, and fit again with -c.
scale: rows
fuzziness: mestimate
clusters: 4..24
core: 0.5
