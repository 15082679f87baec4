"""Someone who follows pages of the manual in a clone, and types each command as it stands."""

import re
import sys
import time

from devcluster.process import wait_until
from tests.support.manual import ROOT, first_missing, steps_of
from tests.support.pasting import Terminal

# These keep the first terminal until Ctrl-C. All others are typed into a second.
_STAYS = re.compile(r"make (demo|sandbox)")
# These change nothing, so they are repeated until they print what the page shows. All others get one try.
_ONLY_READS = re.compile(
    r"sherpa (status|explain|events|audit|report|simulate|doctor|sizes(?! apply)|policy validate)\b"
    r"|redis-cli .* LLEN "
)
PATIENCE = 180  # seconds, for one command's output


class Reader:
    def __init__(self, stack, folder):
        clone = folder / "clone"
        clone.mkdir(parents=True)
        (clone / "Makefile").symlink_to(ROOT / "Makefile")
        (clone / ".venv").symlink_to(sys.prefix)
        self._stack = stack
        self._first = Terminal(folder / "first", clone)
        self._second = Terminal(folder / "second", clone)

    def follow(self, page, *, exact_numbers=True, goals=None):
        """`goals` maps a heading to a check, which is given this reader after that section's last command."""
        steps = steps_of(page)
        unchecked = dict(goals or {})
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            self._take(step, exact_numbers)
            ends_section = following is None or following.section != step.section
            if ends_section and step.section in unchecked:
                unchecked.pop(step.section)(self)
        assert not unchecked, f"{page.name} has no commands under {list(unchecked)}"

    def ask(self, command):
        """Runs a command of the test's own in the second terminal."""
        status, output = self._second.attempt(command)
        assert status == 0, f"{command}\n{output}"
        return output

    def _take(self, step, exact_numbers):
        if _STAYS.fullmatch(step.command):
            self._start(step)
            return
        deadline = time.monotonic() + PATIENCE
        while True:
            status, output = self._second.attempt(step.command)
            missing = first_missing(step.shown, output, exact_numbers)
            is_as_shown = status == 0 and missing is None
            if is_as_shown or not _ONLY_READS.match(step.command) or time.monotonic() > deadline:
                break
            time.sleep(2)
        print(time.strftime("%H:%M:%S"), f"$ {step.command}\n{output}", flush=True)
        assert is_as_shown, f"`{step.command}` exited with {status}, and lacks the line {missing!r}"

    def _start(self, step):
        self._stack.callback(lambda: print(f"--- {step.command}\n{self._first.printed()}"))
        process = self._stack.enter_context(self._first.until_ctrl_c(step.command))
        self._stack.callback(self._second.close)

        def is_ready():
            assert process.poll() is None, self._first.printed()
            return first_missing(step.shown, self._first.printed(), exact_numbers=True) is None

        wait_until(is_ready, f"{step.command} to print {step.shown}", PATIENCE)
