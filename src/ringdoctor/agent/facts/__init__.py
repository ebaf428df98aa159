"""Reads what a node can say about itself: network, adapters, limits and software."""
