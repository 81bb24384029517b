"""What stops work that is due: a closed window, or a throttle."""

import math
import time

from maintenance import text
from maintenance.rules import window
from maintenance.rules.result import Reason
from maintenance.rules.signatures import call_with
from maintenance.run.context import RunContext
from maintenance.run.transaction import unfenced
from maintenance.store import clock

_ASK_EVERY = 1.0


class WindowAndThrottle:
    def __init__(self, context: RunContext) -> None:
        self._context, self._run = context, context._active
        task, self._closes_at, self._ask_at = self._run.task, math.inf, 0.0
        state = self._run.state_at_start
        # A person may have pressed "Run anyway". That holds for the stored request, and for no later run.
        overridden = self._run.claim.owner.stored_force and state.forced_past_throttle
        self._throttles = () if overridden else task.throttle or ()
        if task.window and not self._run.request.mode.forced:
            self._closes_at = window.next_close(task.window, task.timezone, self._run.claim.owner.started)

    def reason(self) -> Reason | None:
        """Return why the run must stop, if it must. Call this outside any transaction.

        Throttles are asked at most once a second. Once one has said to stop, that answer stands for the whole run.
        """
        run = self._run
        if self._closes_at < math.inf and clock.now() >= self._closes_at:
            return Reason.WINDOW
        if self._throttles and not run.throttle_reason and time.monotonic() >= self._ask_at:
            run.throttle_reason = text.line(next(filter(None, map(self._ask, self._throttles)), ""), 300)
            self._ask_at = time.monotonic() + _ASK_EVERY
        return Reason.THROTTLED if run.throttle_reason else None

    def _ask(self, throttle: object) -> str:
        name = getattr(throttle, "__name__", type(throttle).__name__)
        try:
            with unfenced(self._run):
                answer = call_with(throttle, self._context)  # type: ignore[arg-type]
                return answer if isinstance(answer, str) else f"{name} returned true." if answer else ""
        except Exception as error:
            return f"{name} cannot measure ({text.describe(error)})."
