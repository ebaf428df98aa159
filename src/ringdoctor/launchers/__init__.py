"""The command lines of launchers, as their own parsers read them. Pure functions over data."""
