# The usual few lines of NumPy: stop when the memberships' changes add up to 10 or less.
scale: none
init: random-memberships
stop: memberships-sum
tol: 10
fuzziness: 2
solver: classic
n-init: 1
outliers: keep
