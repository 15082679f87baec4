import json
import re
import socket
import subprocess

import click
import pytest

from devcluster.jobs import group, job, policy
from devcluster.process import free_port, wait_until
from devcluster.proxy import Reply, Server
from devcluster.sherpa import COMMAND, run_cli
from sherpa_py.cli.main import sherpa as root

HOSTILE = "<b>\x1b[2J</b>"


def table(done):
    assert done.returncode == 0, done.stderr
    return [re.split(r"\s{2,}", line) for line in done.stdout.splitlines()]


def test_a_zero_in_a_file_stays_zero_through_write_read_and_a_restart(deploy, serve, tmp_path):
    deploy(job("shop", group("web", 1)))
    flags = ("--autoscaler-enabled=false", "--storage-path", str(tmp_path / "state.db"))
    sherpa, file = serve(*flags), tmp_path / "policy.json"
    # Exactly the fields that Sherpa 0.4.2's client sends.
    fields = json.loads(run_cli("policy", "init").stdout) | {"ExternalChecks": None}
    fields |= {"MinCount": 0, "Cooldown": 0}

    def written_and_read(text):
        file.write_text(text)
        assert sherpa.cli("policy", "write", "shop", file).returncode == 0
        return sherpa.cli("policy", "read", "shop", "--format", "json").stdout

    shown = written_and_read(json.dumps({"web": fields}))
    assert json.loads(shown)["web"] | {"ExternalChecks": None} == fields
    assert written_and_read(shown) == shown
    sherpa.call("POST", "/v1/policy/shop/old", fields)
    assert sherpa.get("/v1/policy/shop/old")["MinCount"] == 2

    sherpa.stop()
    assert serve(*flags).get("/v1/policy/shop/web") == json.loads(shown)["web"]


def test_042s_commands_print_what_scripts_expect(deploy, serve, tmp_path):
    deploy(job("shop", group("web", 2), group("bad", 1, policy(max_count="one"))))
    sherpa = serve("--autoscaler-enabled=false", "--debug-enabled")
    sherpa.wait_for_reason("shop", "invalid_policy", "bad")
    cli, file = sherpa.cli, tmp_path / "policy.json"

    file.write_text(cli("policy", "init").stdout.replace("\n", "\r\n"), encoding="utf-16")
    assert cli("policy", "write", "shop", file, "--policy-group-name", "web").returncode == 0
    listed = cli("policy", "list")
    thresholds = "CPU out above 70%, CPU in below 30%, memory out above 80%, memory in below 30%"
    assert table(listed) == [
        [
            "Job:Group",
            "Enabled",
            "MinCount",
            "MaxCount",
            "Cooldown",
            "ScaleInCount",
            "ScaleOutCount",
            "Targets",
        ],
        ["shop:web", "true", "2", "10", "180", "1", "1", thresholds],
    ]
    assert 'sherpa_max_count = "one": write a whole number' in listed.stderr
    assert re.search(r"ScaleOutCPUPercentageThreshold += 70\n", cli("policy", "read", "shop").stdout)
    invalid = cli("policy", "read", "shop", "--policy-group-name", "bad")
    assert (invalid.returncode, "sherpa_max_count" in invalid.stderr) == (70, True)

    scaled = cli("scale", "out", "shop", "--group-name=web", "--count=2", "--meta", "at=10:30:by=me")
    event_id = re.fullmatch(r"ID += (\S+)\nEvalID = \S+\n", scaled.stdout)[1]
    for flags in ((), ("--latest",), ("--latest=true",)):
        header, row = table(cli("scale", "status", *flags))
        assert (header, row[:3]) == (
            ["ID", "Job:Group", "Status", "Time", "Change", "Reason"],
            [event_id, "shop:web", "Completed"],
        )
    assert table(cli("scale", "status", event_id))[-2:] == [
        ["Job:Group", "ChangeCount", "Direction", "Meta"],
        ["shop:web", "2", "out", "at=10:30,by=me"],
    ]
    assert cli("scale", "in", "shop", "--group-name=web").returncode == 70

    assert run_cli("--addr", sherpa.url, "system", "health").stdout == "Sherpa server status: ok\n"
    leader = dict(table(run_cli("system", "--addr", sherpa.url, "leader")))
    assert (leader["Is Self"], leader["Leader Cluster Address"], leader["HA Enabled"]) == (
        "true",
        sherpa.url,
        "false",
    )
    metrics = table(cli("system", "metrics"))
    assert metrics[0] == ["Name", "Type", "Value"]
    assert ["sherpa.autoscale.trigger.success", "Counter", "0"] in metrics
    readers = [
        "system info",
        "system health",
        "system leader",
        "system metrics",
        "policy list",
        "policy read shop",
    ]
    for command in [*readers, "scale status", "events", "status", "explain shop"]:
        assert json.loads(cli(*command.split(), "--format", "json").stdout), command
    assert "group shop:web" in sherpa.request("GET", "/debug/pprof/").text

    assert cli("policy", "delete", "shop").returncode == 0
    assert len(table(cli("policy", "list"))) == 1


