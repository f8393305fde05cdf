"""What a client, the controller and an engine agree on about SSH."""

SSH_SERVER = ("{ssh_server}",)
"""Exec'd in a member, it stands for Aliquot's own SSH server, on its standard streams."""

SSH_PORT = "ssh"
"""The prepared port on which a member's peers reach that server."""

CONFIG_FILE, KEY_FILE, KNOWN_HOSTS_FILE = "ssh_config", "ssh_key", "ssh_known_hosts"
"""Among the files of a member that has such a port."""
