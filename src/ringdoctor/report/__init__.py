"""Render a report. Each format is a module of that name with a `render(report)` function."""

from importlib import import_module

from ringdoctor.model.findings import Report

FORMATS = ("text", "json", "markdown", "html", "prometheus", "line")


def render(report: Report, format: str = "text") -> str:
    """Text carries ANSI styles, which `click.echo` and `click.unstyle` remove."""
    rendered: str = import_module(f"{__name__}.{format}").render(report)
    return rendered
