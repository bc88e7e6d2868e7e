"""--ssl-certfile, --ssl-keyfile and --root-path."""

import json
import socket
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from support.server import TIMEOUT_SECONDS, Server, wait_until

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder in which root.pem has signed middle.pem, and that has signed own.pem."""
    folder = tmp_path_factory.mktemp("certificates")

    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)

    def issue(name, more=""):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key"
        openssl(f"req -x509 {key} -subj /CN={name} -out {name}.pem {more}")

    signs = "-addext keyUsage=keyCertSign"
    issue("root", signs)
    issue("middle", f"-CA root.pem -CAkey root.key {signs}")
    issue("own", "-CA middle.pem -CAkey middle.key -addext subjectAltName=IP:127.0.0.1")
    openssl("genpkey -algorithm ed25519 -out other-kind.key")
    openssl("pkey -in own.key -aes256 -passout pass:secret -out locked.key")
    chain = (folder / "own.pem").read_text() + (folder / "middle.pem").read_text()
    (folder / "chain.pem").write_text(chain)
    (folder / "all.pem").write_text((folder / "own.key").read_text() + chain)
    return folder


@pytest.fixture
def trust(files):
    return ssl.create_default_context(cafile=files / "root.pem")


@pytest.fixture
def serve(build_dir, dummy_flags, files, trust):
    pair = ["--ssl-certfile", files / "chain.pem", "--ssl-keyfile", files / "own.key"]
    return lambda *flags: Server(build_dir, *dummy_flags, *pair, *flags, tls=trust)


def dial(server, trust=None):
    plain = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), TIMEOUT_SECONDS)
    if not trust:
        return plain
    return trust.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_one_connection_carries_large_bodies_and_streams(serve):
    with serve() as server, closing(server.connect()) as connection:
        assert server.url.startswith("https://")

        def post(path, **body):
            connection.request("POST", path, json.dumps(body))
            return connection.getresponse().read().decode()

        assert json.loads(post("/tokenize", prompt="ab" * 30_000))["count"] == 60_000
        first = connection.sock
        events = post("/v1/completions", prompt="a", max_tokens=50, ignore_eos=True, stream=True)
        assert '"finish_reason":"length"' in events and events.endswith("data: [DONE]\n\n")
        assert json.loads(post("/tokenize", prompt="ab"))["count"] == 2
        assert connection.sock is first


def test_the_key_may_be_in_the_file_of_the_certificate(build_dir, tiny, files, trust):
    with Server(build_dir, *tiny, "--ssl-certfile", files / "all.pem", tls=trust) as server:
        assert server.get("/health")[0] == 200


def test_chat_trusts_the_authority_that_the_environment_names(build_dir, serve, files, monkeypatch):
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    with serve() as server:

        def chat(authority):
            monkeypatch.setenv("SSL_CERT_FILE", str(files / authority))
            command = [build_dir / "bin/outrider", "chat", "--url", server.url]
            return subprocess.run(command, input="", capture_output=True, text=True)

        assert chat("root.pem").returncode == 0
        assert str(files / "absent.pem") in chat("absent.pem").stderr


def test_a_client_that_leaves_cancels_its_request(serve):
    with serve() as server:
        request = {"model": server.model, "prompt": "a", "max_tokens": 60_000, "stream": True}
        with server.client.completions.create(**request, extra_body={"ignore_eos": True}) as stream:
            next(stream)
        server.wait_for_log("cancelled")


def test_plain_http_gets_no_answer(serve):
    with serve("--log-level", "debug") as server, dial(server) as plain:
        plain.sendall(HEALTH)
        assert b"HTTP" not in read_to_end(plain)
        server.wait_for_log("A TLS handshake failed: http request")
        assert server.get("/health")[0] == 200


def test_the_time_limit_covers_handshakes_and_requests(serve, trust):
    with serve("--idle-timeout", 1) as server, dial(server) as silent, dial(server) as halting:
        halting.sendall(b"\x16\x03\x01\x02\x00\x01")
        with dial(server, trust) as slow:
            slow.sendall(HEALTH[:-2])
            # It would raise if the server closed without a word.
            assert read_to_end(slow).startswith(b"HTTP/1.1 408 ")
        assert read_to_end(silent) == read_to_end(halting) == b""


def test_an_answer_may_take_longer_than_the_time_limit(serve):
    with serve("--idle-timeout", 1) as server:
        request = {"model": server.model, "prompt": "a", "max_tokens": 60_000, "stream": True}
        with server.client.completions.create(**request, extra_body={"ignore_eos": True}) as stream:
            with dial(server) as clock:
                clock.setblocking(False)
                while not has_closed(clock):
                    next(stream)
            tokens = server.metric("vllm:generation_tokens_total")
            wait_until(lambda: server.metric("vllm:generation_tokens_total") > tokens + 50)
            assert "cancelled" not in server.log


def has_closed(connection):
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False


def test_a_handshake_counts_as_a_connection(serve):
    with serve("--max-connections", 2) as server:
        with dial(server), dial(server):
            wait_until(lambda: server.get("/v1/models")[0] == 503)
            assert server.get("/health")[0] == 200
        wait_until(lambda: server.get("/v1/models")[0] == 200)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-keyfile own.key", "--ssl-keyfile needs --ssl-certfile"),
        ("--ssl-certfile no.pem", "cannot read --ssl-certfile no.pem: No such file"),
        ("--ssl-certfile own.pem --ssl-keyfile no.key", "cannot read --ssl-keyfile no.key"),
        ("--ssl-certfile own.pem", "own.pem has no unencrypted private key"),
        ("--ssl-certfile own.pem --ssl-keyfile locked.key", "locked.key has no unencrypted"),
        ("--ssl-certfile own.key", "--ssl-certfile own.key has no usable certificate"),
        ("--ssl-certfile own.pem --ssl-keyfile root.key", "root.key is not that of --ssl-cert"),
        ("--ssl-certfile own.pem --ssl-keyfile other-kind.key", "other-kind.key is not that of"),
        ("--root-path https://a.example/llm", "--root-path must be the path of a URL"),
        ("--root-path /llm?a", "--root-path must be the path of a URL"),
    ],
)
def test_a_bad_setting_is_named_before_the_model_is_opened(build_dir, files, flags, message):
    command = [build_dir / "bin/outrider", "serve", files, "--port", "0", *flags.split()]
    result = subprocess.run(command, cwd=files, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr


def test_a_printed_config_holds_them(build_dir):
    flags = ["--ssl-certfile", "c", "--ssl-keyfile", "k", "--root-path", "/r", "--print-config"]
    printed = subprocess.check_output([build_dir / "bin/outrider", "serve", "m", *flags], text=True)
    for field in 'ssl_certfile: "c"', 'ssl_keyfile: "k"', 'root_path: "/r"':
        assert field in printed


@pytest.mark.parametrize("root", ["/team/llm", "team/llm/"])
def test_routes_answer_with_the_root_path_and_without(build_dir, tiny, root):
    with Server(build_dir, *tiny, "--root-path", root, "--api-key", "k", api_key="k") as server:
        for path in "/team/llm/v1/completions", "/v1/completions":
            assert server.post(path, prompt="a", max_tokens=1)["choices"]
        assert server.get("/team/llm/health?a=b")[0] == 200
        assert server.get("/team/llm/v1/models")[0] == 401
        for path in "/team/llmhealth", "/team/health", "/team/llm/team/llm/health":
            assert server.get(path)[0] == 404
