"""The systemd unit, its variables and the manual agree."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_env_file_overrides_nothing_that_the_unit_or_the_advised_drop_in_sets():
    manual = (ROOT / "docs/install.md").read_text()
    env = (ROOT / "config/sherpa.env").read_text()
    unit = (ROOT / "systemd/sherpa.service").read_text() + manual
    offered = dict(re.findall(r"^#?([A-Z_]+)=(.*)", env, re.M))
    assert offered.keys() & set(re.findall(r"^Environment=(\w+)", unit, re.M)) == set()

    (credential,) = re.findall(r"^LoadCredential=([\w-]+):", unit, re.M)
    assert offered["NOMAD_CLIENT_KEY"] == f"/run/credentials/sherpa.service/{credential}"
    assert f"\nNOMAD_CLIENT_KEY={offered['NOMAD_CLIENT_KEY']}\n" in manual
