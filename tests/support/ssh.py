"""OpenSSH's programs with the generated configuration, and what they must do in any member."""

import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import termios

from tests.support.ports import free_port
from tests.support.waiting import PATIENCE
from tests.testbeds.hosts import PATH

UPPER_CASE_SERVER = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    while True:
        with server.accept()[0] as peer, peer.makefile("rb") as asked:
            peer.sendall(asked.read().upper())
"""


class OpenSsh:
    """They get none of the site's variables, as an editor would not."""

    def __init__(self, site, folder):
        self.folder, self._processes = folder, []
        self._config = folder / "ssh_config"
        self._config.write_text(site.cli("ssh-config").stdout)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for process in self._processes:
            with process:
                process.kill()

    def spawn(self, program, *words, **options):
        path = shutil.which(program, path=PATH)
        assert path, f"The tests need {program}."
        config = ("-e", f"ssh -F {self._config}") if program == "rsync" else ("-F", self._config)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [path, *config, *map(str, words)]
        process = subprocess.Popen(command, env={"PATH": PATH}, cwd=self.folder, **pipes | options)
        self._processes.append(process)
        return process

    def run(self, program, *words, input=b"", code=0):
        process = self.spawn(program, *words)
        stdout, stderr = process.communicate(input, timeout=PATIENCE)
        assert process.returncode == code, stderr.decode()
        return stdout, stderr


def _ask(port, through_socks_to=None):
    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE) as peer,
        peer.makefile("rb") as file,
    ):
        if through_socks_to:
            peer.sendall(b"\5\1\0")
            assert file.read(2) == b"\5\0"
            peer.sendall(b"\5\1\0\3\x09localhost" + struct.pack("!H", through_socks_to))
            assert file.read(10)[:2] == b"\5\0"
        peer.sendall(b"quiet")
        peer.shutdown(socket.SHUT_WR)
        return file.read()


class Reachable:
    """Needs the fixtures `openssh`, and `host`, whose image has Python and rsync."""

    def test_a_command_has_its_streams_its_exit_code_and_the_members_variables(self, openssh, host):
        data = random.randbytes(5 << 20)  # More than a channel's window.
        script = "cat; echo $ALIQUOT_CLUSTER_HOST >&2; exit 7"
        assert openssh.run("ssh", host, script, input=data, code=7) == (data, b"main1\n")

    def test_a_shell_has_a_terminal_that_follows_the_window_and_takes_ctrl_c(self, openssh, host):
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, (31, 91))
        ssh = openssh.spawn("ssh", host, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal:

            def type_until(keys, text):
                terminal.write(keys)
                seen = b""
                while text not in seen:
                    seen += terminal.read(4096)

            type_until(b"stty size\n", b"31 91")
            termios.tcsetwinsize(ours, (41, 101))
            ssh.send_signal(signal.SIGWINCH)
            type_until(b"until stty size | grep '^41'; do :; done\n", b"41 101")
            type_until(b"sh -c 'echo $((6 * 7))!; exec sleep 999'\n", b"42!")
            type_until(b"\x03", b"^C")
            terminal.write(b"exit 3\n")
            assert ssh.wait(PATIENCE) == 3

    def test_scp_sftp_and_rsync_carry_files_both_ways(self, openssh, host):
        data, here = random.randbytes(1 << 20), openssh.folder
        (here / "tree/deep").mkdir(parents=True)
        (here / "tree/deep/a b.bin").write_bytes(data)
        (here / "tree/deep/a b.bin").chmod(0o750)
        openssh.run("scp", "-rp", "tree", f"{host}:")
        script = b"rename tree/deep tree/moved\nln -s moved tree/link\nget tree/link/* by-sftp\n"
        openssh.run("sftp", "-b", "-", host, input=script)
        openssh.run("rsync", "-a", f"{host}:tree/", "by-rsync")
        openssh.run("scp", "-O", "-r", f"{host}:tree/moved", "by-old-scp")
        for name in ("by-sftp", "by-rsync/link/a b.bin", "by-old-scp/a b.bin"):
            assert (here / name).read_bytes() == data
        assert (here / "by-rsync/moved/a b.bin").stat().st_mode & 0o777 == 0o750
        assert b"No such file" in openssh.run("scp", f"{host}:absent", ".", code=1)[1]

    def test_a_server_is_reached_by_forwarding_and_outlasts_the_connection(self, openssh, host):
        """As VS Code does it: a script on standard input, and SOCKS on the same connection."""
        socks, local = free_port(), free_port()
        first = openssh.spawn("ssh", "-T", "-D", socks, host, "sh")
        first.stdin.write(f"python3 -c '{UPPER_CASE_SERVER}' </dev/null &\n".encode())
        first.stdin.flush()
        port = int(first.stdout.readline())
        assert _ask(socks, through_socks_to=port) == b"QUIET"
        first.kill()

        second = openssh.spawn("ssh", "-L", f"{local}:localhost:{port}", host, "echo up; cat")
        assert second.stdout.readline() == b"up\n"
        assert _ask(local) == b"QUIET"
