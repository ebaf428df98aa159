#!/bin/sh
# SLURM's Prolog, Epilog and HealthCheckProgram. It drains a node that has a fault, with the fault as the reason.
# SLURM gives these scripts no PATH, so set the three lines below for your site.
PATH=/usr/local/bin:/usr/bin:/bin
RINGDOCTOR=/opt/ringdoctor/bin/ringdoctor
ACCEPTED=/etc/ringdoctor/accepted.json
export PATH
# A HealthCheckProgram is not told where slurm.conf is. Name it, unless it is in its usual place:
# export SLURM_CONF=/opt/slurm/slurm.conf

reason=$("$RINGDOCTOR" check --local --collective none --timeout 10 --expect "$ACCEPTED" --format line 2>&1)
case $? in
0) exit 0 ;;
1) ;;
*) # The check itself could not run, which is no fault of the node.
    logger -t ringdoctor -- "$reason"
    exit 0
    ;;
esac

scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="ringdoctor: $reason"
# A prolog that fails sends its job back to the queue.
[ "$SLURM_SCRIPT_CONTEXT" != prolog_slurmd ]
