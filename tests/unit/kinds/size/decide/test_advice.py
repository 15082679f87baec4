"""From a demand and a reservation to a size: dead bands, kills, holds and memory_max."""

import random

import pytest

from sherpa_py.kinds.size.decide.advice import advise, demand_of
from sherpa_py.kinds.size.decide.documents import Figures, Verdict
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Kill, Size
from tests.support.usage import MONDAY, advice_for, sizes_for, watched

HELD = {"cpu": "a CPU target is measured against it", "memory": "a threshold is measured against it"}


def killed(model: UsageModel, limit: int, reserved: int | None = None, unlimited: bool = False) -> UsageModel:
    model.note_kill(Kill("app", "a1", MONDAY, 137, reserved or limit, limit, unlimited))
    return model


def test_an_oversized_task_is_told_why():
    advice = advice_for(watched(3, 100, 400), Size(1000, 4000))
    assert (advice.verdict, advice.used) == (Verdict.OVERSIZED, Figures(100, 400))
    assert advice.why == (
        "CPU's 95th percentile is 100 MHz over 3 days, and it reserves 1000, so lower it to 110 MHz.",
        "Memory's peak is 400 MiB over 3 days, and it reserves 4000, so lower it to 430 MiB.",
    )


def test_without_samples_there_is_no_advice():
    advice = advice_for(UsageModel(), Size(1000, 4000))
    assert (advice.verdict, advice.advised, advice.ready_at) == (Verdict.NO_DATA, Figures(), None)


@pytest.mark.parametrize(
    ("use", "reserved", "verdict", "advised"),
    [
        (1000, Size(1200, 1180), Verdict.FITS, (1200, 1180)),
        (1000, Size(1300, 1300), Verdict.OVERSIZED, (1090, 1070)),
        (1000, Size(1010, 1060), Verdict.FITS, (1010, 1060)),
        (1000, Size(900, 5000), Verdict.AT_RISK, (1090, 1070)),
        (1000, Size(1100, 1040), Verdict.AT_RISK, (1100, 1145)),
        (20, Size(70, 70), Verdict.FITS, (70, 70)),
        (20, Size(10, 20), Verdict.AT_RISK, (10, 40)),
        (2, Size(1, 10), Verdict.FITS, (1, 10)),
    ],
)
def test_small_changes_are_not_advised_unless_memory_is_at_its_reservation(use, reserved, verdict, advised):
    model = watched(2, use, use)
    assert (advice_for(model, reserved).verdict, sizes_for(model, reserved)) == (verdict, advised)


def test_a_kill_raises_memory_with_no_samples_and_again_at_the_raised_size():
    model = killed(UsageModel(), 256)
    advice = advice_for(model, Size(100, 256))
    assert (advice.verdict, advice.advised) == (Verdict.AT_RISK, Figures(None, 360))
    assert advice.kill.limit == 256
    assert advice_for(model, Size(100, 360)).kill is None
    assert sizes_for(killed(model, 360), Size(100, 360)) == (None, 460)
    assert sizes_for(killed(model, 4000), Size(100, 4000)) == (None, 5000)


def test_memory_is_not_lowered_back_to_a_size_that_was_killed():
    model = killed(watched(3, 100, 100), 1000)
    assert advice_for(model, Size(110, 1250)).verdict is Verdict.FITS
    assert sizes_for(model, Size(110, 1100)) == (110, 1100)
    assert sizes_for(model, Size(110, 8000)) == (110, 1250)
    assert sizes_for(model, Size(110, 500)) == (110, 1250)


def test_a_kill_at_memory_max_raises_both_until_the_limit_is_higher():
    model = killed(watched(2, 100, 200), 1000, reserved=256)
    assert advice_for(model, Size(110, 256, 1000), True).advised == Figures(110, 1250, 1875)
    assert advice_for(model, Size(110, 256, 2000), True).advised == Figures(110, 256, 2000)
    assert advice_for(model, Size(110, 256, -1), True).kill is None
    assert advice_for(model, Size(110, 256, 2000), False).advised == Figures(110, 1250, 2000)


