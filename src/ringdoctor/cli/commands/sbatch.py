"""`ringdoctor sbatch`."""

import os
import sys
from typing import Any

import click

from ringdoctor.cli.jobs import stall_options
from ringdoctor.cli.target import assignment

_POSITIVE = click.IntRange(min=1)
_OF_THE_JOB = ("nproc_per_node", "exec", "stall_timeout", "kill_on_stall")
_OF_THE_SCRIPT = ("gpus_per_node", "cpus_per_node", "job_name", "constraint", "signal", "require_rdma")


@click.command("sbatch", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[-- SCRIPT [ARGS]...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--nodes", "-N", metavar="N", type=_POSITIVE, default=2, show_default=True)
@click.option("--gpus-per-node", metavar="N", type=click.IntRange(min=0), help="Default: all of each node's.")
@click.option("--gres", metavar="LIST", help="In place of that, where the site wants it: gpu:h100:8.")
@click.option("--cpus-per-node", metavar="N", type=_POSITIVE, help="Default: whole nodes, with --exclusive.")
@click.option("--time", metavar="LIMIT", help="Default: the partition's, or 15 minutes for a smoke test.")
@click.option("--partition", metavar="NAME")
@click.option("--account", metavar="NAME")
@click.option("--qos", metavar="NAME")
@click.option("--constraint", metavar="LIST")
@click.option("--exclude", metavar="LIST")
@click.option("--job-name", metavar="NAME")
@click.option("--signal", metavar="NAME@SECONDS", help="Warn the ranks before the time limit: USR1@120.")
@click.option("--setup", metavar="SHELL", help="Run this on each node first: 'conda activate train'.")
@click.option("--python", metavar="PATH", help="The job's Python on the nodes.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="Part of the job's environment. Repeatable.")
@click.option("--srun-args", metavar="ARGS", help="More for srun: '--container-image=train.sqsh'.")
@click.option("--nproc-per-node", metavar="N", type=int, help="Default: one per GPU, else one.")
@click.option("--exec", is_flag=True, help="Run the command once per node, without torchrun.")
@click.option("--require-rdma", is_flag=True, help="Make falling back to TCP an error.")
@stall_options
def command(command: tuple[str, ...], env: tuple[str, ...], **options: Any) -> int:
    """Print a SLURM batch script: a smoke test, or with a command a training job.

    Example: ringdoctor sbatch --nodes 4 --gpus-per-node 8 -- train.py | sbatch
    """
    from ringdoctor.connectors.target import Target
    from ringdoctor.launch.job import JobSpec
    from ringdoctor.launch.sbatch import script

    of_job = {name: options.pop(name) for name in _OF_THE_JOB}
    of_script = {name: options.pop(name) for name in _OF_THE_SCRIPT}
    job = JobSpec(command=command, **of_job) if command or any(of_job.values()) else None
    text = script(Target(**options, env=dict(map(assignment, env))), job, **of_script)
    if of_script["cpus_per_node"] and of_script["gpus_per_node"] is None and not options["gres"]:
        click.echo(
            "ringdoctor: with --cpus-per-node the job gets no GPUs. Add --gpus-per-node or --gres.", err=True
        )
    sys.stdout.buffer.write(os.fsencode(text))
    return 0
