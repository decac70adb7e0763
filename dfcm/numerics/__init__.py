"""Array utilities and compiled helpers that do not depend on a model."""
