"""The routes that `annidx.connect` uses. Each message names a method of the index."""
