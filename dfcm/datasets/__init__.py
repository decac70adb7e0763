"""Array, table and image inputs, behind the `Input` interface of `base`."""
