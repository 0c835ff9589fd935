"""Virtual time, so that waiting costs nothing and a seed always plays the same."""

import heapq
import itertools
import sys
import threading
import time

_EPOCH = 1_800_000_000
_TICK = 2**-16  # no two looks at the clock give the same moment, so moments order the record
_SHORTEST_SLEEP = 0.5  # a system may oversleep, and every poll costs a real read


class Clock:
    def __init__(self):
        self._now = self.started = self.wall_offset = 0.0
        self._timers = []
        self._order = itertools.count()
        self.on_sleep = lambda: None
        self.bystanders, self._real_sleep = set(), time.sleep  # threads that read the clock, and never move it

    def install(self):
        """For the rest of this process. perdure binds some of these functions as it is imported."""
        assert "perdure" not in sys.modules
        time.time, time.monotonic, time.sleep = self.wall, self.now, self.sleep
        time.clock_gettime = lambda which: self.wall() if which == time.CLOCK_REALTIME else self.now()

    def restart(self):
        """Begin a schedule on a whole second, long after any other."""
        self._timers.clear()
        self._now = self.started = float(int(self._now) + 10_000)
        self.wall_offset = 0.0

    def now(self):
        if threading.current_thread() not in self.bystanders:
            self._now += _TICK
        return self._now

    def wall(self):
        return _EPOCH + self.now() + self.wall_offset

    def sleep(self, seconds):
        if threading.current_thread() in self.bystanders:
            self._real_sleep(0.001)
            return
        self.on_sleep()
        self.advance(max(seconds, _SHORTEST_SLEEP))

    def after(self, seconds, call):
        heapq.heappush(self._timers, (self._now + seconds, next(self._order), call))

    def advance(self, seconds):
        until = self._now + seconds
        while self._timers and self._timers[0][0] <= until:
            due, _, call = heapq.heappop(self._timers)
            self._now = max(self._now, due)
            call()
        self._now = max(self._now, until)

    def drain(self):
        """Wait until everything that is on its way has happened."""
        while self._timers:
            self.advance(max(0, self._timers[0][0] - self._now) + _TICK)
