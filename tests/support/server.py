"""Runs `outrider serve` for a test."""

import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import openai

TIMEOUT_SECONDS = 300


class Server:
    """A context manager that starts `outrider serve ARGS` on a free port, and stops it at the end.

    Inside it, `url` is the address, `client` an OpenAI client for it, and `model` the served name.
    """

    def __init__(self, build_dir, *args):
        program = Path(build_dir) / "bin" / "outrider"
        self._command = [str(part) for part in (program, "serve", *args, "--port", 0)]

    def __enter__(self):
        # A file, since a pipe that nobody reads would fill and block the server.
        self._log_file = tempfile.NamedTemporaryFile(prefix="outrider-", suffix=".log")
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stderr=self._log_file
        )
        try:
            self.url = self.wait_for_log(r"Listening on (http://\S+)\n")[1]
            self.client = openai.OpenAI(
                base_url=f"{self.url}/v1",
                api_key="none",
                max_retries=0,
                timeout=TIMEOUT_SECONDS,
                http_client=openai.DefaultHttpxClient(trust_env=False),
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
            assert error or code == 0, f"the server exited with {code}:\n{self.log}"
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

    def stop(self, stop_signal=signal.SIGTERM):
        """Signals the server, if it still runs, and returns its exit code."""
        self.process.send_signal(stop_signal)
        return self.process.wait(TIMEOUT_SECONDS)

    def _kill(self):
        self.process.kill()
        self.process.wait()
