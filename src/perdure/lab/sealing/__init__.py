'''Sealed experiments: a run that can be resumed after a kill, audited later, and read as one page.

To add an experiment, give a module under `perdure.lab` an `EXPERIMENT` whose name is that module's path below
`perdure.lab`. Nothing lists experiments: an audit imports the module that the seal names. In `lab/coins.py`:

    def cells(config):
        return [{"seed": seed} for seed in range(config["seeds"])]

    def toss(config, cell, scratch):
        return [{"heads": random.Random(cell["seed"]).random() < 0.5}]

    def evaluate(config, rows):  # each row is its cell's keys, then its own: {"seed": 0, "heads": False}
        heads = statistics.bootstrap(row["heads"] for row in rows)
        return Findings(tables=[Table("heads", "How often heads fell", [{"heads": heads}])])

    EXPERIMENT = Experiment(
        name="coins", title="A fair coin", plan="""The share of heads, with its interval.""",
        cells=cells, run=toss, evaluate=evaluate,
    )

`run(EXPERIMENT, {"seeds": 100}, Path("out"))` runs it, and `cli.lab.run_sealed` does so for a command, with
progress, printed tables and `--json`. `audit(Path("out"))` checks the folder.
'''

from perdure.lab.sealing.auditing import Audit, audit
from perdure.lab.sealing.experiment import Cell, Config, Experiment, Row
from perdure.lab.sealing.findings import Bars, Findings, Heatmap, Table
from perdure.lab.sealing.running import Outcome, run
from perdure.lab.sealing.samples import Item, Sample

__all__ = [
    "Audit",
    "Bars",
    "Cell",
    "Config",
    "Experiment",
    "Findings",
    "Heatmap",
    "Item",
    "Outcome",
    "Row",
    "Sample",
    "Table",
    "audit",
    "run",
]
