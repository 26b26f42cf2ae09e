"""The balanced box-decomposition tree, and the wide nodes through which it is searched."""
