"""`ringdoctor completion`."""

import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags, choices, ids and paths.

    \b
    bash, in ~/.bashrc:               eval "$(ringdoctor completion bash)"
    zsh, in ~/.zshrc after compinit:  eval "$(ringdoctor completion zsh)"
    fish, once:  ringdoctor completion fish > ~/.config/fish/completions/ringdoctor.fish
    """
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(context.find_root().command, {}, "ringdoctor", "_RINGDOCTOR_COMPLETE").source())
