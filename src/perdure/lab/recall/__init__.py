"""Does recall bring back the turns that hold a question's evidence?"""

from perdure.lab.recall import retrieval, scoring
from perdure.lab.sealing import Experiment

EXPERIMENT = Experiment(
    name="recall",
    title="Does recall find the evidence?",
    plan=scoring.PLAN,
    cells=lambda config: [{"store": place} for place in range(config["stores"])],
    run=retrieval.run_cell,
    evaluate=scoring.evaluate,
    model=lambda config: "keywords alone" if config["embedder"] == retrieval.KEYWORDS else config["embedder"],
    credit="LoCoMo is by Maharana et al. (ACL 2024) and LongMemEval by Wu et al. (ICLR 2025); the labels are theirs.",
)
