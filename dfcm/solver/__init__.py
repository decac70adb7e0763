"""The solvers: from a `Problem` to a `FitResult`. The entry point is `solver.solve`."""
