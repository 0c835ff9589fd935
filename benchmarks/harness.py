"""What the benchmarks share: quiet peers, interleaved rounds, and how results are printed."""

import os
import platform
import statistics
import sys
from importlib.metadata import version

for name, value in {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "MEM0_TELEMETRY": "False",
    "ANONYMIZED_TELEMETRY": "False",
}.items():
    os.environ[name] = value


def heading(title, *packages):
    versions = ", ".join(f"{package} {version(package)}" for package in ("perdure", *packages))
    print(f"\n{title}\n{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}; {versions}\n")


def interleaved(rounds, **measures):
    """Each measure's median. Every round runs them all, in a rotating order, so that noise falls on each alike."""
    names = list(measures)
    results = {name: [] for name in names}
    for number in range(rounds):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            results[name].append(measures[name]())
    return {name: statistics.median(values) for name, values in results.items()}


def target(label, value, *, at_least=None, at_most=None, unit="x"):
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    aim = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{label:<58}{value:>8.{3 if not unit else 2}f}{unit:<4} aim: {aim}{unit}  {'met' if met else 'MISSED'}")
    sys.stdout.flush()
