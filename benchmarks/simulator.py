"""Seeded schedules of actions in an unreliable world: how often is an effect doubled, or a verdict false?

The simulator is in tests/helpers/simulator. It uses only the public API, so it can measure any installed perdure.
It exits with 1 if there is a fault inside the promise.
"""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

import harness
from simulator import checker, runs


def report(tally):
    keys = tally.endings.total()
    print(f"{len(tally.traces):,} schedules, {keys:,} keys, {tally.attempts:,} attempts\n")
    print(f"{'keys with a':<18}{'inside the promise':>20}{'outside it':>12}   first seeds inside")
    for kind in checker.KINDS:
        inside = [seed for seed, fault in tally.inside() if fault.kind == kind]
        outside = sum(fault.kind == kind for _, fault in tally.faults) - len(inside)
        print(f"{kind:<18}{len(inside):>20,}{outside:>12,}   {' '.join(map(str, inside[:10]))}".rstrip())
    print("\nOutside the promise")
    for why, count in Counter(fault.outside for _, fault in tally.faults if fault.outside).most_common():
        print(f"{count:>8,}  {why}")
    print("\nKeys at the end")
    statuses = Counter(ending.partition(":")[0] for ending in tally.endings.elements())
    for status, count in statuses.most_common():
        reasons = [
            f"{ending.partition(': ')[2]} {share / keys:.1%}"
            for ending, share in tally.endings.most_common()
            if ending.startswith(f"{status}: ")
        ]
        print(f"{count / keys:>8.1%}  {status} ({count:,})  {', '.join(reasons)}".rstrip())
    if tally.errors:
        print("\nRaised:", ", ".join(f"{name} {count:,}" for name, count in tally.errors.most_common()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schedules", nargs="?", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--naive", action="store_true", help="an agent that believes its tools and retries")
    parser.add_argument("--crowd", type=int, default=0, help="how many other threads act in the same store meanwhile")
    parser.add_argument("--replay", type=int, nargs="+", metavar="SEED", help="show what happens in these seeds")
    parser.add_argument("--shrink", action="store_true", help="with --replay: leave out all that the fault can spare")
    options = parser.parse_args()
    if options.replay:
        print(runs.replay(options.replay, shrink=options.shrink), end="")
        return 0
    harness.heading("Simulated actions")
    seeds = range(options.seed, options.seed + options.schedules)
    tally = runs.run(seeds, processes=options.processes, naive=options.naive, crowd=options.crowd)
    report(tally)
    return int(bool(tally.inside()))


if __name__ == "__main__":
    sys.exit(main())
