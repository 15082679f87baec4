"""`sherpa tune`: find the cheapest policy that serves a load history well enough."""

import json
from functools import partial
from typing import Any

import click

from sherpa_py.cli.base import Command, Failure, Typed, format_option
from sherpa_py.cli.output import print_columns, print_json, say
from sherpa_py.cli.replay import REPLAY_PARAMS, progress_bar, read_inputs, reading
from sherpa_py.policy.levers import as_meta
from sherpa_py.simulate.tune import MOST_TRIES, Search, Try
from sherpa_py.support import values

_share = partial(values.percentage, most=100, fix="write a percentage from 0 to 100, such as 0.1")


@click.command(
    cls=Command,
    params=list(REPLAY_PARAMS),
    examples=[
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
def tune(per_allocation: float, startup: float, max_unserved: float, form: str, **given: Any) -> None:
    """Find the cheapest policy that keeps unserved demand under a figure, on a load history.

    It starts from POLICY, and varies the target, the scale-in delay, the min and the forecast. POLICY and
    TRACE are as for `sherpa simulate`.
    """
    inputs = read_inputs(**given)
    if inputs.spec.interval:  # only a scaling block has one, and its document is only a summary
        raise Failure("tune varies Sherpa's own keys, not a scaling block's; give them in meta or JSON")
    for note in inputs.notes:
        say(f"Note: {note}", err=True)
    with reading(given["policy_file"]), progress_bar("Tuning", MOST_TRIES) as progress:
        search = Search(inputs.document, inputs.trace, per_allocation, startup, max_unserved)
        best = search.run(progress)
    if not best:
        least = min(one.unserved_percent for one in search.tries)
        peak = max(inputs.trace.values) / per_allocation
        short = f", and the peak would fill {peak:,.1f} allocations" if peak > inputs.spec.max_count else ""
        raise Failure(
            f"no policy that was tried keeps unserved demand under {max_unserved:g}%: the least was "
            f"{least:.3g}%{short}; raise the policy's {'max' if short else 'min'}, or --max-unserved"
        )
    around = search.around(best)
    if form == "json":
        print_json({**_as_json(best), "TradeOff": [_as_json(one) for one in around]})
        return
    for line in _in_meta(best) if inputs.from_job else json.dumps(best.policy, indent=2).splitlines():
        say(line)
    say()
    given_try = search.tries[0]
    rows = [
        (
            {id(given_try): "given", id(best): "chosen"}.get(id(one), " "),
            f"{one.unserved_percent:.3f}%",
            f"{one.cost_ratio:.2f}",
            one.actions,
            _changes(one, given_try),
        )
        for one in (*around, *(() if given_try in around else (given_try,)))
    ]
    print_columns([(" ", "Unserved", "Cost", "Actions", "Changes"), *rows])


def _as_json(one: Try) -> dict[str, Any]:
    return {
        "Policy": one.policy,
        "UnservedPercent": one.unserved_percent,
        "CostRatio": one.cost_ratio,
        "Actions": one.actions,
    }


def _changes(one: Try, given: Try) -> str:
    fields = [
        name for name in {**given.policy, **one.policy} if one.policy.get(name) != given.policy.get(name)
    ]
    shown = (
        f"{name} {json.dumps(one.policy[name]) if name in one.policy else 'left out'}" for name in fields
    )
    return ", ".join(shown) or "none"


def _in_meta(one: Try) -> list[str]:
    meta = as_meta(one.policy)
    texts = {key: json.dumps(text).replace("${", "$${").replace("%{", "%%{") for key, text in meta.items()}
    return ["meta {", *(f"  {key:{max(map(len, meta))}} = {text}" for key, text in texts.items()), "}"]
