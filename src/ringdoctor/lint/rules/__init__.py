"""Judges the facts of a launch file. No other part of lint writes a summary or advice.

A rule is a function in any module here, decorated with `@rule`. It takes a `LaunchFile` and yields a `Remark`
for each mistake. Nothing else has to list it.
"""
