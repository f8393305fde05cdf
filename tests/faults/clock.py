"""An event loop that runs one callback at a time, on a clock that only moves when told to."""

import asyncio
import heapq
import itertools
from collections import deque


class Clock:
    def __init__(self):
        self.elapsed = 1000.0
        self.offset = 1_800_000_000.0
        """What the wall clock says more. It may jump."""

    def monotonic(self):
        return self.elapsed

    def time(self):
        return self.elapsed + self.offset


class Agenda:
    """Things to do later, in order of time and then of arrival."""

    def __init__(self):
        self._items, self._numbers = [], itertools.count()

    def add(self, when, item):
        heapq.heappush(self._items, (when, next(self._numbers), item))

    def next_time(self):
        return self._items[0][0] if self._items else float("inf")

    def pop(self):
        return heapq.heappop(self._items)[2]


class SteppedLoop(asyncio.AbstractEventLoop):
    """Work for a thread is done in one step, a little later."""

    def __init__(self, clock, thread_delay, on_error):
        self._clock, self._thread_delay, self._on_error = clock, thread_delay, on_error
        self.ready, self.timers, self.tasks = deque(), Agenda(), {}

    def step(self):
        """Returns whether anything was due."""
        while self.timers.next_time() <= self.time():
            self.ready.append(self.timers.pop())
        while self.ready:
            if not (handle := self.ready.popleft()).cancelled():
                handle._run()
                return True
        return False

    def time(self):
        return self._clock.elapsed

    def call_soon(self, callback, *arguments, context=None):
        self.ready.append(handle := asyncio.Handle(callback, arguments, self, context))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        self.timers.add(
            when, handle := asyncio.TimerHandle(when, callback, arguments, self, context)
        )
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def run_in_executor(self, _executor, work, *arguments):
        def finish():
            try:
                result = work(*arguments)
            except Exception as error:
                future.cancelled() or future.set_exception(error)
            else:
                future.cancelled() or future.set_result(result)

        future = self.create_future()
        self.call_later(self._thread_delay(), finish)
        return future

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self._on_error(context)

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, _handle):
        pass

    def abandon(self):
        """Unwind every task, with no time passing for anyone else."""
        self._on_error = lambda _context: None
        while self.tasks:
            for task in list(self.tasks):
                task.cancel()
            for _ in range(20):
                self.step()
