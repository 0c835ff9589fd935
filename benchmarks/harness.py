"""What the benchmarks share: quiet peers, interleaved rounds, and how results are printed."""

import os
import platform
import statistics
from importlib.metadata import version

for name, value in {
    "PERDURE_USER_DIR": "none",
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


def figure(label, value, *, unit="x"):
    print(f"{label:<58}{value:>8.{2 if unit else 3}f}{unit}", flush=True)
