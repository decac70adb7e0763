"""The fixed-point iteration: its driver, acceleration methods and stopping rules."""
