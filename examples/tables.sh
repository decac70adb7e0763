#!/bin/sh
# Cluster tables in several formats without preprocessing them, one command each.
set -e
python examples/data/tables.py
data=results/tables

# Numeric and categorical features. The species is not a feature; it describes the clusters.
dfcm fit $data/penguins.csv -c 3 --categories island,sex -o $data/penguins --overwrite
dfcm report $data/penguins

# Skewed features, log-transformed automatically.
dfcm fit $data/cells.csv -c 2 --log auto --truth target

# Only categorical features.
dfcm fit $data/words.csv -c 3 --truth cultivar

# A worksheet with a title above the header.
dfcm fit $data/survey.xlsx --sheet penguins -c 3

# The ARFF header declares the class as nominal, so it is not a feature.
dfcm fit $data/wine.arff -c 3

# Gene expression profiles, with the settings of Mfuzz.
dfcm fit $data/genes.txt --config configs/mfuzz.yaml -c 3..6 -o $data/genes --overwrite
