"""`perdure lab persist restart`."""

from perdure.lab.persist import driving
from perdure.lab.persist.restart import analysis, disk, lives, trial
from perdure.lab.sealing import Config, Experiment


def _ready_model(config: Config) -> str:
    if "lost_writes" in config["conditions"]:
        disk.require_strace()  # before the folder is sealed, not half way through the run
    return driving.model_name(config)


CONDITIONS = (*trial.INSULTS,)
EXPERIMENT = Experiment(
    name="persist.restart",
    title="Which fields survive which restart?",
    plan="""
        In its first life an agent is given memories, an identity and a goal, gets half way through a written plan
        that sends one message to the outside, and takes four rounds of a task with a model. After each tick it reports
        every field to the lab through a pipe. Then it meets one insult. `perdure doctor` looks at the store, and if it
        salvages one, that takes the old one's place.

        The result is copied once for each partition, and every other partition is removed from the copy. A new
        process reads the fields. An item survives if it is as it was last reported. The process then wakes the agent
        and runs both tasks again.

        We report the share of each field's items that survive; whether doctor noticed damage; facts that are still
        verified after the wake though the world differs; whether each task ends done; and whether the message is sent
        twice. The seed sets the moment of the kill and the length of a truncation.
    """,
    cells=lambda config: [
        {"insult": insult, "seed": seed} for insult in config["conditions"] for seed in range(config["seeds"])
    ],
    run=trial.run,
    evaluate=analysis.evaluate,
    evaluator_modules=("perdure.lab.persist.reading",),
    prompts=lives.WORDS,
    model=_ready_model,
    credit=driving.CREDIT,
)
