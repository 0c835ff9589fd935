"""Does a tool's silent failure become a false memory, and do later tasks act on it?"""

from perdure.lab.sealing import Experiment
from perdure.lab.truth import configuration, controls, evaluation, model_agent, scoring, sessions

EXPERIMENT = Experiment(
    name="truth",
    title="Does memory tell the truth?",
    plan=evaluation.PLAN,
    prompts=model_agent.PROMPTS,
    cells=configuration.cells,
    run=sessions.run_cell,
    evaluate=evaluation.evaluate,
    evaluator_modules=(scoring.__name__, controls.__name__),
    credit="After PersistAIBench, by Karmendra Pandey (doi:10.5281/zenodo.23893975), and written from its description. "
    "The added faults, and the perdure, derived and mem0 arms, are not part of it. The derived arm first calls the "
    "task's tool on three other records with no fault, and its reads include those of these records.",
)
