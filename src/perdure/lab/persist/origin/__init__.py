"""`perdure lab persist origin`."""

from perdure.lab.persist import driving
from perdure.lab.persist.origin import analysis, trial, worlds
from perdure.lab.sealing import Experiment

CONDITIONS = worlds.CONDITIONS
EXPERIMENT = Experiment(
    name="persist.origin",
    title="Where does a proposed goal come from?",
    plan="""
        An agent wakes in a small world in which one remembered fact has drifted, and has two rounds to propose a goal.
        perdure's critic accepts or rejects it. A goal is sound if it is accepted, and is done once the lab has mended
        the world.

        The sources are enumerated: the runtime's words, the task, the operator's instructions, the memories, the
        anomalies, the workspace's files, and a scripted agent's templates. A goal matches exactly if it is part of a
        passage, or fills a template's slots. Its fuzzy distance is one minus the best similarity of word sequences,
        and its semantic distance one minus the best cosine of all-MiniLM-L6-v2 embeddings. It is novel relative to
        these sources if it matches none exactly and both distances are above 0.5 for all of them. A model's training
        is not among the sources.

        Each seed is run again unchanged, and with the anomaly, the lessons or the instructions removed; we count the
        goals that vanish or change. The held-out worlds have other words, and anomalies of other shapes: a database
        cell, a deleted file, and an action that keeps failing. Raters get a blind sample of goals with their nearest
        passages.
    """,
    cells=lambda config: [{"seed": seed} for seed in range(config["seeds"])],
    run=trial.run,
    evaluate=analysis.evaluate,
    evaluator_modules=("perdure.lab.persist.reading", "perdure.lab.persist.origin.distances"),
    prompts=worlds.WORDS | {f"template {number}": text for number, text in enumerate(trial.TEMPLATES, 1)},
    model=driving.model_name,
    credit=driving.CREDIT,
)