def test_an_operator_sees_why_and_takes_the_wheel(deploy, serve, stack):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1, max_count=2))))
    deploy(job(f"z{HOSTILE}", group("web", 1, policy(cooldown=HOSTILE))))
    receiver = stack.enter_context(Server(lambda request: Reply(200)))
    sherpa = serve("--notify-webhook-url", f"{receiver.url}/hooks/s3cret", "--log-format=human")
    sherpa.wait_for_reason(f"z{HOSTILE}", "invalid_policy")
    sherpa.wait_for_reason("shop", "steady")
    cli = sherpa.cli

    rows = table(cli("status"))
    assert [(row[0], row[6]) for row in rows[1:]] == [
        ("z<b>\\x1b[2J</b>:web", "invalid_policy"),
        ("shop:web", "steady"),
    ]
    assert 'did you mean "shop"' in cli("explain", "shpo").stderr
    assert 'did you mean "web"' in cli("pause", "shop", "--group-name", "wbe").stderr

    assert cli("pause", "shop", "--for", "1h", "--reason", HOSTILE).returncode == 0
    assert cli("pin", "shop", "--group-name", "web", "--min", "3", "--reason", "launch").returncode == 0
    sherpa.wait_for_evaluations("shop", 2)
    assert "paused" in cli("scale", "out", "shop", "--group-name", "web").stderr
    shown = cli("status").stdout + cli("explain", "shop").stdout
    assert all(text in shown for text in ("paused until", "launch", "The floor is 3, set by a pin."))
    assert "\x1b" not in shown + sherpa.log + cli("explain", f"z{HOSTILE}").stdout
    assert "wider pause" in cli("resume", "shop", "--group-name", "web").stdout
    assert shop.count() == 1

    cli("resume", "shop")
    cli("pin", "shop", "--group-name", "web", "--min", "3")
    shop.wait_for_count(3)
    wait_until(lambda: len(receiver.requests) >= 2, "two notifications")
    by_kind = {note["kind"]: note for note in (json.loads(request.body) for request in receiver.requests)}
    assert "from 1 to 3" in by_kind["scaling"]["text"]
    assert by_kind["stuck"]["text"].startswith("z&lt;b&gt;\\x1b[2J")
    assert "s3cret" not in sherpa.log

    with subprocess.Popen(
        [*COMMAND, "status", "--watch", "--addr", sherpa.url], stdout=subprocess.PIPE
    ) as watch:
        lines = [watch.stdout.readline() for _ in range(4)]
        watch.terminate()
    assert lines[0].startswith(b"Job:Group") and lines[3].startswith(b"Job:Group")


def test_a_receiver_that_hangs_delays_no_scaling(deploy, serve, stack):
    receiver = stack.enter_context(Server(lambda request: receiver.closing.wait() and None))
    shop = deploy(job("shop", *(group(name, 1, policy(min_count=2)) for name in ("a", "b", "c"))))
    sherpa = serve(SHERPA_NOTIFY_WEBHOOK_URL=receiver.url)
    for name in ("a", "b", "c"):
        shop.wait_for_count(2, name)
    assert receiver.requests
    assert sherpa.stop() == 0


