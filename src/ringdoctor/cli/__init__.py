"""Argument parsing. Every module in `commands` is one subcommand."""

import gc

# Before the imports, which would otherwise be collected 25 times. A large snapshot is a million objects too,
# and none is part of a cycle.
gc.set_threshold(100_000)
