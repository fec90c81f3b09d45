import base64
import http.client
import http.server
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

BIN = Path(os.environ["WEIR_BIN_DIR"]).resolve()
TOOLS = Path(os.environ["EXPORT_TOOLS"])
KEY, SECRET = "weir-test", "weir-test-secret"
SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"content": [{"type": "text", "text": "ok"}], "isError": request["id"] % 10 == 0}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def wait_until(what, holds):
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Quiet(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers["content-length"]))


class Seaweed:
    """An S3 server on loopback with one bucket, `team`."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names))))
        self.port = self.ports["s3.port"]
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        options += ["-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=16", "-volume.max=32"]
        options += [f"-{name}={port}" for name, port in self.ports.items()]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [TOOLS / "bin/weed", "server", *options], cwd=self.folder, env={"HOME": str(self.folder)}, stdout=log, stderr=log
            )
        # A file that is put through the filer makes the bucket, and shows that volumes are ready.
        wait_until("SeaweedFS takes files", lambda: self.status("filer.port", "PUT", "/buckets/team/ready") == 201)
        wait_until("SeaweedFS speaks S3", lambda: self.status("s3.port", "GET", "/team/ready") == 403)

    def status(self, port, method, path):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        connection = http.client.HTTPConnection("127.0.0.1", self.ports[port], timeout=30)
        try:
            connection.request(method, path, b"x" * 4096 if method == "PUT" else None)
            return connection.getresponse().status
        except OSError:
            return None
        finally:
            connection.close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()

    def query(self, sql):
        httpfs = next(TOOLS.glob("duckdb/extensions/*/*/httpfs.duckdb_extension"))
        setup = f"""
            SET autoinstall_known_extensions = false; LOAD '{httpfs}';
            SET s3_endpoint = '127.0.0.1:{self.port}'; SET s3_use_ssl = false; SET s3_url_style = 'path';
            SET s3_access_key_id = '{KEY}'; SET s3_secret_access_key = '{SECRET}';
        """
        command = [TOOLS / "bin/duckdb", "-unsigned", "-json", "-c", setup + sql]
        return json.loads(subprocess.check_output(command, env={"HOME": str(self.folder)}))


class Export(unittest.TestCase):
    def folder(self):
        folder = tempfile.TemporaryDirectory(prefix="weir-export-")
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def home(self, **variables):
        folder = self.folder()
        env = {"PATH": str(BIN), "HOME": str(folder), "WEIR_HOME": str(folder / ".weir"), **variables}
        self.addCleanup(subprocess.run, ["weir", "stop"], env=env, capture_output=True)
        return env

    def serve(self, handler):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def call(self, env, count, tool="lookup", meta=None):
        params = {"name": tool, "arguments": {"text": "x" * 500}, "_meta": meta or {}}
        lines = (json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}) + "\n" for id in range(count))
        shim = ["weir-shim", "--name", "sample", sys.executable, "-c", SERVER]
        replies = subprocess.check_output(shim, input="".join(lines), text=True, env=env)
        self.assertEqual(len(replies.splitlines()), count)

    def test_an_upload_cut_by_a_crash_and_an_outage_loses_and_doubles_nothing(self):
        store = Seaweed(self.folder())
        self.addCleanup(store.kill)
        store.start()
        stored, victims = [], []

        class Relay(Quiet):
            """Kills the uploader once its third object is stored, before it can hear so."""

            def do_PUT(self):
                onward = http.client.HTTPConnection("127.0.0.1", store.port)
                onward.request("PUT", self.path, self.body(), dict(self.headers))
                answer = onward.getresponse()
                onward.close()
                stored.append((self.path, answer.status))
                if len(stored) == 3:
                    return victims[0].kill()
                self.send_response(answer.status)
                self.send_header("etag", answer.getheader("etag", ""))
                self.send_header("content-length", "0")
                self.end_headers()

        credentials = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        ada = self.home(AWS_ENDPOINT_URL=self.serve(Relay), **credentials)
        bob = self.home(AWS_ENDPOINT_URL=f"http://127.0.0.1:{store.port}", **credentials)
        Path(ada["WEIR_HOME"]).mkdir(mode=0o700)
        Path(ada["WEIR_HOME"], "config.toml").write_text("[log]\nmax_mb = 4")
        self.call(ada, 2500)
        self.call(bob, 100)
        export = ["weir", "export", "--to", "s3://team/weir", "--host"]

        victims.append(subprocess.Popen([*export, "one"], env=ada))
        self.assertEqual(victims[0].wait(), -9)
        subprocess.check_output([*export, "one"], env=ada)
        segments = len(list(Path(ada["WEIR_HOME"], "logs").glob("*.ndjson")))
        self.assertGreater(segments, 4)
        self.assertEqual((len(stored), len(set(stored)), stored[2]), (segments + 1, segments, stored[3]))

        store.kill()
        follower = subprocess.Popen([*export, "two", "--follow"], env=bob, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        with follower:
            try:
                self.assertIn("trying again", follower.stderr.readline())
                store.start()
                self.assertIn("Segments uploaded: 1", follower.stdout.readline())
            finally:
                follower.kill()

        page = (Path(__file__).parents[4] / "docs/export.md").read_text()
        view, example = (block.split("```")[0] for block in page.split("```sql\n")[1:3])
        view = view.replace("my-bucket", "team")
        logged = [len(subprocess.check_output(["weir", "export"], env=env).splitlines()) for env in (ada, bob)]
        counts = store.query(view + "SELECT host, count(*) AS entries FROM weir GROUP BY ALL ORDER BY host")
        self.assertEqual(counts, [{"host": "one", "entries": logged[0]}, {"host": "two", "entries": logged[1]}])
        calls = [(row["host"], row["tool"], row["calls"], row["errors"]) for row in store.query(view + example)]
        self.assertEqual(calls, [("one", "lookup", 2500, 250), ("two", "lookup", 100, 10)])

    def test_spans_fit_the_otlp_schema(self):
        bodies = []

        class Collector(Quiet):
            def do_POST(self):
                bodies.append(json.loads(self.body(), object_hook=ids_as_base64))
                self.send_response(200)
                self.end_headers()

        def ids_as_base64(members):
            """OTLP's JSON writes ids in hexadecimal, where protobuf's own has base64."""
            ids = {key for key in ("traceId", "spanId", "parentSpanId") if key in members}
            return members | {key: base64.b64encode(bytes.fromhex(members[key])).decode() for key in ids}

        env, trace = self.home(), "0af7651916cd43dd8448eb211c80319c"
        self.call(env, 600, meta={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
        subprocess.check_output(["weir", "export", "--otlp", self.serve(Collector)], env=env)
        requests = [json_format.ParseDict(body, ExportTraceServiceRequest()) for body in bodies]
        spans = [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]
        self.assertEqual((len(spans), len({span.span_id for span in spans})), (600, 600))
        self.assertEqual({(span.trace_id.hex(), span.name, span.kind) for span in spans}, {(trace, "tools/call lookup", spans[0].SPAN_KIND_CLIENT)})
        self.assertEqual(sum(span.status.code == span.status.STATUS_CODE_ERROR for span in spans), 60)

    def test_prometheus_reads_the_metrics(self):
        env, tool = self.home(), 'odd "name"\\\n'
        self.call(env, 20, tool)
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(json.loads(subprocess.check_output(["weir", "status", "--json"], env=env))["socket"])
            daemon.sendall(b"GET /v1/metrics HTTP/1.0\r\n\r\n")
            with daemon.makefile(newline="") as response:
                text = response.read().split("\r\n\r\n")[1]
        families = {family.name: family for family in text_string_to_metric_families(text)}
        [errors] = families["weir_tool_errors"].samples
        self.assertEqual((errors.labels, errors.value), ({"server": "sample", "tool": tool}, 2))
        buckets = [sample.value for sample in families["weir_tool_call_seconds"].samples if "le" in sample.labels]
        self.assertEqual((buckets, buckets[-1]), (sorted(buckets), 20))