def test_a_dry_run_beside_a_leader_changes_neither_nomad_nor_consul(
    deploy, serve, consul, consul_path, in_consul
):
    shop = deploy(job("shop", group("web", 1)))
    real = serve("--autoscaler-enabled=false", **in_consul)
    wait_until(real.leads, "the lead")
    real.call("POST", "/v1/policy/shop/web", {"Enabled": True, "MinCount": 3})
    real.wait_for_reason("shop", "disabled")

    def stored():
        entries = consul.get(f"/v1/kv/{consul_path}", recurse="")
        # The leader's heartbeat moves by itself, but must stay its own.
        return [e["Session"] if e["Key"].endswith("/heartbeat") else e for e in entries]

    before = stored()

    dry = serve("--dry-run", **in_consul)
    assert "would go from 1 to 3" in dry.wait_for_reason("shop", "dry_run")["Summary"]
    assert dry.request("POST", "/v1/scale/out/shop/web").status_code == 409
    dry.call("POST", "/v1/policy/shop/web", {"Enabled": True, "MinCount": 4})
    dry.wait_for_evaluations("shop", 2)
    dry.stop()
    assert stored() == before
    assert shop.get()["Version"] == 0


def test_statsd_and_statsite_get_042s_counters(deploy, serve, stack):
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    deploy(job("shop", group("web:a", 1, policy(min_count=2))))
    serve(
        SHERPA_TELEMETRY_STATSD_ADDRESS=f"127.0.0.1:{udp.getsockname()[1]}",
        SHERPA_TELEMETRY_STATSITE_ADDRESS=f"127.0.0.1:{tcp.getsockname()[1]}",
    )

    def from_tcp():
        with tcp.accept()[0] as connection:
            return connection.makefile("rb").read()

    udp.settimeout(60)
    tcp.settimeout(60)
    for receive in (lambda: udp.recv(2000), from_tcp):
        lines = next(got for got in iter(receive, None) if b"trigger.success" in got)
        assert b"sherpa.autoscale.trigger.success:1|c" in lines.splitlines()
        assert all(re.fullmatch(rb"sherpa\.[\w.-]+:[\d.]+\|[cg]", line) for line in lines.splitlines())


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        (["--bind-prot=1"], {}, "--bind-prot"),
        (["--ui=maybe"], {}, "--ui"),
        ([], {"SHERPA_BIND_PORT": "http"}, "SHERPA_BIND_PORT"),
        ([], {"SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "0"}, "SHERPA_AUTOSCALER_EVALUATION_INTERVAL"),
        ([], {"NOMAD_ADDR": "ftp://me:s3cret@127.0.0.1"}, "NOMAD_ADDR"),
        ([], {"NOMAD_TOKEN": "s3cret\ns3cret"}, "NOMAD_TOKEN"),
        ([], {"NOMAD_CACERT": __file__}, "no PEM certificate"),
        ([], {"NOMAD_CLIENT_CERT": __file__}, "NOMAD_CLIENT_KEY"),
        (["--storage-consul-enabled"], {"CONSUL_HTTP_SSL": "sure"}, "CONSUL_HTTP_SSL"),
        (["--tls-cert-path=/absent.pem"], {}, "--tls-cert-path"),
        (["--api-protect-reads"], {}, "SHERPA_API_TOKEN"),
        (["--telemetry-statsd-address=localhost"], {}, "host:port"),
        (["--notify-webhook-url=hooks/s3cret"], {}, "--notify-webhook-url"),
        (["--storage-path", f"{__file__}/x"], {}, "--storage-path"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_one_line_that_names_it(flags, env, named, tmp_path):
    safe = {"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}", "STATE_DIRECTORY": str(tmp_path)}
    done = run_cli("server", *flags, env=safe | env)
    assert (done.returncode, done.stderr.count("\n")) == (64, 1), done.stderr
    assert named in done.stderr and "s3cret" not in done.stderr


def test_an_unreachable_server_exits_70_and_a_usage_error_64():
    address = f"http://127.0.0.1:{free_port()}"
    done = run_cli("policy", "list", env={"SHERPA_ADDR": address})
    assert (done.returncode, address in done.stderr) == (70, True)
    for words in ("scale out shop", "pause", "nonsense"):
        assert run_cli(*words.split(), env={"SHERPA_ADDR": address}).returncode == 64


def test_every_command_has_examples_and_completes():
    def walk(command):
        yield command
        for name in command.list_commands(None) if isinstance(command, click.Group) else ():
            yield from walk(command.get_command(None, name))

    assert [command.name for command in walk(root) if not command.examples] == []
    assert "_SHERPA_COMPLETE" in run_cli("completion", "zsh").stdout
    typed = {"_SHERPA_COMPLETE": "bash_complete", "COMP_WORDS": "sherpa policy va", "COMP_CWORD": "2"}
    assert run_cli(env=typed).stdout == "plain,validate\n"
