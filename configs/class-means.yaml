# Start from the mean of each known class, and score the result against the classes.
# Give the classes with --truth, and their number with -c.
scale: minmax
init: truth
stop: centers-squared
tol: 1.0e-5
fuzziness: 2
solver: classic
n-init: 1
outliers: keep
