"""`sherpa tune`: find the cheapest policy that serves a load history well enough."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from sherpa_py.cli.base import Command, Failure, Typed, format_option
from sherpa_py.cli.output import print_columns, print_json, say
from sherpa_py.cli.simulation_options import REPLAY_PARAMS, Inputs, progress_bar, read_inputs, reading
from sherpa_py.policy.levers import as_meta
from sherpa_py.simulate.tune import MOST_TRIES, Search, Try
from sherpa_py.support import values
from sherpa_py.support.hcl_writing import block_lines

_share = partial(values.percentage, most=100, fix="write a percentage from 0 to 100, such as 0.1")


@click.command(
    cls=Command,
    params=list(REPLAY_PARAMS),
    examples=[
        "sherpa tune --job shop --max-unserved 0.1",
        "sherpa tune policy.json requests.csv --per-allocation 100 --max-unserved 0.1",
        "sherpa tune shop.nomad.hcl 'sum(rate(requests[2m]))' --prometheus http://127.0.0.1:9090 \\",
        "    --per-allocation 100 --max-unserved 0.1 --startup 2m",
    ],
)
@click.option(
    "--max-unserved",
    type=Typed("percent", _share),
    required=True,
    help="The share of demand that may go unserved, in percent.",
)
@format_option
def tune(startup: float, max_unserved: float, form: str, **given: Any) -> None:
    """Find the cheapest policy that keeps unserved demand under a figure, on a load history.

    It starts from POLICY, and varies the target, the scale-in delay, the min and the forecast. POLICY,
    TRACE and --job are as for `sherpa simulate`.
    """
    inputs = read_inputs(**given)
    per_allocation = inputs.per_allocation
    if inputs.spec.interval:  # only a scaling block has one, and its document is only a summary
        raise Failure("tune varies Sherpa's own keys, not a scaling block's; give them in meta or JSON")
    for note in inputs.notes:
        say(f"Note: {note}", err=True)
    with reading(given["policy_file"] or given["job"]), progress_bar("Tuning", MOST_TRIES) as progress:
        search = Search(inputs.document, inputs.trace, per_allocation, startup, max_unserved)
        best = search.run(progress)
    if not best:
        raise Failure(_why_none_is_good_enough(search, inputs, per_allocation, max_unserved))
    around = search.around(best)
    if form == "json":
        print_json({**_as_json(best), "TradeOff": [_as_json(one) for one in around]})
        return
    if inputs.from_job:
        lines = block_lines("meta", as_meta(best.policy))
    else:
        lines = json.dumps(best.policy, indent=2).splitlines()
    for line in lines:
        say(line)
    say()
    _print_trade_off(around, given=search.tries[0], best=best)


def _why_none_is_good_enough(search: Search, inputs: Inputs, per_allocation: float, limit: float) -> str:
    least = min(one.unserved_percent for one in search.tries)
    finding = f"no policy that was tried keeps unserved demand under {limit:g}%: the least was {least:.3g}%"
    peak = max(inputs.trace.values) / per_allocation
    if peak > inputs.spec.max_count:
        finding += f", and the peak would fill {peak:,.1f} allocations"
        return f"{finding}; raise the policy's max, or --max-unserved"
    return f"{finding}; raise the policy's min, or --max-unserved"


def _print_trade_off(around: Sequence[Try], given: Try, best: Try) -> None:
    """Lists the policies next to the best one in cost, and the one that was given."""
    shown = list(around)
    if given not in shown:
        shown.append(given)
    rows = [(" ", "Unserved", "Cost", "Actions", "Changes")]
    for one in shown:
        figures = (f"{one.unserved_percent:.3f}%", f"{one.cost_ratio:.2f}", str(one.actions))
        rows.append((_mark(one, given, best), *figures, _changes(one, given)))
    print_columns(rows)


def _mark(one: Try, given: Try, best: Try) -> str:
    if one is best:
        return "chosen"
    return "given" if one is given else " "


def _as_json(one: Try) -> dict[str, Any]:
    return {
        "Policy": one.policy,
        "UnservedPercent": one.unserved_percent,
        "CostRatio": one.cost_ratio,
        "Actions": one.actions,
    }


def _changes(one: Try, given: Try) -> str:
    """Names the keys in which a policy differs from the one that was given."""
    changes = []
    for name in {**given.policy, **one.policy}:
        if one.policy.get(name) == given.policy.get(name):
            continue
        value = json.dumps(one.policy[name]) if name in one.policy else "left out"
        changes.append(f"{name} {value}")
    return ", ".join(changes) or "none"
