"""The catalogue of causes, with a manual page for each."""
