"""The page at /, in Chromium, on a model with dummy weights."""

import json
import shutil
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from support.server import Server, wait_until

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp; **é🦉**'
# The browser takes it for this machine, and can resolve no other name.
NAME = "outrider.test"
MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 257}
MODEL |= {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
MODEL |= {"num_attention_heads": 2, "max_position_embeddings": 65536, "eos_token_id": 256}


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, url):
        self.browser.get_log("browser")
        self.browser.get(url)
        wait_until(lambda: self.focus() in ("message", "key"))

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def focus(self):
        return self.browser.switch_to.active_element.get_attribute("id")

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def set(self, field, value):
        self.browser.execute_script("arguments[0].value = arguments[1]", self.find(field), value)

    def ask(self, message, button="#send", max_tokens=100):
        self.set("#message", message)
        self.set("#max-tokens", max_tokens)
        self.find(button).click()
        self.wait()

    def wait(self):
        wait_until(self.find("#send").is_enabled)


class Proxy(ThreadingHTTPServer):
    """Serves a Server under /via, which it strips, and keeps the bodies of chats in `requests`.

    `amend` gives more fields for a chat. If `canned` is a status and a body, chats get that.
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}/via/"
        self.requests = []
        self.amend = lambda request: {}
        self.canned = None


class Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        self.forward(None)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if self.server.canned:
            return self.answer(*self.server.canned)
        self.forward(json.dumps(request | self.server.amend(request)))

    def forward(self, body):
        if not self.path.startswith("/via/"):
            return self.answer(404, b"")
        headers = {k: v for k, v in self.headers.items() if k not in ("Host", "Content-Length")}
        with closing(self.server.upstream.connect()) as connection:
            connection.request(self.command, self.path.removeprefix("/via"), body, headers)
            response = connection.getresponse()
            kept = [h for h in response.getheaders() if h[0] != "Transfer-Encoding"]
            self.answer(response.status, response.read(), kept)

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def page():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("no chromedriver: Ubuntu has it only as a snap")
    options = webdriver.ChromeOptions()
    # Its sandbox does not start as root, which containers usually are.
    for flag in "--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server":
        options.add_argument(flag)
    options.add_argument(
        f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield Page(browser)


@pytest.fixture(scope="module")
def serve(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "config.json").write_text(json.dumps(MODEL))
    flags = [folder, "--load-format", "dummy", "--device", "cpu", "--scheduler", "fcfs"]
    flags += ["--served-model-name", MARKUP, "--cpu-threads", 1, "--num-gpu-blocks-override", 4200]
    # So only a limit or a grammar ends an answer.
    flags += ["--spec-method", "suffix", "--override-generation-config.min_new_tokens", 65_000]
    return lambda *more, **options: Server(build_dir, *flags, *more, **options)


@pytest.fixture(scope="module")
def server(serve):
    with serve() as server:
        yield server


@pytest.fixture
def proxy(server, page):
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            page.open(proxy.url)
            yield proxy
        finally:
            proxy.shutdown()


def test_a_chat_by_keyboard_marks_the_accepted_drafts(page, proxy, server):
    page.press("one", Keys.SHIFT, Keys.ENTER, Keys.NULL, "two")
    page.press(Keys.TAB)
    page.press(Keys.TAB)
    page.press("80")
    page.press(Keys.TAB)
    page.press(Keys.ENTER)
    page.wait()
    [request] = proxy.requests
    assert request["messages"] == [{"role": "user", "content": "one\ntwo"}]
    assert (request["max_tokens"], request["temperature"]) == (80, 0)

    whole = server.post("/v1/chat/completions", **request | {"stream": False})
    text = whole["choices"][0]["message"]["content"]
    assert page.texts(".text") == [text]
    accepted = int(page.texts(".sources mark")[0].removeprefix("suffix "))
    assert page.texts(".counts") == [f"80 tokens, {accepted} from drafts, cut off at the limit"]
    assert 0 < len(page.texts('.text mark[title="Drafted by suffix"]')) <= accepted

    page.press("three", Keys.ENTER)
    page.wait()
    said = [message["content"] for message in proxy.requests[1]["messages"]]
    assert said == ["one\ntwo", text, "three"]
    page.find("#clear").click()
    page.ask("four")
    assert len(proxy.requests[2]["messages"]) == len(page.texts(".turn")) == 1
    # It would tell of a file that is missing, or that the policy blocked.
    assert page.browser.get_log("browser") == []


def test_a_race_is_fair_and_compares_the_texts(page, proxy, server):
    hits = server.metric("vllm:prefix_cache_hits_total")
    page.set("#temperature", 0.05)
    page.set("#max-tokens", 100)
    page.press("a prompt that fills more than one page of sixteen tokens")
    page.press(Keys.CONTROL, Keys.ENTER)
    page.wait()
    off, on = proxy.requests
    assert {field for field in off if off[field] != on[field]} == {"speculation", "cache_salt"}
    assert isinstance(off["seed"], int)
    assert server.metric("vllm:prefix_cache_hits_total") == hits
    plain, drafted = page.texts(".text")
    assert plain == drafted != ""
    assert page.find(".verdict").text.startswith("The texts are equal.")
    assert page.texts(".answer:first-child mark") == []

    def spoil(request):
        return {"structured_outputs": {"choice": ["🦉bc" if request["speculation"] else "🦉bd"]}}

    proxy.amend = spoil
    page.ask("again", "#race")
    assert page.texts(".verdict")[1].startswith("The texts differ after 2 characters.")

    proxy.amend = lambda request: {"speculation": {"max_draft_tokens": 0}}
    page.ask("again", "#race")
    assert "No draft was accepted" in page.texts(".verdict")[2]


def test_speeds_count_from_the_first_token(page, proxy):
    # The page reads its clock once for each token.
    clock = "let now = 0, reads = 0; performance.now = () => now += ++reads <= 50 ? 20 : 5"
    page.browser.execute_script(clock)
    page.ask("hello", "#race", max_tokens=50)
    page.ask("hello", max_tokens=2)
    assert page.texts(".speed") == ["50.0 tokens/s", "200 tokens/s", ""]
    assert page.texts(".verdict") == ["The texts are equal. Speculation ran at 4.00× the speed."]


def test_text_stays_text(page, proxy):
    proxy.amend = lambda request: {"structured_outputs": {"choice": [MARKUP]}}
    page.ask(MARKUP)
    assert page.texts("#model, .question, .text") == 3 * [MARKUP]
    assert page.texts('.text mark[title="Drafted by grammar"]')
    proxy.amend = lambda request: {"model": MARKUP + "?"}
    page.ask("a")
    assert MARKUP + "?" in page.texts("#error")[0]
    assert page.texts("body img, body script") == [] and page.browser.title == "Outrider"


def test_the_policy_bars_markup_and_other_servers(page, proxy, server):
    script = "try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; }"
    assert page.browser.execute_script(script) == "TypeError"
    script = "return fetch(arguments[0], {mode: 'no-cors'}).then(() => 'sent', () => 'barred')"
    assert page.browser.execute_script(script, f"{server.url}/health") == "barred"


def test_a_refused_message_can_be_mended(page, proxy):
    page.ask("long " * 14_000)
    assert "prompt is too long" in page.find("#error").text
    assert page.texts(".turn") == [] and len(page.find("#message").get_property("value")) == 70_000
    page.ask("short")
    assert page.texts("#error") == [""] and len(proxy.requests[1]["messages"]) == 1


BEGUN = b'data: {"choices": [{"delta": {"content": "so"}, "token_sources": [null]}]}\n\n'


@pytest.mark.parametrize(
    ("canned", "error", "counts"),
    [
        ((502, b"<h1>Bad Gateway</h1>"), "status 502", []),
        ((200, BEGUN), "closed before the answer ended", ["1 token, 0 from drafts, failed"]),
        (
            (200, BEGUN + b': keep-alive\n\ndata: {"error": {"message": "it stalled"}}\n\n'),
            "it stalled",
            ["1 token, 0 from drafts, failed"],
        ),
    ],
)
def test_a_failure_is_shown(page, proxy, canned, error, counts):
    proxy.canned = canned
    page.ask("a")
    assert error in page.find("#error").text and page.texts(".counts") == counts


@pytest.mark.parametrize("way", ["button", "key"])
def test_stopping_cancels_the_request(page, server, way):
    cancelled = server.log.count("cancelled")
    page.open(server.url)
    page.set("#max-tokens", "")
    page.press("hello", Keys.CONTROL, Keys.ENTER)
    wait_until(lambda: page.texts(".text")[0])
    if way == "button":
        page.find("#stop").click()
    else:
        page.press(Keys.ESCAPE)
    page.wait()
    assert page.texts(".counts")[0].endswith("stopped") and page.focus() == "message"
    assert page.texts("#error") == [""] and page.texts(".verdict") == []
    wait_until(lambda: server.log.count("cancelled") == cancelled + 1)


def test_it_asks_for_the_key_under_a_root_path_and_shows_thoughts(page, serve):
    thinking = ["--reasoning-parser", "qwen3", "--chat-template", "{{messages[0].content}}<think>"]
    with serve("--root-path", "/llm", "--api-key", "k", *thinking, api_key="k") as server:
        page.open(server.url.replace("127.0.0.1", NAME) + "/llm")
        assert page.browser.current_url.endswith("/llm/") and page.focus() == "key"
        page.press("wrong", Keys.ENTER)
        wait_until(lambda: "does not take that key" in page.find("#error").text)
        page.press("k", Keys.ENTER)
        wait_until(lambda: page.focus() == "message")
        page.ask("hello")
        assert page.find("details").is_displayed() and page.texts(".thoughts mark")
        assert page.texts("#error, .text") == ["", ""]


def test_a_name_over_plain_http_needs_leave(page, server):
    origin = server.url.replace("127.0.0.1", NAME)
    page.open(origin)
    page.ask("a")
    assert origin in page.find("#error").text and "--allowed-origins" in page.find("#error").text


@pytest.mark.parametrize(("width", "side_by_side"), [(320, False), (1280, True)])
def test_it_fits_the_screen(page, proxy, width, side_by_side):
    screen = {"width": width, "height": 640, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    page.ask("w" * 400, "#race")
    overflows = "return [...document.querySelectorAll('html, main')].map((e) => e.scrollWidth)"
    assert max(page.browser.execute_script(overflows)) <= width
    off, on = (page.find(f".answer:{which}-child").rect for which in ("first", "last"))
    assert (off["y"] == on["y"]) == side_by_side
    verdict, footer = page.find(".verdict").rect, page.find("footer").rect
    assert 0 < verdict["y"] < footer["y"] <= 640 - footer["height"] + 1
