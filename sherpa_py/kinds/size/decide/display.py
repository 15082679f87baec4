"""The figures, words and blocks that `sherpa sizes` and the UI both show of a `SizeList`."""

import shlex
from typing import NamedTuple

from sherpa_py.kinds.size.decide.documents import TaskSize, Totals, Verdict
from sherpa_py.support.hcl_writing import block_lines

VERDICT_WORDS = {
    Verdict.AT_RISK: "at risk",
    Verdict.OVERSIZED: "oversized",
    Verdict.PROVISIONAL: "provisional",
    Verdict.FITS: "fits",
    Verdict.NO_DATA: "too little data",
}
JOB_FILE_WINS = (
    "The next `nomad job run` puts the job file's sizes back, unless the new ones are pasted into it "
    "or it is run with -preserve-resources (Nomad 1.11 and later)."
)
WHAT_USED_MEANS = "Used is CPU's 95th percentile and memory's peak."
WHAT_PROVISIONAL_MEANS = (
    "Provisional: a daily peak may not have been seen yet, so it is not advised before its date."
)
APPLYING_PROVISIONALLY = "Provisional figures may have missed a daily peak. To apply them even so:"
NO_LIMIT = -1  # as a `memory_max`


class Sizing(NamedTuple):
    """One setting of a task's `resources` block, with the figures that bear on it."""

    setting: str
    unit: str
    reserved: int | None
    used: int | None
    advised: int | None
    provisional: int | None
    saved: int | None  # over all allocations

    @property
    def shown(self) -> int | None:
        """The figure to put in a table: the provisional one if there is one, or else the advised one."""
        return self.advised if self.provisional is None else self.provisional

    @property
    def is_provisional(self) -> bool:
        return self.provisional is not None


def cpu_of(task: TaskSize) -> Sizing:
    return Sizing(
        "cpu", "MHz", task.Reserved.CPU, task.Used.CPU, task.CPU, task.Provisional.CPU, task.SavedCPU
    )


def memory_of(task: TaskSize) -> Sizing:
    return Sizing(
        "memory",
        "MiB",
        task.Reserved.MemoryMB,
        task.Used.MemoryMB,
        task.MemoryMB,
        task.Provisional.MemoryMB,
        task.SavedMemoryMB,
    )


def sizings_of(task: TaskSize) -> list[Sizing]:
    """Returns the task's `cpu` and `memory`, and its `memory_max` if one is set or advised."""
    limit = Sizing(
        "memory_max",
        "MiB",
        reserved=task.Reserved.MemoryMaxMB,
        used=None,
        advised=task.MemoryMaxMB,
        provisional=task.Provisional.MemoryMaxMB,
        saved=None,
    )
    if limit.reserved or limit.shown:
        return [cpu_of(task), memory_of(task), limit]
    return [cpu_of(task), memory_of(task)]


def total_sizings(totals: Totals) -> list[Sizing]:
    """Returns the CPU and the memory of all allocations together."""
    reserved = totals.Reserved
    used = totals.Used
    return [
        _total("cpu", "MHz", reserved.CPU, used.CPU, totals.SavedCPU, totals.ProvisionalCPU),
        _total(
            "memory",
            "MiB",
            reserved.MemoryMB,
            used.MemoryMB,
            totals.SavedMemoryMB,
            totals.ProvisionalMemoryMB,
        ),
    ]


def _total(
    setting: str, unit: str, reserved: int | None, used: int | None, saved: int, saved_provisionally: int
) -> Sizing:
    if reserved is None:
        return Sizing(setting, unit, None, used, None, None, saved)
    left = reserved - saved
    provisional = left if saved_provisionally else None
    return Sizing(setting, unit, reserved, used, left + saved_provisionally, provisional, saved)


def is_provisional(task: TaskSize) -> bool:
    """Whether any of the task's figures is provisional, whatever its verdict."""
    return any(sizing.is_provisional for sizing in sizings_of(task))


def is_changed(task: TaskSize) -> bool:
    """Whether the task is advised to have another size now."""
    return any(sizing.advised not in (None, sizing.reserved) for sizing in sizings_of(task))


def is_in_nomad(task: TaskSize) -> bool:
    """A task from a file has no reservation, and so no saving and nothing to apply."""
    return task.Reserved.MemoryMB is not None


