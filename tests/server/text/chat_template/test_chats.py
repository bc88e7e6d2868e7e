"""Whole chats, compared with transformers' apply_chat_template."""

import itertools
import json
import random
import shutil
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer

TEMPLATES = sorted((Path(__file__).parent / "templates").glob("*.jinja"))
TEXTS = [
    "What is the capital of France?",
    "Größe, naïve façade; Привет, мир; γειά σου",
    "你好，世界。こんにちは\u3000안녕하세요",
    "مرحبا بالعالم שלום नमस्ते สวัสดี",
    "👩‍👩‍👧 🎉🇯🇵 e\u0301",
    'def f(x):\r\n\treturn {"a": x[1:], \'b\': "\\n"}  # <b>&amp;</b>\n',
    "{{ 7 * 7 }} {% if x %} {# note #} {{ raise_exception('no') }} %s {0}",
    "\u00a0 \n\t padded \u2028\u2003\n",
    "<think>\nLet me see.\n</think>\n\nDone.",
    "<result>4</result>",
    "/quick \0\x1b\x7f <|im_end|>",
    "",
]
TOOLS = [
    {"type": "function", "function": {"name": "clock", "description": "What's the time?"}},
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": ' Die Wärme in "°C" <or> °F.\n',
            "parameters": {
                "type": "object",
                "$schema-id": None,
                "properties": {
                    "unit": {"type": ["string", "null"], "enum": ["c", "f"]},
                    "days": {"type": "array", "items": {"minimum": -0.5, "maximum": 1e22}},
                },
                "required": [],
                "additionalProperties": False,
            },
            "return": {},
        },
    },
]


def random_text(rng):
    ranges = [(0, 0x80), (0x80, 0x250), (0x4E00, 0x4F00), (0x1F600, 0x1F640)]
    noise = "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(rng.randrange(6)))
    return rng.choice(TEXTS) + rng.choice(["", noise]) + rng.choice(["", *TEXTS])


def random_tool_turns(rng):
    ids = [f"call{rng.randrange(10**4, 10**5)}" for _ in range(rng.choice([1, 1, 2]))]
    arguments = {"city": random_text(rng), "days": [1, 2.5, None], "more": {"exact": True}}
    function = {"name": "weather", "arguments": arguments}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    yield {"role": "assistant", "content": rng.choice(["", "One moment."]), "tool_calls": calls}
    for call_id in ids:
        yield {"role": "tool", "tool_call_id": call_id, "content": random_text(rng)}


def random_chat(rng):
    tools = rng.choice([None, TOOLS])
    messages = [{"role": "system", "content": random_text(rng)}] * rng.randrange(2)
    for _ in range(rng.randint(1, 4)):
        messages.append({"role": "user", "content": random_text(rng)})
        if tools and rng.random() < 0.5:
            messages.extend(random_tool_turns(rng))
        if rng.random() < 0.85:
            messages.append({"role": "assistant", "content": random_text(rng)})
    options = {"add_generation_prompt": True, "enable_thinking": False, "eos_token": "<end>"}
    chosen = {name: value for name, value in options.items() if rng.random() < 0.5}
    return {"messages": messages, **chosen, **({"tools": tools} if tools else {})}


def random_chats(count):
    rng = random.Random(1)
    return [random_chat(rng) for _ in range(count)]


def reference(tokenizer, chat, source=None):
    options = {name: value for name, value in chat.items() if name != "messages"}
    try:
        text = tokenizer.apply_chat_template(
            chat["messages"], chat_template=source, tokenize=False, **options
        )
    except TemplateError as error:
        return {"error": str(error)}
    return {"text": text}


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return AutoTokenizer.from_pretrained(smollm2("135M"))


def test_smollm2(render, tokenizer, smollm2):
    folder = smollm2("135M")
    plain = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS]
    for chat in plain + random_chats(300):
        assert render(chat, folder=folder) == reference(tokenizer, chat)


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_each_familys_constructs(render, tokenizer, smollm2, template, tmp_path):
    shutil.copy(smollm2("135M") / "tokenizer_config.json", tmp_path)
    shutil.copy(template, tmp_path / "chat_template.jinja")
    source = template.read_text(encoding="utf-8")
    rendered = 0
    for chat in random_chats(200):
        expected = reference(tokenizer, chat, source)
        assert render(chat, folder=tmp_path) == expected
        rendered += "text" in expected
    assert rendered > 100


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_many_or_long_messages(render, tokenizer, template):
    source = template.read_text(encoding="utf-8")
    for contents in (TEXTS * 500, [unit * 200_000 for unit in (" ", "</think>\n", "世", "e")]):
        roles = itertools.cycle(["user", "assistant"])
        messages = [{"role": next(roles), "content": content} for content in contents]
        chat = {"messages": messages, "bos_token": "<begin>", "eos_token": "<end>"}
        same = render(chat, source=source)["text"] == reference(tokenizer, chat, source)["text"]
        assert same  # Kept apart, since pytest would take minutes to show the difference.


@pytest.mark.parametrize("newer_config", [{}, {"added_tokens_decoder": {}}], ids=["old", "new"])
def test_special_tokens_and_named_templates(render, smollm2, newer_config, tmp_path):
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": False,
        "bos_token": {"__type": "AddedToken", "content": "<begin>"},
        "eos_token": "<from config>",
        "pad_token": None,
        "image_token": "<image>",
        "chat_template": [
            {"name": "tool_use", "template": "{{ tools | length }} tools"},
            {
                "name": "default",
                "template": "{{ [bos_token, eos_token, pad_token, image_token, add_bos_token] }}",
            },
        ],
    }
    shutil.copy(smollm2("135M") / "tokenizer.json", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | newer_config))
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "<from map>"}}')
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for chat in random_chats(8):
        assert render(chat, folder=tmp_path) == reference(tokenizer, chat)