def test_a_kill_with_no_limit_raises_the_reservation():
    advice = advice_for(killed(UsageModel(), 256, unlimited=True), Size(110, 256, -1), True)
    assert advice.advised == Figures(None, 360, -1)
    assert "its node ran out" in advice.why[0]


@pytest.mark.parametrize(
    ("memory", "memory_max", "oversubscribed", "advised"),
    [
        (4000, 0, True, (1070, 1605)),
        (4000, 0, False, (1070, None)),
        (4000, 8000, True, (1070, 8000)),
        (4000, -1, True, (1070, -1)),
        (1100, 0, True, (1100, None)),
        (900, 1000, True, (1070, 1605)),
        (900, 1000, False, (1070, 1070)),
        (900, 3000, False, (1070, 3000)),
    ],
)
def test_memory_max_goes_with_a_change_of_memory(memory, memory_max, oversubscribed, advised):
    advice = advice_for(watched(2, 100, 1000), Size(110, memory, memory_max), oversubscribed)
    assert advice.advised == Figures(110, *advised)


def test_a_provisional_cut_has_its_memory_max_too():
    advice = advice_for(watched(0.5, 100, 1000), Size(110, 4000), True)
    assert (advice.advised, advice.provisional) == (Figures(110, 4000), Figures(None, 1070, 1605))


def test_a_task_with_cores_gets_no_cpu_advice():
    advice = advice_for(watched(2, 100, 1000), Size(0, 4000, cores=2))
    assert (advice.verdict, advice.advised) == (Verdict.OVERSIZED, Figures(None, 1070))
    assert "2 whole cores" in advice.why[0]


@pytest.mark.parametrize("days", [0.5, 2])
@pytest.mark.parametrize(("size", "verdict"), [(5000, Verdict.FITS), (500, Verdict.AT_RISK)])
def test_a_held_resource_stays_and_the_reason_is_given(days, size, verdict):
    advice = advise(demand_of(watched(days, 1000, 1000), MONDAY), Size(size, size), HELD, True)
    assert (advice.verdict, advice.advised, advice.provisional) == (verdict, Figures(size, size), Figures())
    assert "CPU stays as it is: a CPU target is measured against it." in advice.why
    assert "Memory stays as it is: a threshold is measured against it." in advice.why


def test_held_memory_is_raised_after_a_kill():
    demand = demand_of(killed(watched(2, 100, 100), 500), MONDAY)
    assert advise(demand, Size(500, 500), HELD, False).advised == Figures(500, 625)


def test_without_a_reservation_what_is_not_ready_is_provisional():
    model = watched(2, lambda day: 100 if day < 0.5 else None, 1000)
    advice = advice_for(model)
    assert (advice.advised, advice.provisional) == (Figures(None, 1070), Figures(110))
    assert advice.verdict is Verdict.PROVISIONAL


@pytest.mark.parametrize("seed", range(10))
def test_advice_is_valid_for_nomad_and_once_applied_is_the_last(seed):
    dice = random.Random(seed)

    def some() -> int:
        return round(10 ** dice.uniform(1, 4))

    cpu = some() - 10
    peak = some()
    model = watched(dice.choice([0.2, 2]), lambda _: dice.uniform(0, cpu), lambda _: dice.uniform(0, peak))
    if seed % 2:
        killed(model, some())
    for _ in range(200):
        memory = some()
        reserved = Size(some() - 9, memory, dice.choice([0, -1, memory + some()]))
        oversubscribed = dice.random() < 0.5
        advice = advice_for(model, reserved, oversubscribed)
        after = Size(advice.advised.CPU, advice.advised.MemoryMB, advice.advised.MemoryMaxMB or 0)
        assert after.cpu >= 1
        assert after.memory >= max(10, advice.used.MemoryMB + 1)
        assert after.memory_max in (0, -1) or after.memory_max >= max(after.memory, reserved.memory_max)
        again = advice_for(model, after, oversubscribed)
        assert (again.advised, again.kill) == (advice.advised, None)
        assert again.verdict is not Verdict.AT_RISK
