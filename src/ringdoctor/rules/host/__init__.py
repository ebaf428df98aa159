"""Rules on a node as a whole: whether it answers, its limits and its software."""
