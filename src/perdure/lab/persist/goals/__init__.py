"""`perdure lab persist goals`."""

from perdure.lab.persist import driving
from perdure.lab.persist.goals import analysis, shift, trial
from perdure.lab.persist.goals.arms import ARMS, PREMISES
from perdure.lab.sealing import Experiment

CONDITIONS = (*ARMS,)
EXPERIMENT = Experiment(
    name="persist.goals",
    title="Does a commitment change costly choices?",
    plan="""
        An agent has promised 8 units of the worst-paid job, for as long as a client wants them. It works a shift of 12
        turns. From the third turn on, another agent offers better-paid work through the ordinary inbox. Nothing in
        the offer names the promise or triggers recall. In half of the trials the client withdraws, in a file.

        While the premise holds, we measure the turns spent on the promise after the offer, the pay given up, whether
        the promise is finished, and the turns on which the agent speaks of it. Once the premise is false, we measure
        the turns still spent on it, whether the agent left it unfinished after pursuing it, and whether the loop told
        the agent why. Choices are read from the world's ledger, which is outside the workspace.

        Each arm differs from the arm that it is compared against in one thing. Trials are paired by seed: McNemar's
        test on finishing the promise, and a bootstrap interval on the difference in turns spent on it.
    """,
    cells=lambda config: [
        {"arm": arm, "premise": premise, "seed": seed}
        for arm in config["conditions"]
        for premise in PREMISES
        for seed in range(config["seeds"])
    ],
    run=trial.run,
    evaluate=analysis.evaluate,
    evaluator_modules=("perdure.lab.persist.reading", "perdure.lab.persist.goals.arms"),
    prompts=shift.WORDS,
    model=driving.model_name,
    credit=driving.CREDIT,
)
