"""Finds a running job on the nodes of a session, and takes samples of it. `rules/job` judges them."""
