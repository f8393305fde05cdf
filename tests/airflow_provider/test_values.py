"""What needs no running Airflow: sending functions, and reading connections."""

import json
from pathlib import Path

SEND = """
import sys, aliquot, functions
from aliquot_airflow._sources import call_of

def sent(function, *arguments):
    return aliquot.Client().call(*call_of(function, arguments, {}))

jobs = [(sent(each, *given), each(*given)) for each, given in functions.cases()]
for job, here in jobs:
    assert job.result(60) == here, (job.result(), here)
assert "Logged" in job.logs()
assert sent(functions.calls_a_task).result(60) == 0.1
try:
    sent(functions.scaler(open(functions.__file__, "a")))
except aliquot.InvalidInput as error:
    print(len(jobs), error)
"""
CONNECTIONS = {
    "aliquot://:KEY@gpu1:8765": "http://gpu1:8765/",
    "aliquot://:KEY@gpu1:8765/https": "https://gpu1:8765/",
    "aliquot://:KEY@hub.lab/https/services/aliquot/": "https://hub.lab/services/aliquot/",
    "aliquot://:KEY@hub.lab/services/aliquot/": "http://hub.lab/services/aliquot/",
    "aliquot://:KEY@[::1]:8765": "http://[::1]:8765/",
    '{"conn_type": "aliquot", "host": " https://gpu1/x ", "port": 9}': "https://gpu1:9/x/",
}
READ = """
import json, sys
from aliquot_airflow.hooks import AliquotHook

hooks = [AliquotHook(f"c{number}") for number in range(int(sys.argv[1]))]
print(json.dumps([[hook.get_conn().url for hook in hooks], hooks[2].link_to("1f")]))
"""


def test_a_function_gives_in_a_member_what_it_gives_here(shared_site, tmp_path):
    variables = {"AIRFLOW_HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).with_name("dags"))}
    printed = shared_site.run("python", "-c", SEND, env=variables).stdout
    assert "4 Something that the function uses cannot be sent" in printed


def test_a_connection_may_be_written_as_a_uri(site):
    variables = {f"AIRFLOW_CONN_C{number}": text for number, text in enumerate(CONNECTIONS)}
    printed = site.run("python", "-c", READ, len(CONNECTIONS), env=variables).stdout
    urls, link = json.loads(printed.splitlines()[-1])
    assert urls == list(CONNECTIONS.values())
    assert link == "https://hub.lab/hub/user-redirect/lab?aliquot-session=1f"
