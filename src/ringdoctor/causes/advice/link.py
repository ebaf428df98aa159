"""Advice on links that work but are sick."""

LOSSY = (
    "Have its cable, transceiver and switch port checked, and look for a rule that drops packets. To see "
    "which counter rises, with your interface's name:\n  ethtool -S eth0 | grep -iE 'err|crc|drop|discard'"
)
LOSSY_PATH = "Ask the network's administrator for the error and drop counters of the switches on these paths."
FLAPPING = (
    "Have its cable and transceiver reseated or replaced. The count stays until the node restarts, and the "
    "kernel's log says when it last happened:\n  dmesg -T | grep -i 'link.*down'"
)
LATENCY = "Look for a tunnel or a detour in its routes, or a node in another zone or site."
ONE_SUBNET = "Ask the administrator to give each card a subnet of its own, or to bond the cards."
SLOW_UPLINK = "Have the uplinks of their switch checked: one may be down, or slower than the rest."
ONE_SWITCH = "Keep a job under one switch where it fits. With SLURM:\n  --switches=1"
FADING = (
    "Have the temperature of its adapter and transceivers checked, and the error counters of its switch port."
)
