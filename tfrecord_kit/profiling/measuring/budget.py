"""The time limit of a run."""

import math
import time

from tfrecord_kit.errors import OptionError

SHORTEST_PASS = 0.15
_LONGEST_PASS_SHARE = 0.2


class Budget:
    """The seconds that a run may take, counted from its creation."""

    def __init__(self, seconds: float) -> None:
        if not 0 < seconds < math.inf:
            raise OptionError(f"The seconds must be a number above 0, not {seconds!r}.")
        self.seconds = seconds
        self._start = time.monotonic()

    def rewind_to(self, seconds: float) -> None:
        """Counts at most `seconds` of the time that has passed."""
        self._start = max(self._start, time.monotonic() - seconds)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        # The last moments are kept for the report, and for the process to end.
        return max(0.0, self.seconds - min(1.5, 0.04 * self.seconds) - self.spent)

    def pass_seconds(self, passes: float, *, keep: float = 0.0) -> float:
        """The length of each of the next `passes`, so that `keep` seconds remain after them."""
        even = (self.left - keep) / passes
        return min(max(even, SHORTEST_PASS), self.seconds * _LONGEST_PASS_SHARE)
