"""The alert rules, and the dashboard against a real Prometheus that scrapes the server."""

import json
import math
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from support.answers import ask
from support.paths import ROOT
from support.ranks import free_port
from support.server import TIMEOUT_SECONDS, Server, wait_until

FOLDER = ROOT / "examples/monitoring"
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
[ALERTS] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
CASES = Path(__file__).with_name("alerts_test.yaml")
VARIABLES = {"$model": ".+", "$instance": ".+", "$__rate_interval": "10m"}


@contextmanager
def prometheus(folder, server):
    """Runs the example's config, faster. Yields a function that calls the HTTP API."""
    config = yaml.safe_load((FOLDER / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [server.url.split("//")[1]]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(FOLDER / "alerts.yaml", folder)
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file", folder / "prometheus.yaml"]
    command += ["--web.listen-address", address, "--storage.tsdb.path", folder / "data"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, **fields):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(fields)}"
        with opener.open(url, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)["data"]

    def has_scraped():
        assert process.poll() is None
        try:
            return call("query", query="outrider_steps_total")["result"]
        except (urllib.error.URLError, ConnectionError):
            return False

    with subprocess.Popen(command) as process:
        try:
            wait_until(has_scraped)
            yield call
        finally:
            process.kill()


def values(call, expression):
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    return [float(one["value"][1]) for one in call("query", query=expression)["result"]]


def test_the_rules_pass_their_tests():
    subprocess.run(["promtool", "check", "config", FOLDER / "prometheus.yaml"], check=True)
    subprocess.run(["promtool", "test", "rules", CASES], check=True)
    tested = {case["name"] for case in yaml.safe_load(CASES.read_text())["tests"]}
    assert tested == {rule["alert"] for rule in ALERTS["rules"]}


def test_every_query_returns_data(build_dir, smollm2, tmp_path):
    flags = [smollm2("135M"), "--device", "cpu", "--max-model-len", 256, "--spec-model", "ngram"]
    with Server(build_dir, *flags) as server, prometheus(tmp_path, server) as call:
        for temperature in (0, 0.1):
            fields = {"temperature": temperature, "seed": 1, "speculation": {"fixed": True}}
            ask(server, "one two three four five six " * 6, max_tokens=12, **fields)
        ask(server, "one two three four five six " * 6, max_tokens=12)
        wait_until(lambda: values(call, "sum(vllm:request_success_total)") == [3])
        # A rate needs two samples of a series, and some series begin with the first request.
        wait_until(lambda: values(call, "rate(outrider_estimated_speedup[10m])"))

        queries = [
            target["expr"] for one in DASHBOARD["panels"] for target in one.get("targets", [])
        ]
        assert len(queries) > 20
        for query in queries:
            found = values(call, query)
            assert found and all(map(math.isfinite, found)), query
        assert len(values(call, next(one for one in queries if "temperature" in one))) == 2

        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert values(call, f"count by ({label}) ({series})") == [1]
        for rule in ALERTS["rules"]:
            for series in re.findall(r"(?:vllm:|outrider_)\w+(?:{.*?})?", rule["expr"]):
                assert values(call, series), series
        [group] = call("rules")["groups"]
        assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(ALERTS["rules"])
