#!/bin/sh
# The four textbook procedures in configs/. Run from the project's root: sh examples/textbook.sh
set -e
results=${1:-results}

echo "Class means: 133 of 150 after 4 iterations"
dfcm fit examples/iris.csv -c 3 --truth species --config configs/class-means.yaml

echo "Class means on sonar: 115 of 208 after 19, with a warning that the centers merged"
dfcm fit examples/sonar.csv -c 2 --truth column_61 --config configs/class-means.yaml

echo "scikit-fuzzy's: the partition coefficient, and a scatter plot in the report"
dfcm fit examples/iris.csv -c 3 --config configs/scikit-fuzzy.yaml -o "$results/fuzzy" --overwrite
dfcm report "$results/fuzzy"

echo "Plain NumPy: a cluster for each row, in memberships.csv"
dfcm fit examples/iris.csv -c 3 --config configs/plain-numpy.yaml -o "$results/plain" --overwrite

echo "Batch export: memberships.tsv and centers.tsv"
dfcm fit examples/iris.csv -c 3 --config configs/batch-export.yaml -o "$results/export" --overwrite
