"""The forum that `make demo` serves."""

import json
import os
import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.processes import ROOT
from tests.support.servers import HOST, free_port, wait_for


@pytest.mark.slow
def test_its_own_visitors_and_cluster_maintain_it_and_it_stops_cleanly(tmp_path):
    env = {**os.environ, "DEMO_DIR": str(tmp_path), "PORT": str(free_port()), "DATABASE_URL": "", "REDIS_URL": ""}
    env["DJANGO_SETTINGS_MODULE"] = "project.settings"
    manage, log = [sys.executable, ROOT / "manage.py"], tmp_path / "log"

    def maintained():
        said = subprocess.run([*manage, "maintenance", "status", "--json"], env=env, capture_output=True, check=True)
        tasks = {each["name"]: each for each in json.loads(said.stdout)}
        jobs = len(list(tmp_path.glob("topic-*.json"))) == 5 and tasks["forum.trim_old_posts"]["processed"]
        return jobs and tasks["forum.recount_posts"]["processed"] and tasks["forum.export_posts"]["last_success"]

    with log.open("w") as output, subprocess.Popen([*manage, "demo"], env=env, stdout=output, stderr=output) as demo:
        try:
            address = wait_for(lambda: re.search(rf"Forum: +(http://{HOST}:\d+/)", log.read_text()), 60)[1]
            wait_for(maintained, 150)
            assert b"/topics/1/" in build_opener(ProxyHandler({})).open(address).read()
        finally:
            demo.terminate()
    assert demo.returncode == 0 and "Traceback" not in log.read_text()
    assert set(re.findall(r"(\S+) failed \(", log.read_text())) <= {"forum.import_messages"}  # bad on purpose
    with pytest.raises(OSError, match="refused"):
        build_opener(ProxyHandler({})).open(address)
