"""The trainer's reader of prompt files."""

import json
from argparse import Namespace

import pytest
from answer_file import AnswerFile
from api_client import Client
from console import Failure, api_key
from prompt_file import read_prompts


def chat(*contents):
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": c} for i, c in enumerate(contents)]}


def sharegpt(*values):
    speakers = ["human", "gpt"]
    return {"conversations": [{"from": speakers[i % 2], "value": v} for i, v in enumerate(values)]}


RECORDS = [
    (chat("Grüß\u2028dich", "dropped"), chat("Grüß\u2028dich")),
    (sharegpt("a", "b", "c", "dropped"), chat("a", "b", "c")),
    ({"question_id": 1, "turns": ["first", "second"]}, chat("first")),
    ({"prompt": "def f():\n ", "messages": None}, {"prompt": "def f():\n "}),
    ({"prompt": chat("nested")["messages"]}, chat("nested")),
    ("bare", chat("bare")),
]
JSON_LINES = "\n\n".join(json.dumps(record, ensure_ascii=False) for record, _ in RECORDS)
FIELDS = [fields for _, fields in RECORDS]
FILES = {
    "lines.jsonl": (JSON_LINES, FIELDS),
    "misnamed.txt": (JSON_LINES, FIELDS),
    "array.json": (json.dumps([record for record, _ in RECORDS], indent=2), FIELDS),
    "plain.txt": ("[1, 2] sums to?\n \n Grüß\u2028dich \n", [chat("[1, 2] sums to?"), FIELDS[0]]),
}


@pytest.mark.parametrize("name", FILES)
def test_reads_each_form_however_it_was_saved(tmp_path, name):
    text, expected = FILES[name]
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]:
        for newline in ["\n", "\r\n", "\r"]:
            (tmp_path / name).write_text(text, encoding, newline=newline)
            assert [prompt.fields for prompt in read_prompts(tmp_path / name)] == expected


def test_a_records_settings_are_sent_and_flags_win(tmp_path, capsys):
    tool = {"type": "function", "function": {"name": "f"}}
    thinking = {"chat_template_kwargs": {"enable_thinking": False}}
    records = [
        sharegpt("a") | {"system": "s", "tools": '[{"name": "f"}]', "id": 1, "seed": "a text"},
        {"body": chat("b") | {"extra_body": thinking, "max_completion_tokens": 9}},
        {"prompt": "c", "stop": ".", "temperature": 0.5, "output_tokens": 3, "tools": None},
    ]
    (tmp_path / "p.json").write_text(json.dumps(records))
    prompts = read_prompts(tmp_path / "p.json")
    assert "Fields that are not sent: id, seed" in capsys.readouterr().err

    class Recorder:
        def served_model(self):
            return "m"

        def ask_all(self, requests):
            self.bodies = [body for _, body in requests]
            return []

    client = Recorder()
    AnswerFile(tmp_path / "answers.jsonl", prompts, {}).complete(client)
    usual = {"max_tokens": 512, "temperature": 0, "return_token_ids": True}
    system = {"role": "system", "content": "s"}
    assert client.bodies == [
        usual | {"messages": [system, *chat("a")["messages"]], "tools": [tool]},
        usual | chat("b") | thinking | {"max_tokens": 9},
        usual | {"prompt": "c", "stop": ".", "temperature": 0.5, "max_tokens": 3},
    ]
    AnswerFile(tmp_path / "answers.jsonl", prompts, {"max_tokens": 7}).complete(client)
    assert {body["max_tokens"] for body in client.bodies} == {7}


def test_no_error_shows_a_key():
    assert api_key(Namespace(api_key="made-up\n")) == "made-up"
    for mistake in (
        lambda: api_key(Namespace(api_key="made-up\nkey")),
        lambda: Client("http://me:made-up@127.0.0.1", None, 1),
    ):
        with pytest.raises(Failure) as failure:
            mistake()
        assert "made-up" not in str(failure.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'"a"\r\n\r\n{"prompt": oops}', "line 3, column 12: bad JSON"),
        ("a.jsonl", b'"a"\n{"prompt": "b"\n{"prompt": "c"}', "line 2, column 1: .* not closed"),
        ("a.jsonl", b'"a"\n\n{"question": "b"}', 'line 3: expected .* not {"question": "b"}'),
        ("a.jsonl", b'{"messages": [{"role": "user"}]}', "line 1: a message needs"),
        ("a.jsonl", b'{"messages": [{"role": "User", "content": "a"}]}', 'role "user", .*"User"'),
        ("a.json", b'["a", {"turns": []}]', "item 2 of the array at line 1: expected"),
        ("a.txt", b"a\nGr\xfc\xdf", "line 2: not utf-8"),
        ("a.txt", b"\n \n", "holds no prompts"),
        ("a.csv", b"id,prompt\n1,a", "is a table"),
    ],
)
def test_names_what_is_wrong_and_where(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Failure, match=message):
        read_prompts(tmp_path / name)
