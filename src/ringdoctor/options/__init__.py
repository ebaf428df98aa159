"""Every option, declared once.

An option is one annotated key of a `TypedDict`. Its flag, its help, its validation, its keyword's type and
its row in the references all come from that key:

    qos: Annotated[str | None, Option("SLURM: the quality of service.", "NAME")]

Code reads it from the result of `validate`, as `options["qos"]`, which a type checker follows too.
"""
