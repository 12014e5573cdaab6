"""A Linux board behind the real ssh client and server, with keys and settings of its own."""

import os
import shlex
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

from tests.transport.machines import Machine

SSH, SSHD, KEYGEN = (shutil.which(name, path="/usr/bin:/usr/sbin") for name in ("ssh", "sshd", "ssh-keygen"))


class Board(Machine):
    def __init__(self, root, model="Raspberry Pi 4 Model B Rev 1.4"):
        super().__init__(root, [1500000] * 4, 'it\'s a "tmp" $HOME')
        self.write("proc/device-tree/model", f"{model}\0")
        self.python = f'exec {shlex.quote(sys.executable)} "$@"'
        self.install("python3", self.python)
        for key in ("host", "user"):
            subprocess.run([KEYGEN, "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # Debian's service makes it, and root's sshd will not run without.
        self._sessions = []
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.port = self._server.server_address[1]
        self.uri = f"ssh://127.0.0.1:{self.port}"
        self.known_hosts = self.write("known_hosts", f"[127.0.0.1]:{self.port} {(root / 'host.pub').read_text()}")
        self._configure()

    @property
    def environment(self):
        """Under it, `ssh` reads no file of the user's, and every host is this board."""
        return {"PATH": f"{self.root / 'client'}{os.pathsep}{os.environ['PATH']}"}

    def pull_cable(self):
        for session in self._sessions:
            if session.fileno() >= 0:
                session.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, session, *_):
        self._sessions.append(session)
        command = [SSHD, "-i", "-f", self.root / "sshd_config", "-E", self.root / "sshd.log"]
        subprocess.run(command, stdin=session, stdout=session)

    def _configure(self):
        root = self.root
        self.write(
            "sshd_config",
            f"""
            HostKey {root}/host
            AuthorizedKeysFile {root}/user.pub
            StrictModes no
            PermitUserRC no
            ForceCommand echo Welcome; exec {self.login} "$SSH_ORIGINAL_COMMAND"
            """,
        )
        config = self.write(
            "ssh_config",
            f"""
            HostName 127.0.0.1
            Port {self.port}
            IdentityFile {root}/user
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self.known_hosts}
            GlobalKnownHostsFile /dev/null
            KexAlgorithms curve25519-sha256
            # Settings that edgecc must overrule.
            StrictHostKeyChecking no
            RequestTTY force
            RemoteCommand tmux
            """,
        )
        self.write("client/ssh", f'#!/bin/sh\nexec {SSH} -F {config} "$@"\n').chmod(0o755)
