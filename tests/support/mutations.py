"""Seeded damage to JSON files, and commands run in this process on the result."""

import copy
import json
import signal

from ringdoctor.cli.app import app
from ringdoctor.model.errors import RingdoctorError

TEXTS = ["", " ", "x", "node01", "node02", "eth0", "10.77.0.", "10.77.0.2", "fe80::1", "::", "1.2", "-1"]
TEXTS += ["\0", "\x1b[2J\n", "\udce9", "²", "[", "../x", "9" * 5000]
NUMBERS = [0, 1, 2, -1, 129, 65536, 2**63 - 1, 10**400, 0.5, 1e308]
OTHERS = [None, True, False, [], {}, [7], {"x": 7}]


def mutated(content, random):
    """A copy with one to three values changed, dropped, repeated or renamed."""
    content = copy.deepcopy(content)
    for _ in range(random.randint(1, 3)):
        by_field = {}  # so that a long list does not get most of the damage
        for parent, key, field in _places(content, ""):
            by_field.setdefault(field, []).append((parent, key))
        if by_field:
            _damage(*random.choice(random.choice(list(by_field.values()))), random)
    return content


def as_file(content, random):
    """Its bytes. Now and then they are cut short, or one is changed."""
    data = json.dumps(content).encode()
    at = random.randrange(len(data))
    return random.choices([data, data[:at], data[:at] + b"\xff" + data[at + 1 :]], [30, 1, 1])[0]


def _places(value, path):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            field = f"{path}/{str(key).rstrip('0123456789')}"
            yield value, key, field
            yield from _places(value[key], field)


def _damage(parent, key, random):
    kind = random.choices(["alike", "any", "drop", "repeat"], [5, 1, 3, 2])[0]
    if kind == "drop":
        del parent[key]
    elif kind == "repeat" and isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    elif kind == "repeat":
        parent[random.choice(TEXTS)] = parent.pop(key)
    else:
        alike = {str: TEXTS, int: NUMBERS, float: NUMBERS, bool: [True, False]}.get(type(parent[key]), OTHERS)
        parent[key] = copy.deepcopy(random.choice(alike if kind == "alike" else TEXTS + NUMBERS + OTHERS))


def ends_cleanly(*args):
    """Whether the command took its input. A crash or a hang raises."""

    def hung(*details):
        raise AssertionError(f"{args} hung")

    before = signal.signal(signal.SIGALRM, hung)
    signal.alarm(60)
    try:
        app.main(list(map(str, args)), standalone_mode=False)
    except RingdoctorError:
        return False
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
    return True
