"""An adb server on a loopback port of its own, whose devices are folders. It speaks to the real client."""

import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress

# A client ends any server whose version is not its own.
_VERSION = 41
_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)


class AdbServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.devices = {}
        """By serial. Each has a `state`, and `command(line)` for the arguments of a process that runs the line."""
        self.sessions = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def environment(self):
        # To the client any host but `localhost` is remote, and it never starts a server in a remote one's place.
        port = self.server_address[1]
        return {"ADB_SERVER_SOCKET": f"tcp:127.0.0.1:{port}", "ANDROID_ADB_SERVER_PORT": str(port)}

    def pull_cable(self):
        self.devices.clear()
        for session in list(self.sessions):
            session.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        devices, request = self.server.devices, self._request()
        if request == "host:version":
            self._okay(f"{_VERSION:04x}")
        elif request == "host:devices":
            self._okay("".join(f"{serial}\t{device.state}\n" for serial, device in devices.items()))
        elif request.endswith(":features"):
            self._okay("shell_v2,cmd")
        elif (serial := request.removeprefix("host:tport:serial:").removeprefix("host:transport:")) in devices:
            self.wfile.write(b"OKAY" + bytes(8) * request.startswith("host:tport:"))
            self._shell(devices[serial], self._request().partition(":")[2])
        else:
            reason = f"device '{serial}' not found".encode()
            self.wfile.write(b"FAIL%04x%s" % (len(reason), reason))

    def _request(self):
        return self.rfile.read(int(self.rfile.read(4), 16)).decode()

    def _okay(self, text):
        self.wfile.write(b"OKAY%04x%s" % (len(text.encode()), text.encode()))

    def _shell(self, device, line):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._writing = threading.Lock()
        self.wfile.write(b"OKAY")
        self.server.sessions.add(self.request)
        with subprocess.Popen(device.command(line), bufsize=0, start_new_session=True, **pipes) as process:
            threading.Thread(target=self._feed, args=(process.stdin,), daemon=True).start()
            errors = threading.Thread(target=self._relay, args=(process.stderr, _STDERR))
            errors.start()
            self._relay(process.stdout, _STDOUT)
            errors.join()
            self._packet(_EXIT, bytes([process.wait() % 256]))
        self.server.sessions.discard(self.request)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def _feed(self, pipe):
        with suppress(OSError, ValueError, struct.error), pipe:
            while (header := struct.unpack("<BI", self.rfile.read(5)))[0] != _CLOSE_STDIN:
                data = self.rfile.read(header[1])
                while data and header[0] == _STDIN:
                    data = data[pipe.write(data) :]

    def _relay(self, pipe, kind):
        while data := pipe.read(2**15):
            self._packet(kind, data)

    def _packet(self, kind, data):
        with self._writing, suppress(OSError):
            self.wfile.write(struct.pack("<BI", kind, len(data)) + data)
