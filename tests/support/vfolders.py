import os
import secrets

from tests.support.waiting import eventually, in_state

ODD_NAMES = [
    "with space ",
    "a[1]",
    "a1",
    "star*",
    "what?",
    "100%25",
    "a+b&c=d#e",
    "line\nbreak",
    "данные-数据",
    "-rf",
]
IN_MEMORY = '[volumes.far]\nurl = "memory://far"\n'
"""A volume that no node can see, and that needs no server."""


def new_vfolder(client, **options):
    return client.vfolders.create(f"v{secrets.token_hex(4)}", **options).name


def contents(fs, folder):
    """Each file below it."""
    return {path.removeprefix(f"{folder}/"): fs.cat_file(path) for path in fs.find(folder)}


class Shell:
    """A session that does what it is told, in its folder of vfolders."""

    def __init__(self, site, client, *mounts, **options):
        self._site = site
        wait = "until [ -e /tmp/$ALIQUOT_MEMBER_ID.end ]; do sleep 0.05; done"
        script = f"echo ready; {wait}; rm /tmp/$ALIQUOT_MEMBER_ID.end"
        self.session = client.submit(["sh", "-c", script], mounts=mounts, **options)
        in_state(self.session, "running")
        eventually(self.session.logs)

    def __call__(self, script, *more, code=0):
        command = "sh", "-ec", f'cd "$ALIQUOT_VFOLDERS"; {script}'
        result = self._site.cli("exec", *more, self.session.id, "--", *command, code=code)
        return result.stdout + result.stderr

    def let_end(self, script="true"):
        """After that script. Its command may be gone before the answer comes."""
        command = (
            "sh",
            "-ec",
            f'cd "$ALIQUOT_VFOLDERS"; {script}; touch /tmp/$ALIQUOT_MEMBER_ID.end',
        )
        self._site.spawn("aliquot", "exec", self.session.id, "--", *command).communicate()
        return self.session


def run_in(client, script, *mounts, **options):
    command = "sh", "-ec", f'cd "$ALIQUOT_VFOLDERS"; {script}'
    return client.submit(command, mounts=mounts, **options).wait()


def succeeded(session):
    assert session.wait().state == "succeeded", f"{session.message}\n{session.logs()}"
    return session.logs()


def has_namespaces():
    return os.system("unshare -rm mount --bind /tmp /tmp 2>/dev/null") == 0