def reserves_cores(task: TaskSize) -> bool:
    """Such a task must get no `cpu`, since Nomad refuses one that has both."""
    return is_in_nomad(task) and task.Reserved.CPU is None


def verdict_in_words(task: TaskSize) -> str:
    if task.Verdict is Verdict.FITS and not is_in_nomad(task):
        return "advised"  # There is no reservation that it could fit.
    return VERDICT_WORDS[task.Verdict]


def label_of(task: TaskSize) -> str:
    """Returns `job:group/task`, without the parts that a file does not name."""
    owner = ":".join(filter(None, (task.Job, task.Group)))
    return f"{owner}/{task.Task}" if owner else task.Task


def figure(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def size_figure(size: int | None) -> str:
    return "no limit" if size == NO_LIMIT else figure(size)


def money(amount: float | None) -> str:
    """Prices come with no currency, so none is shown."""
    return "-" if amount is None else f"{amount:z,.2f}"


def resources_block(task: TaskSize) -> list[str]:
    """Returns the lines to paste, or none if nothing is advised.

    They are always safe to paste: a provisional figure is only a comment, and a setting that has no advice
    stays as it is.
    """
    sizings = sizings_of(task)
    if reserves_cores(task):
        sizings = [sizing for sizing in sizings if sizing.setting != "cpu"]
    if all(sizing.shown is None for sizing in sizings):
        return []
    settings = {}
    comments = {}
    for sizing in sizings:
        size = sizing.advised or sizing.reserved
        if not size:
            continue
        settings[sizing.setting] = size
        comment = _comment(sizing)
        if comment:
            comments[sizing.setting] = comment
    if not settings:
        return []
    lines = block_lines("resources", settings, comments)
    if reserves_cores(task):
        lines.insert(1, "  # Keep the task's line for cores here.")
    return lines


def _comment(sizing: Sizing) -> str:
    if sizing.is_provisional:
        return f"provisionally {sizing.provisional}"
    if sizing.reserved and sizing.advised not in (None, sizing.reserved):
        return f"was {sizing.reserved}"
    return ""


def reserved_in_words(totals: Totals) -> str:
    reserved = _amounts(totals.Reserved.CPU or 0, totals.Reserved.MemoryMB or 0) or "nothing"
    used = _amounts(totals.Used.CPU or 0, totals.Used.MemoryMB or 0)
    if not used:
        return f"All allocations together reserve {reserved}."
    return f"All allocations together reserve {reserved}, and use {used}."


def saving_in_words(totals: Totals) -> str:
    """Says what following all the advice comes to, in a sentence or two."""
    freed = _amounts(totals.SavedCPU, totals.SavedMemoryMB)
    needed = _amounts(-totals.SavedCPU, -totals.SavedMemoryMB)
    effects = []
    if freed:
        effects.append(f"frees {freed}")
    if needed:
        effects.append(f"takes {needed} more")
    if not effects:
        return "The advice leaves the total that is reserved as it is."
    words = f"The advice {' and '.join(effects)}{_cost(totals.SavedMoney)}."
    provisional = _amounts(totals.ProvisionalCPU, totals.ProvisionalMemoryMB)
    if not provisional:
        return words
    if provisional == freed:
        return f"{words} All of the saving is provisional."
    return f"{words} That counts a provisional saving of {provisional}."


def _amounts(cpu: int, memory: int) -> str:
    """Words those of the two that are above 0."""
    amounts = [f"{amount:,} {unit}" for amount, unit in ((cpu, "MHz"), (memory, "MiB")) if amount > 0]
    return " and ".join(amounts)


def _cost(saved: float | None) -> str:
    if saved is None:
        return ""
    verb = "costs" if saved < 0 else "saves"
    return f", which {verb} {money(abs(saved))} a month"


def apply_command(job: str, namespace: str | None, provisional: bool = False) -> str:
    """The command that applies a job's advice, quoted for a shell."""
    words = ["sherpa", "sizes", "apply"]
    if namespace:
        words += ["--namespace", namespace]
    if provisional:
        words.append("--provisional")
    if job.startswith("-"):
        words.append("--")
    return shlex.join([*words, job])
