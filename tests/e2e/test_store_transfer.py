"""`sherpa store export` and `import`, between real stores."""

import base64
import json
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from devcluster.sherpa import run_cli
from sherpa_py.store.local import FileStore, copy_of_file
from sherpa_py.store.transfer import values_of

DATA = Path(__file__).parent.parent / "data"


def released_stores():
    ours = json.loads((DATA / "store-format-1.json").read_text())
    theirs = json.loads((DATA / "sherpa-0.4.2-consul-export.json").read_text())
    values = {e["key"].removeprefix("sherpa/"): base64.b64decode(e["value"]) for e in theirs}
    values |= {key: json.dumps(value).encode() for key, value in ours.items()}
    values |= {"policies/not/text": b"\xff", "ext/of-a-later-release/a": b"1"}
    return {key: value for key, value in values.items() if not key.startswith("cluster/l")}


async def test_what_releases_stored_survives_a_move_through_every_store(
    nomad, namespace, in_consul, tmp_path
):
    values, backup = released_stores(), tmp_path / "backup.json"
    with closing(FileStore(tmp_path / "first.db")) as first:
        await first.write(values)
    places = [
        {"SHERPA_STORAGE_PATH": str(tmp_path / "first.db")},
        in_consul,
        nomad.client_env
        | {"SHERPA_STORAGE_NOMAD_ENABLED": "true", "SHERPA_STORAGE_NOMAD_NAMESPACE": namespace},
        {"SHERPA_STORAGE_PATH": str(tmp_path / "last.db")},
    ]
    for source, goal in pairwise(places):
        for done in (
            run_cli("store", "export", backup, env=source),
            run_cli("store", "import", backup, env=goal),
        ):
            assert done.returncode == 0, done.stderr
    assert await copy_of_file(tmp_path / "last.db") == values

    again = run_cli("store", "import", backup, env=places[2])
    assert (again.returncode, "already holds" in again.stderr) == (70, True)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not written by"),
        ({"Values": {}}, "not written by"),
        ({"SherpaExport": 2, "Values": {}}, "later"),
    ],
)
def test_a_file_that_is_no_export_of_ours_is_refused(document, message):
    with pytest.raises(ValueError, match=message):
        values_of(document)
