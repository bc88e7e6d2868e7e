"""OpenAI's `prediction` on real weights, on a server with no proposer."""

import openai
import pytest

from support.answers import ask
from support.server import Server

FUNCTION = "def scale_{0}(x):\n    return x * {1}\n\n"
NAMES = "ant bee cat dog eel fox gnu hen ibis jay kiwi lark mole newt owl pig quail rat seal toad"
# 60 lines.
FILE = "".join(FUNCTION.format(name, 3 + 7 * i % 11) for i, name in enumerate(NAMES.split()))


@pytest.fixture(scope="module")
def server(build_dir, model_flags):
    with Server(build_dir, *model_flags, "--max-model-len", 1024, "--no-speculation") as server:
        yield server


def test_a_one_line_edit_takes_a_quarter_of_the_steps(server):
    # The model copies the new file, and the client predicts the old one.
    old = FILE.replace("def scale_kiwi(x):", "def half_of_it(value, unused=None):")
    head = FILE[: FILE.index("def scale_cat")] + "def"
    length = len(server.post("/tokenize", prompt=FILE.removeprefix(head))["tokens"])
    fields = {"model": server.model, "prompt": f"{FILE}{head}", "temperature": 0}
    fields["max_tokens"] = length - 4
    expected = server.client.completions.create(**fields).choices[0].text
    assert FILE.startswith(head + expected)

    prediction = {"type": "content", "content": [{"type": "text", "text": old}]}
    response = server.client.completions.create(**fields, extra_body={"prediction": prediction})
    assert response.choices[0].text == expected
    details = response.usage.completion_tokens_details
    steps = response.usage.completion_tokens - details.accepted_prediction_tokens
    assert steps <= response.usage.completion_tokens / 4
    assert 0 < details.rejected_prediction_tokens <= 32, "at most one full draft"
    counted = server.metric("outrider_free_tokens_accepted_total", source="prediction")
    assert counted == details.accepted_prediction_tokens


def test_a_bad_prediction_is_refused_by_name(plain):
    with pytest.raises(openai.BadRequestError, match="prediction.content is required"):
        ask(plain, "hi", prediction={"type": "content"})
