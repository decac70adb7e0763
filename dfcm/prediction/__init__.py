"""The fitted model, and the assignment of rows to its clusters."""
