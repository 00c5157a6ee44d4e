"""Trees of cuts on user features: the nodes, the split search, and a regression in each leaf."""
