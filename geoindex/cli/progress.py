"""Progress bars on standard error, for long tasks, and only on a terminal."""

import sys
import threading
from time import monotonic
from typing import Any

from geoindex.cli.output import get_console
from geoindex.runtime.formatting import escape_control_characters

_DELAY_SECONDS = 0.5


class Bars:
    """A progress callback that shows one task at a time."""

    def __init__(self, quiet: bool = False) -> None:
        self._show_after = monotonic() + _DELAY_SECONDS if sys.stderr.isatty() and not quiet else float("inf")
        self._lock = threading.Lock()
        self._display: Any = None
        self._task: tuple[str, Any] = ("", None)

    def __call__(self, task: str, done: int, total: int | None) -> None:
        if monotonic() < self._show_after:
            return
        with self._lock:
            self._display = self._display or _start_display()
            if task != self._task[0]:
                for task_id in self._display.task_ids:
                    self._display.remove_task(task_id)
                self._task = task, self._display.add_task(escape_control_characters(task), total=total)
            self._display.update(self._task[1], completed=done)

    def close(self) -> None:
        with self._lock:
            self._show_after = float("inf")
            if self._display:
                self._display.stop()


def _start_display() -> Any:
    from rich import progress

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=get_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
