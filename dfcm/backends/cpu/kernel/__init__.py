"""The compiled kernel: distances, memberships and sufficient statistics, one tile at a time.

Index variables follow one convention: `i` is a row of the data (a column of a tile), `j` is a
cluster and `k` is a feature.
"""
