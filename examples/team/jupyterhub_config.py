"""JupyterHub, with Aliquot as a service. Add your authenticator and your TLS settings."""

from pathlib import Path

c = get_config()  # noqa: F821

SERVICE_URL = "http://127.0.0.1:8765"
MAY_USE_ALIQUOT = "access:services!service=aliquot"

c.JupyterHub.services = [
    {
        "name": "aliquot",
        "url": SERVICE_URL,
        "api_token": Path("/srv/aliquot/hub-token").read_text().strip(),
        "display": False,
    }
]
c.JupyterHub.load_roles = [
    {"name": "user", "scopes": ["self", MAY_USE_ALIQUOT]},
    # A person's server calls Aliquot with its own token.
    {"name": "server", "scopes": ["users:activity!user", "access:servers!server", MAY_USE_ALIQUOT]},
    # So that a key which a user has made ends when the Hub removes the user.
    {"name": "aliquot", "services": ["aliquot"], "scopes": ["read:users"]},
]

# Where the servers run on other machines, give the Hub's own address in place of SERVICE_URL.
c.Spawner.environment = {"ALIQUOT_URL": f"{SERVICE_URL}/services/aliquot/"}
c.Spawner.default_url = "/lab"
