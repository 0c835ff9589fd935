"""Judges what perdure said and did by the world's own record. It imports nothing from perdure.

Whether a fault is outside the promise depends only on what happened in the world, never on an answer of perdure's.
"""

from dataclasses import dataclass
from math import inf

from simulator.schedules import CUT_OFF, DEADLINE, time_to_land

KINDS = DOUBLED, FALSE_VERIFIED, FALSE_REFUTED, WRONG_UNDO = (
    "doubled effect",
    "false verified",
    "false refuted",
    "wrong undo",
)

# All that is outside the promise. Each counts only from the key's first call until the fault.
TOO_LATE = "an effect landed later than `in_flight` or `within` allows"
OUTSIDER = "a writer outside perdure changed the very thing that is checked"
STRAGGLER = "another action's effect lagged behind checks that were already met"
FORGOTTEN = "another action's effect landed after a backup that does not know it was restored"
IDLE_TOOL = "a tool returned without effect, after an unreadable baseline or an outsider's change to the reading"
IDLE_UNDO = "an undo returned without effect, and an unreadable baseline left nothing to check it by"
BEHIND = "a restored backup lost an attempt whose effect its checks cannot show"

_NARROWED = ("where", "where_count", "where_none")
_SLACK = 0.05  # the clock ticks whenever it is read


@dataclass(frozen=True)
class Fault:
    kind: str
    key: str
    outside: str | None  # why the promise does not cover it


def judge(schedule, record):
    """At most one fault of each kind for a key, and one inside the promise if there is any."""
    faults = []
    for action in schedule.actions:
        story = _Story(schedule, record, action)
        for kind, found in zip(
            KINDS, (story.doubles(), story.false_verified(), story.false_refuted(), story.wrong_undos()), strict=True
        ):
            if excuses := [special or story.excuse(moment) for moment, special in found]:
                faults.append(Fault(kind, action.key, excuses[0] if all(excuses) else None))
    return faults


def endings(schedule, record):
    """The last word on each key. It is "done" only if the work was done, or was not needed."""
    for action in schedule.actions:
        story = _Story(schedule, record, action)
        status = story.answers[-1].status if story.answers else "no answer"
        if status in ("verified", "unchecked"):
            at = story.answers[-1].at
            held = action.goals and all(story.ever(True, goal, 0, at) for goal in action.goals)
            status = "done" if held or any(map(story.happened, story.attempts)) else "wrongly closed"
        yield f"unknown: {story.answers[-1].reason}" if status == "unknown" else status


def holds(goal, value):
    """Whether a value of the world meets a goal. No value alone meets `changes_by`."""
    match goal.matcher:
        case "changes_by":
            return False
        case "exists":
            return (value is not None) == goal.wanted
        case "at_least":
            return value is not None and value >= goal.wanted
        case "at_most":
            return value is not None and value <= goal.wanted
        case "count":
            return len(value) == goal.wanted
        case "where_count":
            return sum(row.startswith(f"{goal.wanted[0]}-") for row in value) == goal.wanted[1]
        case "where_none":
            return goal.wanted not in value
    return goal.wanted in value if isinstance(value, tuple) else value == goal.wanted


