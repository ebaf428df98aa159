"""Seeded nodes: 1 to 8 GPUs, mixed rates, dual ports, narrow slots, storage cards, shuffled names."""

import random
from dataclasses import replace

from tests.support.soft_fabric.layouts import Nic, Node

RATES = (100, 200, 400)


def seeded_node(seed):
    draw = random.Random(seed)
    gpus_per_switch = draw.choice([1, 1, 2])
    count = draw.choice([1, 2, 3, 4, 4, 6, 8, 8])
    gpus = [f"switch{index // gpus_per_switch * gpus_per_switch}" for index in range(count)]
    # A job on part of a node sees the other GPUs' adapters too.
    seats = [f"switch{index}" for index in range(0, draw.choice([count, count, 8]), gpus_per_switch)]
    rate, ports_per_card = draw.choice(RATES), draw.choice([1, 1, 1, 2])
    nics = []
    for seat in seats:
        for card in range(draw.choices([0, 1, 2], [1, 8, 1])[0]):
            own_rate = rate if draw.random() < 0.75 else draw.choice(RATES)
            lanes = draw.choices([16, 8, 4], [8, 1, 1])[0]
            nics += [Nic(seat, own_rate, card=f"{seat}-{card}", lanes=lanes)] * ports_per_card
    for card in range(draw.choice([0, 1, 2]) if nics else 2):
        seat = draw.choice(["cpu0", "cpu1", draw.choice(seats)])
        storage = Nic(seat, draw.choice([25, *RATES]), roce=draw.random() < 0.7, card=f"storage-{card}")
        nics += [storage] * draw.choice([1, 1, 2])
    names = draw.sample(range(len(nics)), len(nics))
    named = tuple(replace(nic, name=f"mlx5_{name}") for nic, name in zip(nics, names, strict=True))
    return Node(named, tuple(gpus), nvlink=draw.random() < 0.8, peermem=draw.random() < 0.9)
