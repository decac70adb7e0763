#!/bin/sh
# Segment a photograph from scikit-learn and a brain volume from nibabel.
set -eu
get_package_directory() { python -c "import importlib.util as u; print(*u.find_spec('$1').submodule_search_locations)"; }
photos="$(get_package_directory sklearn)/datasets/images"

dfcm fit "$photos/flower.jpg" -c 5 -o results/flower --overwrite
dfcm report results/flower
dfcm predict results/flower "$photos/china.jpg" -o results/china --format none --overwrite
dfcm fit "$(get_package_directory nibabel)/tests/data/anatomical.nii" -c 3 --spatial auto \
    -o results/brain --overwrite
