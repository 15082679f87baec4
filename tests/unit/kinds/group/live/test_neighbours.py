"""nomad-apm on another group."""

import pytest

from sherpa_py.cluster.budget import StatsBudget
from sherpa_py.kinds.group.live.neighbours import Neighbours
from sherpa_py.model.allocations import Allocation, Phase, Sample, Task, TaskSample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.sources import read_all
from sherpa_py.support.endpoint import Endpoint

NOW, WARM, NEW = 1000, 0, 995


async def read(figure, *allocations, of="web/shop@default"):
    """An allocation is when it started and its MHz of 100, or None if it is silent."""

    class Sampler:
        budget = StatsBudget()

        def track(self, allocation):
            return allocation

        async def ask(self, tracks, ids):
            return {
                str(at): Unknown("silence") if mhz is None else Sample({"app": TaskSample(mhz, 1, NOW)})
                for at, (_, mhz) in enumerate(allocations)
            }

    placed = [
        Allocation(
            str(at), at, "node", Phase.RUNNING, began, (Task("app", 100, 1, True, False, True, began),)
        )
        for at, (began, _) in enumerate(allocations)
    ]
    groups = {TargetKey("default", "shop", "web"): placed}
    nomad = NomadSettings(Endpoint("http://nomad.invalid"))
    source = Neighbours(nomad, lambda key: groups.get(key, []), Sampler(), 1, lambda: NOW)
    signal = Signal("nomad-apm", f"taskgroup_{figure}_cpu-allocated/{of}")
    return (await read_all({"nomad-apm": source}, [signal]))[signal]


@pytest.mark.parametrize(("figure", "value"), [("avg", 40), ("sum", 80), ("min", 20), ("max", 60)])
async def test_the_figure_is_over_its_allocations(figure, value):
    assert await read(figure, (WARM, 20), (WARM, 60)) == value


async def test_one_that_warms_up_is_not_idle_and_one_that_is_silent_leaves_a_lower_bound():
    assert await read("avg", (WARM, 60), (NEW, 0)) == 60
    lower = AtLeast(60, '1 allocation of "shop:web" gave no figure')
    assert await read("sum", (WARM, 60), (NEW, 0)) == lower
    assert await read("avg", (WARM, 60), (WARM, None)) == lower


async def test_what_cant_be_measured_is_unknown_with_its_cause():
    assert "warm-up" in (await read("avg", (NEW, 0))).cause
    assert "silence" in (await read("avg", (WARM, None))).cause
    assert "has no allocation" in (await read("avg", (WARM, 1), of="web/other@default")).cause
    assert "is not watched" in (await read("avg", (WARM, 1), of="web/shop@other")).cause
