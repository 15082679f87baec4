"""What surrounds a real gateway in its own tests: a stand-in leader, and raw sockets on both of its sides."""

import contextlib
import copy
import http.client
import queue
import socket
import threading
import uuid

import msgspec
from msgspec.structs import replace

from devcluster.gateway import Gateway
from devcluster.process import free_port, wait_until
from devcluster.proxy import Reply, Server
from sherpa_py.model.gateways import Backend, GatewayReply, GatewayReport, HttpSettings, Route

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
PATIENCE = 30


def soon(condition, what):
    return wait_until(condition, what, PATIENCE, every=0.01)


class StandInLeader(Server):
    """Replies with `routes` and `obstacles`, which a test may change, and keeps each gateway's reports."""

    def __init__(self, port=0):
        super().__init__(self.reply, port)
        self.routes = {}
        self.obstacles = {}
        self.reports = []

    def reply(self, request):
        report = msgspec.json.decode(request.body, type=GatewayReport)
        routes = tuple(self.routes.values())
        table = str(hash(msgspec.json.encode(routes)))
        obstacles = {name: obstacle for name, obstacle in self.obstacles.items() if name in report.loads}
        self.reports.append(report)
        reply = GatewayReply(table, None if report.table == table else routes, obstacles)
        return Reply(body=msgspec.json.encode(reply))

    def add(self, *apps, **settings):
        """Adds a route to these, and returns its host."""
        host = f"{uuid.uuid4().hex[:8]}.test"
        backends = tuple(app.backend for app in apps)
        self.routes[host] = Route(
            "default", f"job-{host}", "web", HttpSettings((host,), "http", **settings), backends
        )
        return host

    def change(self, host, **fields):
        self.routes[host] = replace(self.routes[host], **fields)

    def wait_for(self, condition, what):
        """The first report from now on that meets the condition."""
        known = len(self.reports)
        return soon(lambda: next(filter(condition, self.reports[known:]), None), what)

    def wait_for_held(self, host, number):
        self.wait_for(
            lambda report: host in report.loads and report.loads[host].held == number, f"{number} held"
        )

    def wait_until_obeyed(self):
        table = str(hash(msgspec.json.encode(tuple(self.routes.values()))))
        self.wait_for(lambda report: report.table == table, "the gateway to have the routes")


class Line:
    """One end of a connection, as a client or as the application."""

    def __init__(self, connection):
        connection.settimeout(PATIENCE)
        self.socket = connection
        self.file = connection.makefile("rb")

    def send(self, data):
        self.socket.sendall(data.encode() if isinstance(data, str) else data)
        return self

    def ask(self, host, path="/", *fields, method="GET"):
        return self.send("\r\n".join((f"{method} {path} HTTP/1.1", f"Host: {host}", *fields, "", "")))

    def read(self, size=-1):
        return self.file.read(size)

    def head(self):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            line = self.file.readline()
            if not line:
                raise EOFError(f"the connection closed after {head!r}")
            head += line
        return head

    def response(self):
        """The status, the headers and the body of a response that has a Content-Length."""
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        return status, headers, self.read(int(headers["Content-Length"]))

    def status(self):
        return self.response()[0]

    def is_cut(self):
        """Waits for the other end to close, and says whether nothing came before that."""
        try:
            return self.read() == b""
        except ConnectionResetError:
            return True

    def close(self):
        self.file.close()
        self.socket.close()


class App:
    """An allocation. `serve(line)` attends each connection that sends something, or else the test does."""

    def __init__(self, serve=None, backlog=128):
        self.backend = Backend(str(uuid.uuid4()), "127.0.0.1", free_port())
        self.lines = queue.SimpleQueue()
        self._serve = serve
        self._backlog = backlog
        self._port = None

    def listen(self):
        self._port = socket.create_server(("127.0.0.1", self.backend.port), backlog=self._backlog)
        threading.Thread(target=self._accept, args=(self._port,), daemon=True).start()
        return self

    def close(self):
        """Stops listening. Its connections go on."""
        if self._port:
            self._port.shutdown(socket.SHUT_RDWR)
            self._port.close()
        self._port = None

    def next_line(self):
        return self.lines.get(timeout=PATIENCE)

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = port.accept()
                threading.Thread(target=self._attend, args=(Line(connection),), daemon=True).start()

    def _attend(self, line):
        with contextlib.suppress(OSError, EOFError):
            is_a_probe = not line.file.peek(1)
            if self._serve and not is_a_probe:
                self._serve(line)
            elif not is_a_probe:
                self.lines.put(line)
                return
        line.close()


def saying(word):
    """For an `App` that answers each request with this word and its target."""

    def serve(line):
        while True:
            body = word.encode() + line.head().split()[1]
            line.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    return serve


class Rig:
    """A stand-in leader and a gateway, which `stack` ends with all that is made here."""

    def __init__(self, stack, folder, **options):
        self._options = options  # for the Gateway
        self._stack = stack
        self._folder = folder
        self.leader = stack.enter_context(StandInLeader())

    def start(self, *flags, ca=None, **env):
        """With `ca`, the flags make it serve HTTPS."""
        env = {"SHERPA_ADDR": self.leader.url, **env}
        self.gateway = Gateway(self._folder, env, *flags, scheme="https" if ca else "http", **self._options)
        self.gateway.http.verify = ca or True
        self._stack.callback(self._check_the_log)
        self._stack.enter_context(self.gateway)
        return self

    def for_one_test(self, stack):
        """The same gateway, with no routes. `stack` ends what the test makes."""
        self.leader.routes.clear()
        view = copy.copy(self)
        view._stack = stack
        stack.callback(self._check_the_log)
        return view

    def app(self, serve=None, listening=True, **options):
        app = App(serve, **options)
        self._stack.callback(app.close)
        return app.listen() if listening else app

    def route(self, *apps, usable=None, **settings):
        """Adds a route, and returns its host once the gateway can use these, or `usable` of them."""
        host = self.leader.add(*apps, **settings)
        self.wait_for_usable(host, len(apps) if usable is None else usable)
        return host

    def wait_for_usable(self, host, number):
        wanted = f'sherpa_gateway_allocations_usable{{route="{host}"}} {number}.0'
        soon(lambda: wanted in self.gateway.metrics(), f"{number} usable allocations")

    def client(self):
        line = Line(socket.create_connection(("127.0.0.1", self.gateway.port)))
        self._stack.callback(line.close)
        return line

    def get(self, host, path="/", *fields):
        with contextlib.closing(self.client()) as line:
            return line.ask(host, path, *fields).response()

    def _check_the_log(self):
        print(self.gateway.log[-10000:])
        assert "Traceback" not in self.gateway.log
        assert '"source": "asyncio"' not in self.gateway.log
