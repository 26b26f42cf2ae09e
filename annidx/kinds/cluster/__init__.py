"""The cluster tree, and the k-means that builds it."""
