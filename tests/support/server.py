"""Runs `outrider serve` for a test."""

import http.client
import re
import signal
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import openai

TIMEOUT_SECONDS = 300


def wait_until(holds):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Server:
    """A context manager that starts `outrider serve ARGS` on a free port, and stops it at the end.

    Inside it, `url` is the address, `client` an OpenAI client for it, and `model` the served name.
    `launcher` comes before the command. An `exit_code` of None allows any. `tls` is an SSLContext
    that trusts the server, if it speaks HTTPS.
    """

    def __init__(self, build_dir, *args, api_key="none", exit_code=0, launcher=(), tls=None):
        self._tls = tls
        self._api_key = api_key
        self._exit_code = exit_code
        program = Path(build_dir) / "bin" / "outrider"
        self._command = [str(part) for part in (*launcher, program, "serve", *args, "--port", 0)]

    def __enter__(self):
        self._log_file = tempfile.NamedTemporaryFile(prefix="outrider-", suffix=".log")
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stderr=self._log_file
        )
        try:
            self.url = self.wait_for_log(r"Listening on (https?://\S+)\n")[1]
            self.client = openai.OpenAI(
                base_url=f"{self.url}/v1",
                api_key=self._api_key,
                max_retries=0,
                timeout=TIMEOUT_SECONDS,
                http_client=openai.DefaultHttpxClient(trust_env=False, verify=self._tls or True),
            )
            self.model = self.client.models.list().data[0].id
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, error_type, error, traceback):
        try:
            self.client.close()
            code = self.stop()
            expected = error or self._exit_code in (code, None)
            assert expected, f"the server exited with {code}:\n{self.log}"
        finally:
            self._kill()
            self._log_file.close()

    @property
    def log(self):
        """All that the server has written to stderr."""
        return Path(self._log_file.name).read_text(errors="replace")

    def wait_for_log(self, pattern):
        """Waits until the log matches a regular expression, and returns the match."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            running = self.process.poll() is None and time.monotonic() < deadline
            if match := re.search(pattern, self.log):
                return match
            assert running, f"the server never logged {pattern!r}:\n{self.log}"
            time.sleep(0.02)

    def connect(self):
        address = urlsplit(self.url).netloc
        if self._tls:
            return http.client.HTTPSConnection(address, timeout=TIMEOUT_SECONDS, context=self._tls)
        return http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)

    def get(self, path):
        """The status and the text of a response, to a request that brings no key."""
        with closing(self.connect()) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def post(self, path, **body):
        return self.client.post(self.url + path, body=body, cast_to=object)

    def metric(self, name, **labels):
        """The sum of the series that have this name and these labels. There must be some."""
        series = re.findall(rf"(?m)^{re.escape(name)}\{{(.*)\}} (\S+)$", self.get("/metrics")[1])
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        values = [float(value) for has, value in series if all(one in has for one in wanted)]
        assert values, f"there is no {name} with {labels}"
        return sum(values)

    def stop(self, stop_signal=signal.SIGTERM):
        """Signals the server, if it still runs, and returns its exit code."""
        self.process.send_signal(stop_signal)
        return self.process.wait(TIMEOUT_SECONDS)

    def _kill(self):
        self.process.kill()
        self.process.wait()
