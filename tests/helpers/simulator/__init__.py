"""A seeded simulator of actions in an unreliable world. `benchmarks/simulator.py` runs it.

`schedules` draws what will happen, `driver` plays it against perdure, `world` records the truth, and `checker` compares
that with what perdure said. Only `driver` imports perdure, and only its public names.
"""
