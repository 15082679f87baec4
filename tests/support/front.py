"""Requests to a gateway, or to a proxy in front of one."""

import requests

from devcluster.process import wait_until

HOST = "shop.example.com"


def ask(url, path, session=requests, **headers):
    no_proxy = {"http": ""}
    return session.get(url + path, headers={"Host": HOST, **headers}, timeout=120, proxies=no_proxy)


def wait_for_route(sherpa):
    """Waits until the leader has a route, and every gateway has had a report answered since."""
    wait_until(lambda: "1 route" in str(sherpa.get("/v1/status")["Notes"]), "the route")

    def reported_at():
        return {each["ID"]: each["ReportedAt"] for each in sherpa.get("/v1/gateways")["Gateways"]}

    for _ in range(2):
        before = reported_at()
        wait_until(lambda b=before: all(at != b.get(one) for one, at in reported_at().items()), "reports")
