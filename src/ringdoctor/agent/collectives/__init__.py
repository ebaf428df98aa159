"""Runs the ranks of test collectives, each in a killable child."""
