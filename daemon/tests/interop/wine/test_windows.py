"""The Windows build, over a named pipe under wine. `run` builds it and runs this."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

BIN = Path(os.environ["WEIR_BIN_DIR"])
PATIENCE = 30


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


WEIR, SHIM, SERVER = (windows(BIN / name) for name in ["weir.exe", "weir-shim.exe", "examples/test-server.exe"])


def until(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


class Client:
    """A script that runs one program, after the lines in `before`."""

    def __init__(self, case, words, env, before=()):
        # Wine writes its own complaints to the stderr that it was started with, whatever WINEDEBUG says.
        # Only a redirection on the Windows side keeps the program's apart from them.
        self.errors = Path(tempfile.mkdtemp(dir=case.folder)) / "stderr"
        command = f'{subprocess.list2cmdline(words)} 2>"{windows(self.errors)}"'
        script = case.script(self.errors.with_name("client.cmd"), *before, command)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["wine", "cmd", "/c", script], cwd=case.folder, env=case.env | env, **pipes)
        case.resources.enter_context(self.process)
        case.resources.callback(self.process.kill)
        self.lines, self.last_id = queue.Queue(), 0
        threading.Thread(target=self.read, args=[os.dup(self.process.stdout.fileno())], daemon=True).start()

    def read(self, descriptor):
        with open(descriptor, "rb") as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put(None)

    def stderr(self):
        return self.errors.read_bytes().decode()

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)

    def reply(self):
        while True:
            line = self.lines.get(timeout=PATIENCE)
            assert line, f"the shim ended: {self.stderr()}"
            if "id" in (message := json.loads(line)):
                assert message["id"] == self.last_id, message
                return message

    def result(self, method, **params):
        self.ask(method, **params)
        reply = self.reply()
        assert "result" in reply, reply
        return reply["result"]

    def greet(self):
        info = {"name": "test", "version": "1"}
        self.result("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.send(method="notifications/initialized")
        return self

    def call(self, name, **arguments):
        return json.loads(self.result("tools/call", name=name, arguments=arguments)["content"][0]["text"])

    def close(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


class Windows(unittest.TestCase):
    def setUp(self):
        self.resources = contextlib.ExitStack()
        self.addCleanup(self.resources.close)
        self.folder = Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="weir wine ")))
        self.env = os.environ | {"WEIR_HOME": windows(self.folder / "home")}
        self.resources.callback(until, "nothing of the test runs", lambda: not self.running(windows(BIN)))
        self.resources.callback(self.weir, "stop")

    def weir(self, *words):
        command = Client(self, [WEIR, *words], {})
        code, lines = command.close(), iter(lambda: command.lines.get(timeout=PATIENCE), None)
        return code, b"".join(lines).decode() + command.stderr()

    def status(self):
        code, text = self.weir("status", "--json")
        self.assertEqual(code, 0, text)
        return json.loads(text)

    def start(self, *words, **env):
        return Client(self, [SHIM, *words], env)

    def script(self, name, *lines):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"@{line}\r\n" for line in lines))
        return windows(path)

    def running(self, program):
        """The Linux ids of this test's processes whose command line starts so."""
        found, home = [], f"WEIR_HOME={self.env['WEIR_HOME']}\0".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_bytes().replace(b"\0", b" ")
                if words.startswith(program.encode()) and home in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found

    def daemon(self):
        [pid] = self.running(f"{WEIR} daemon")
        return pid

    def hold_a_call(self, client):
        """Sends a call that the server answers once the returned file exists. It needs `--record seen`."""
        gate = self.folder / "gate"
        client.ask("tools/call", name="echo", arguments={"after": windows(gate)})
        until("the server has the call", lambda: "after" in (self.folder / "seen").read_text())
        return gate

    def stubborn_tree(self):
        """A script and two servers under it, none of which reads its input."""
        server = f'"{SERVER}" --gate never'
        return self.script("stubborn.cmd", f'start "" /b {server}', server)

    def test_a_bare_wrap_goes_through_the_daemon_until_it_is_stopped(self):
        client = self.start(SERVER, OWN_VARIABLE="from the shim").greet()
        server = client.call("whoami")
        self.assertEqual((server["cwd"], server["env"]["OWN_VARIABLE"]), (windows(self.folder), "from the shim"))
        status = self.status()
        self.assertIn("test-server", json.dumps(status))
        self.assertEqual(self.weir("stop"), (0, f"Stopped the daemon (pid {status['pid']}).\n"))
        until("all have ended", lambda: not self.running(SERVER) and not self.running(WEIR))
        self.assertEqual((client.close(), client.stderr()), (0, ""))
        self.assertIn("whoami", self.weir("logs", "--json")[1])

    def test_lazy_mode_lists_stubs_and_calls_through_them(self):
        client = self.start("--mode", "lazy", SERVER).greet()
        self.assertIn("describe_tool", [tool["name"] for tool in client.result("tools/list")["tools"]])
        self.assertEqual(client.call("echo", args={"word": "héllo"}), {"word": "héllo"})
        self.assertEqual((client.close(), client.stderr()), (0, ""))

    def test_messages_larger_than_the_pipe_pass_both_ways(self):
        client, text = self.start(SERVER).greet(), "x" * 2_000_000
        self.assertTrue(client.call("echo", text=text) == {"text": text})

    def test_the_servers_last_words_and_exit_code_arrive(self):
        for flags in [[], ["--standalone"]]:
            with self.subTest(flags):
                client = self.start(*flags, SERVER).greet()
                client.ask("tools/call", name="exit", arguments={"code": 7, "stderr": "farewell"})
                self.assertEqual((client.process.wait(PATIENCE), client.stderr()), (7, "farewell\n"))

    def test_a_script_in_a_folder_with_spaces_gets_its_arguments_whole(self):
        self.script("Program Files/npx.cmd", f'"{SERVER}" %*')
        # npm puts a shell script of the same name beside each of its own.
        (self.folder / "Program Files/npx").write_text("#!/bin/sh\n")
        for name in ["two words", "a&b|c>d (e)", "ends in \\", 'a "quoted" word', ""]:
            with self.subTest(name):
                client = self.start("npx", "--name", name, WINEPATH=windows(self.folder / "Program Files"))
                self.assertEqual(client.greet().call("whoami")["name"], name)

    def test_each_shims_own_pathext_picks_the_file(self):
        for ending in ["bat", "cmd"]:
            self.script(f"bin/tool.{ending}", f'"{SERVER}" --name {ending}')
        (self.folder / "bin/tool.js").touch()
        for listed, chosen in [(".JS;.CMD;.BAT", "cmd"), (".BAT;.CMD", "bat"), ("", "bat")]:
            with self.subTest(listed):
                env = {"WINEPATH": windows(self.folder / "bin")}
                client = Client(self, [SHIM, "tool"], env, before=[f"set PATHEXT={listed}"])
                self.assertEqual(client.greet().call("whoami")["name"], chosen)

    def test_a_missing_command_is_named(self):
        client = self.start("nowhere")
        self.assertEqual(client.process.wait(PATIENCE), 127)
        self.assertIn("cannot start nowhere", client.stderr())

    def test_the_servers_tree_ends_when_its_shim_is_killed(self):
        self.start(self.stubborn_tree())
        until("both servers run", lambda: len(self.running(SERVER)) == 2)
        [shim] = self.running(SHIM)
        os.kill(shim, signal.SIGKILL)
        until("both have ended", lambda: not self.running(SERVER))

    def test_the_servers_tree_and_the_shim_end_when_the_client_dies(self):
        client = self.start(self.stubborn_tree())
        until("both servers run", lambda: len(self.running(SERVER)) == 2)
        client.process.kill()
        until("all have ended", lambda: not self.running(SERVER) and not self.running(SHIM))

    def test_a_killed_daemon_fails_the_open_call_and_leaves_no_server(self):
        client = self.start(SERVER, "--record", "seen").greet()
        [first] = self.running(SERVER)
        self.hold_a_call(client)
        os.kill(self.daemon(), signal.SIGKILL)
        self.assertIn("daemon went away", client.reply()["error"]["message"])
        self.assertEqual(client.call("echo", again=True), {"again": True})
        until("the first server has ended", lambda: first not in self.running(SERVER))
        self.assertEqual(((self.folder / "seen").read_text().count("after"), client.stderr()), (1, ""))

    def test_the_next_daemon_serves_while_the_last_finishes_a_call(self):
        slow, other = self.start(SERVER, "--record", "seen").greet(), self.start(SERVER).greet()
        first, gate = other.call("whoami")["pid"], self.hold_a_call(slow)
        restart = Client(self, [WEIR, "restart"], {})
        until("the other client has moved", lambda: other.call("whoami")["pid"] != first)
        gate.touch()
        self.assertIn("result", slow.reply())
        self.assertEqual((restart.close(), slow.stderr(), other.stderr()), (0, "", ""))

    def test_a_frozen_daemon_is_done_without_and_named(self):
        self.start(SERVER).greet()
        advice = f"Kill the process {self.status()['pid']}."
        daemon = self.daemon()
        os.kill(daemon, signal.SIGSTOP)
        self.resources.callback(os.kill, daemon, signal.SIGCONT)
        client = self.start(SERVER).greet()
        self.assertIn("running standalone: the daemon does not answer", client.stderr())
        self.assertIn(advice, self.weir("status")[1])

    def test_a_home_spelt_in_other_letters_has_the_same_daemon(self):
        self.start(SERVER).greet()
        client = self.start(SERVER, WEIR_HOME=self.env["WEIR_HOME"].upper()).greet()
        self.assertEqual(client.stderr(), "")


if __name__ == "__main__":
    unittest.main()
