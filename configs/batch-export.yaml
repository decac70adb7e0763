# Converge tightly, and write memberships.tsv and centers.tsv to the directory that -o names.
scale: minmax
init: random-memberships
stop: memberships-max
tol: 1.0e-6
max-iter: 100
format: tsv
fuzziness: 2
solver: classic
n-init: 1
outliers: keep
