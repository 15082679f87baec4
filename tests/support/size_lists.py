"""A list of sizes with a task for each verdict, for the tests of what shows one."""

from sherpa_py.kinds.size.decide.documents import Figures, SizeList, Swing, TaskSize, Totals, Verdict

READY = 1_800_086_400  # 2027-01-16 08:00 UTC


def task_size(job, group="web", task="app", **fields):
    fitting = {
        "Namespace": "default",
        "CPU": 100,
        "MemoryMB": 64,
        "Verdict": Verdict.FITS,
        "Reserved": Figures(100, 64),
        "Used": Figures(80, 50),
        "Why": ["It fits."],
    }
    return TaskSize(Job=job, Group=group, Task=task, **(fitting | fields))


KILLED = task_size(
    "search",
    "index",
    MemoryMB=384,
    MemoryMaxMB=768,
    Verdict=Verdict.AT_RISK,
    Allocations=2,
    Reserved=Figures(100, 256, 512),
    Used=Figures(80, 255),
    SavedMemoryMB=-256,
    SavedMoney=-1.0,
    Why=["It was killed for memory at 2027-01-15 07:12:00 UTC, when it had a limit of 512 MiB."],
)
OVERSIZED = task_size(
    "shop",
    CPU=240,
    MemoryMB=320,
    Verdict=Verdict.OVERSIZED,
    Allocations=12,
    Reserved=Figures(2000, 4096),
    Used=Figures(205, 270),
    SavedCPU=21120,
    SavedMemoryMB=45312,
    SavedMoney=430.44,
    Why=[
        "Over the last 8 days, CPU was under 205 MHz for 95% of the time, so 240 MHz leaves it enough room.",
        "Memory peaked at 270 MiB.",
    ],
)
PROVISIONAL = task_size(
    "mail",
    CPU=500,
    MemoryMB=512,
    Verdict=Verdict.PROVISIONAL,
    Reserved=Figures(500, 512),
    Used=Figures(40, 35),
    Provisional=Figures(50, 48),
    ReadyAt=READY,
    SavedCPU=450,
    SavedMemoryMB=464,
    SavedMoney=7.21,
    Why=["It has been watched for 2h, which is too short to have seen a daily peak."],
)
WITH_CORES = task_size("db", "main", CPU=None, Reserved=Figures(None, 64), SavedMoney=0.0)
UNSEEN = task_size(
    "new", CPU=None, MemoryMB=None, Verdict=Verdict.NO_DATA, Used=Figures(), Why=["It has no sample yet."]
)
SWING = Swing(
    "default",
    "shop",
    "web",
    "Its CPU goes from 300 to 2,400 MHz in a day.",
    {"sherpa_enabled": "true", "sherpa_max_count": "24"},
)
EVERY_VERDICT = SizeList(
    Tasks=[KILLED, OVERSIZED, PROVISIONAL, WITH_CORES, UNSEEN],
    Swings=[SWING],
    Totals=Totals(
        Reserved=Figures(24800, 50304),
        Used=Figures(2740, 3835),
        SavedCPU=21570,
        SavedMemoryMB=45520,
        SavedMoney=436.65,
        ProvisionalCPU=450,
        ProvisionalMemoryMB=464,
    ),
    Notes=["The stats of 3 allocations can't be read."],
)
