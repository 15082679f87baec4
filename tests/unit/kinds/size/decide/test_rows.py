"""The rows of `sherpa sizes`, their order and their totals."""

from sherpa_py.kinds.size.decide.documents import Figures, TaskSize, Totals
from sherpa_py.kinds.size.decide.rows import Prices, size_list, task_size
from sherpa_py.model.sizes import Size
from tests.support.usage import advice_for, watched

PRICES = Prices(cpu=10, memory=4)


def row(name: str, reserved: Size, count: int = 1, days: float = 2, prices: Prices = PRICES) -> TaskSize:
    """The task needs 1,090 MHz and 1,070 MiB."""
    model = watched(days, 1000, 1000)
    advice = advice_for(model, reserved)
    return task_size(
        advice, model, reserved, count, prices, name == "charted", "default", "shop", "web", name
    )


def test_a_saving_is_over_all_allocations_and_a_raise_is_negative():
    task = row("app", Size(2090, 558), count=2)
    assert (task.CPU, task.MemoryMB, task.Reserved) == (1090, 1070, Figures(2090, 558))
    assert (task.SavedCPU, task.SavedMemoryMB, task.SavedMoney) == (2000, -1024, 16)


def test_money_needs_a_price():
    assert row("app", Size(2090, 2094), prices=Prices()).SavedMoney is None
    assert row("app", Size(2090, 2094), prices=Prices(memory=4)).SavedMoney == 4


def test_the_chart_is_given_only_when_asked_for():
    assert (len(row("charted", Size(1, 1)).Use), row("app", Size(1, 1)).Use) == (25, [])


def test_tasks_at_risk_come_first_and_then_the_largest_waste():
    tasks = [
        row("unseen", Size(9000, 9000), days=0),
        row("fits", Size(1100, 1100)),
        row("memory", Size(1100, 3000)),
        row("many", Size(1100, 2000), count=9),
        row("new", Size(2500, 1100), days=0.5),
        row("slow", Size(100, 1100)),
        row("tight", Size(9000, 1000)),
    ]
    for prices in (PRICES, Prices()):
        names = [task.Task for task in size_list(tasks, [], [], prices).Tasks]
        assert names == ["tight", "slow", "many", "new", "memory", "fits", "unseen"]


def test_totals_say_how_much_is_provisional():
    tasks = [row("old", Size(2090, 2094), count=3), row("new", Size(3090, 1070), days=0.5)]
    assert size_list(tasks, [], [], PRICES).Totals == Totals(
        Reserved=Figures(9360, 7352),
        Used=Figures(4000, 4000),
        SavedCPU=5000,
        SavedMemoryMB=3072,
        SavedMoney=62,
        ProvisionalCPU=2000,
    )
    assert size_list([], [], [], PRICES).Totals == Totals()