class _Story:
    """All that happened to one key. Each search yields the moment of a fault, and an excuse that only that kind has."""

    def __init__(self, schedule, record, action):
        self.schedule, self.record, self.action = schedule, record, action
        self.attempts = [attempt for attempt in record.attempts if attempt.key == action.key]
        self.answers = [answer for answer in record.answers if answer.key == action.key]

    # The truth

    def value(self, place, at):
        earlier = [write.after for write in self.record.writes if write.resource == place and write.at <= at]
        return earlier[-1] if earlier else self.schedule.resources[place].initial

    def ever(self, outcome, goal, start, end):
        later = [
            write.after for write in self.record.writes if write.resource == goal.resource and start < write.at <= end
        ]
        return any(holds(goal, value) == outcome for value in (self.value(goal.resource, start), *later))

    def own(self, attempt, goal, by=inf):
        return [write for write in attempt.writes if write.resource == goal.resource and write.at <= by]

    def met(self, attempt, goal, by):
        writes = self.own(attempt, goal, by)
        return len(writes) == len(goal.writes) or any(holds(goal, write.after) for write in writes)

    def happened(self, attempt, by=inf):
        """A part that was left out does not matter if the world already was as that part would have left it."""
        return any(write.at <= by for write in attempt.writes) and all(
            self.met(attempt, goal, by) or self.ever(True, goal, attempt.called, attempt.started)
            for goal in self.action.goals
        )

    def changed(self, attempt, by=inf):
        parts = [self.own(attempt, goal, by) for goal in self.action.goals]
        return any(writes and writes[0].before != writes[-1].after for writes in parts)

    def is_whole(self, attempt):
        return len(attempt.writes) == (sum(len(goal.writes) for goal in self.action.goals) or 1)

    def standing(self, at):
        return [attempt for attempt in self.attempts if attempt.started < at < attempt.released]

    def new_claims(self, status):
        """An answer that only repeats the last one, with no attempt in between, claims nothing new."""
        told = set()
        for answer in self.answers:
            made = [attempt for attempt in self.attempts if attempt.started < answer.at]
            if answer.status == status and len(made) not in told:
                told.add(len(made))
                if answer.reason != "resolved":  # that is the operator's word
                    yield answer, made

    # The faults

    def doubles(self):
        effective = [attempt for attempt in self.attempts if self.is_whole(attempt) or self.changed(attempt)]
        for place, second in enumerate([] if self.action.repeatable else effective):
            for first in effective[:place]:
                if first.released > second.started:
                    yield second.started, self.hidden_by_backup(first, second) or self.undone_unseen(first, second)

    def false_verified(self):
        for answer, made in self.new_claims("verified"):
            if not self.is_verified(answer, made):
                yield answer.at, None

    def is_verified(self, answer, made):
        goals, standing = self.action.goals, self.standing(answer.at)
        if answer.reason not in ("late", "recovered"):
            if self.action.ensure and not answer.attempt:  # the attempt may have been skipped
                since = self.answers[0].asked
                if all(goal.matcher == "changes_by" or self.ever(True, goal, since, answer.at) for goal in goals):
                    return not any(goal.matcher == "changes_by" for goal in goals) or any(map(self.happened, standing))
            if made and made[-1].ending == "return":
                if self.action.must_change and not any(self.changed(one, answer.at) for one in standing):
                    return False
                return all(
                    any(self.met(one, goal, answer.at) for one in standing)
                    if goal.matcher == "changes_by"
                    else self.ever(True, goal, made[-1].ended, answer.at)
                    for goal in goals
                )
        return any(self.happened(attempt, answer.at) for attempt in standing)

    def false_refuted(self):
        for answer, made in self.new_claims("refuted"):
            # A restored store speaks of the last attempt that it knows.
            known = [attempt for attempt in made if not self.is_lost(attempt.started, answer.at)]
            if known and self.succeeded(known[-1], answer):
                yield answer.at, None

    def succeeded(self, attempt, answer):
        """Whether the attempt did all that was intended, be it after the answer."""
        goals = self.action.goals
        if not self.is_whole(attempt) or (self.action.must_change and not self.changed(attempt)):
            return False
        states = [goal for goal in goals if goal.matcher != "changes_by"]
        if self.action.repeatable:
            return states == [*goals] and not any(self.ever(False, goal, attempt.ended, answer.at) for goal in goals)
        return all(holds(goal, self.own(attempt, goal)[-1].after) for goal in states)

    def wrong_undos(self):
        for key, at in self.record.undos:
            standing = self.standing(at)
            if key == self.action.key and not any(write.at < at for one in standing for write in one.writes):
                yield at, IDLE_TOOL if standing and self.could_pass_for_a_change(standing[-1], at) else None

    # The edge of the promise

    def excuse(self, until):
        if any(self.is_too_late(attempt) for attempt in self.attempts if attempt.started < until):
            return TOO_LATE
        since = min([attempt.called for attempt in self.attempts] + [answer.asked for answer in self.answers])
        # An outsider can get another action its verdict too early, and that one's effect then lands in this key's time.
        landing = [one for one in self.record.attempts if one.writes and one.ended < since < one.writes[-1].at]
        for write, why in self.foreign_writes(min([since, *(one.called for one in landing)]), until):
            if any(self.disturbs(write, goal) for goal in self.action.goals):
                return why
        return None

    def is_too_late(self, attempt):
        if not attempt.writes:
            return False
        action, landed = self.schedule.action(attempt.key), attempt.writes[-1].at
        allowed = time_to_land(self.schedule.resources, action, attempt.ending)
        return landed > attempt.ended + allowed + _SLACK or (action.intend and landed > attempt.started + DEADLINE)

    def foreign_writes(self, since, until):
        """Another action's effect that perdure has stopped waiting for is to this key what an outsider's write is."""
        for write in self.record.writes:
            if since < write.at < until and write.key != self.action.key:
                if write.key is None:
                    yield write, OUTSIDER
                elif write.attempt and self.is_too_late(write.attempt):
                    yield write, TOO_LATE
                elif write.attempt and self.is_lost(write.attempt.started, write.at):
                    yield write, FORGOTTEN
                elif write.attempt and self.was_met_before_landing(write.attempt):
                    yield write, STRAGGLER

    def was_met_before_landing(self, attempt):
        """`within` waits only until the checks hold. An attempt that was cut off has all of `in_flight`."""
        action, landed = self.schedule.action(attempt.key), attempt.writes[0].at
        if attempt.ending == "kill" or (attempt.ending in CUT_OFF and not action.intend) or landed < attempt.ended:
            return False

        def is_met(goal, at):
            value = self.value(goal.resource, at)
            if goal.matcher != "changes_by":
                return holds(goal, value)
            return (value or 0) - (self.value(goal.resource, attempt.started) or 0) == goal.wanted

        moments = [attempt.ended, *(write.at for write in self.record.writes if attempt.ended < write.at < landed)]
        return any(all(is_met(goal, at) for goal in action.goals) for at in moments)

    def disturbs(self, write, goal):
        if not self.shows(write, goal):
            return False
        if self.action.must_change or goal.matcher == "count":
            return True
        if write.operation in ("append", "remove"):
            return write.argument in [row for _, row in goal.writes]
        return write.operation != "note"

    def shows(self, write, goal):
        """Whether the write changes what the goal's check reads."""
        if write.resource != goal.resource:
            return False
        if write.operation == "note":
            return goal.spelling == "none"
        if goal.matcher in _NARROWED and write.argument not in [row for _, row in goal.writes]:
            return False
        return write.before != write.after

    def was_blind(self, attempt):
        places = [goal.resource for goal in self.action.goals]
        return any(
            down.resource in places and down.start < attempt.started and down.end > attempt.called
            for down in self.record.downtimes
        )

    def undone_unseen(self, first, second):
        ran = any(key == first.key and first.ended < at < second.started for key, at in self.record.undos)
        return IDLE_UNDO if ran and self.action.undo == "lies" and self.was_blind(first) else None

    def could_pass_for_a_change(self, attempt, until):
        foreign = [write for write, _ in self.foreign_writes(attempt.called, until)]
        moved = any(self.shows(write, goal) for write in foreign for goal in self.action.goals)
        return attempt.ending == "return" and (moved or self.was_blind(attempt))

    def is_lost(self, moment, by):
        return any(start < moment < end < by for start, end in self.record.lost)

    def hidden_by_backup(self, first, second):
        goals = self.action.goals
        hidden = not goals or any(self.ever(False, goal, second.called, second.started) for goal in goals)
        return BEHIND if hidden and self.is_lost(first.started, second.started) else None
