"""The walkers, the tree of their paths, and the distances between them."""
