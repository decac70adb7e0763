# The procedure of scikit-fuzzy's example: stop on the norm of the memberships' change.
scale: none
init: random-memberships
stop: memberships-norm
tol: 0.005
max-iter: 1000
fuzziness: 2
solver: classic
n-init: 1
outliers: keep
