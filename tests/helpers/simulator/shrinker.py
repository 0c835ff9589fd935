"""Cuts a schedule down to what its fault needs."""

from dataclasses import MISSING, fields, replace

from simulator.schedules import Call


def shrink(schedule, still_fails):
    while smaller := next(filter(still_fails, _smaller(schedule)), None):
        schedule = smaller
    return schedule


def _smaller(schedule):
    for steps in _simpler(schedule.steps, _simpler_step):
        yield replace(schedule, steps=steps)
    named = repr(schedule.steps)
    for action in schedule.actions:
        if repr(action.key) not in named and len(schedule.actions) > 1:
            yield replace(schedule, actions=tuple(one for one in schedule.actions if one is not action))
    for actions in _simpler(schedule.actions, _simpler_action, drop=False):
        yield replace(schedule, actions=actions)
    yield from _with_a_default(schedule)


def _simpler(items, simpler_item, *, drop=True):
    for place, item in enumerate(items):
        if drop:
            yield items[:place] + items[place + 1 :]
        for other in simpler_item(item):
            yield (*items[:place], other, *items[place + 1 :])


def _with_a_default(item):
    for field in fields(item):
        if field.default not in (MISSING, getattr(item, field.name)):
            yield replace(item, **{field.name: field.default})


def _simpler_step(step):
    if isinstance(step, Call):
        yield from _with_a_default(step)
        for meanwhile in _simpler(step.meanwhile, lambda pair: ((pair[0], one) for one in _simpler_step(pair[1]))):
            yield replace(step, meanwhile=meanwhile)


def _simpler_action(action):
    yield from _with_a_default(action)
    for goals in _simpler(action.goals, _with_a_default, drop=len(action.goals) > 1):
        yield replace(action, goals=goals)
