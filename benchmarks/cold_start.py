"""python -m benchmarks.cold_start: how soon a new leader evaluates, with 2,000 groups in Nomad's store."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store.places import InNomad
from sherpa_py.store.transfer import import_into

GROUPS = 2000


def main() -> None:
    policy = json.dumps({"Enabled": True, "MinCount": 1, "MaxCount": 9, "TargetCPUPercentage": 70}).encode()
    event = {"ID": "0" * 36, "EvalID": "0" * 36, "Source": "API", "Time": 0, "Status": "Completed"}
    latest = json.dumps(event | {"Details": {"Count": 1, "Direction": "out"}}).encode()
    values = {f"policies/job{n}/web": policy for n in range(GROUPS)}
    values |= {f"state/latest-events/job{n}:web": latest for n in range(GROUPS)}
    with tempfile.TemporaryDirectory() as folder, Nomad(Path(folder, "nomad")) as nomad:
        asyncio.run(
            import_into(InNomad(nomad_settings(nomad.client_env), "default", "sherpa/"), values, False)
        )
        with Sherpa(Path(folder, "sherpa"), nomad.client_env, "--storage-nomad-enabled") as sherpa:
            began = time.monotonic()
            wait_until(lambda: '"reason"' in sherpa.log, "the first decision", every=0.05)
            print(f"{GROUPS} groups: evaluating {time.monotonic() - began:.1f} s after the API came up")


if __name__ == "__main__":
    main()
