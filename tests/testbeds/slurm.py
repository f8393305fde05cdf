"""Debian's Slurm on two throw-away hosts, each of which claims eight CPUs."""

import secrets

from tests.support.waiting import eventually

_CONFIGURATION = """
ClusterName=peer
SlurmctldHost=h1
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=h[1-2] CPUs=8 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
"""It gathers no jobs into batches, and confines none, just as a simulated node does not."""


class Slurm:
    def __init__(self, lab):
        self._first, _ = hosts = [lab.boot(name) for name in ("h1", "h2")]
        (file := lab.folder / "slurm.conf").write_text(_CONFIGURATION)
        (lab.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (key := lab.folder / "munge.key").touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(128))
        self._variables = {"SLURM_CONF": str(file)}
        names = "".join(f"{host.address} {host.name}\n" for host in hosts)
        for host in hosts:
            host.run("tee", "-a", "/etc/hosts", input=names)
            host.run("mkdir", "-p", "/run/munge", "/var/spool/slurmctld", "/var/spool/slurmd")
            host.run("chown", "-R", "root:", "/var/lib/munge", "/var/log/munge")
            host.daemon("munged", "munged", "-F", "--force", "--key-file", key)
            eventually(lambda host=host: host.run("munge", "-n", check=False))
        self._first.daemon("slurmctld", "slurmctld", "-D", env=self._variables)
        for host in hosts:
            host.daemon("slurmd", "slurmd", "-D", env=self._variables)
        eventually(lambda: self.bash("sinfo -h -t idle -o %D || true") == "2")

    def bash(self, script):
        """Run it where the controller is. Returns what it prints."""
        return self._first.run("bash", "-ec", script, env=self._variables)
