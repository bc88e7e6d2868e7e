"""JSON, tool calls and thinking on real weights, with and without speculation."""

import json
import re
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from support.answers import ask, each
from support.schemas import PERSON, QUESTIONS, record
from support.server import Server

OFF = {"speculation": {"max_draft_tokens": 0}}


def user(text):
    return [{"role": "user", "content": text}]


def fitting(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    }


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 5}])
def test_answers_fit_their_schemas_and_are_the_same(plain, speculating, adaptive, sampling):
    def answers(server, **fields):
        fields |= {"max_tokens": 64, **sampling}
        return each(
            lambda text: ask(server, user(text), **fitting(QUESTIONS[text]), **fields), QUESTIONS
        )

    expected = answers(plain, **OFF)
    whole = {text: one for text, one in expected.items() if one.finish_reason == "stop"}
    assert len(whole) >= 6
    for text, answer in whole.items():
        jsonschema.validate(json.loads(answer.text), QUESTIONS[text])
        assert answer.speculation["drafted_tokens"] == 0
    for server in [plain, adaptive, *speculating]:
        drafted = answers(server, stream=True)
        assert drafted == expected
        assert sum(answer.speculation["accepted_tokens"] for answer in drafted.values()) > 20


def test_forced_tokens_are_counted(plain):
    before = plain.metric("outrider_free_tokens_accepted_total", source="grammar")
    words = "The quick brown fox jumps over the lazy dog."
    answer = ask(
        plain, f"{words}\n{words}\n", max_tokens=40, structured_outputs={"choice": [words]}
    )
    assert (answer.text, answer.finish_reason) == (words, "stop")
    accepted = answer.speculation["accepted_tokens"]
    assert (
        accepted == plain.metric("outrider_free_tokens_accepted_total", source="grammar") - before
    )
    assert accepted > len(answer.tokens) / 2


def test_a_draft_that_breaks_the_grammar_is_only_rejected(plain, ngram):
    near_misses = '{"name": "Bob", "age": "ten", "town": 3}\n' * 4
    fields = {"max_tokens": 40, **fitting(PERSON)}
    answer = ask(ngram, near_misses, **fields)
    assert answer == ask(plain, near_misses, **fields, **OFF)
    jsonschema.validate(json.loads(answer.text), PERSON)
    assert 0 < answer.speculation["accepted_tokens"] < answer.speculation["drafted_tokens"]


def test_a_regex_holds_for_every_choice(ngram):
    response = ngram.client.chat.completions.create(
        model=ngram.model,
        messages=user("Give a phone number."),
        n=3,
        extra_body={"structured_outputs": {"regex": r"\d{3}-\d{4}"}, "ignore_eos": True},
    )
    assert [
        bool(re.fullmatch(r"\d{3}-\d{4}", one.message.content)) for one in response.choices
    ] == [True] * 3


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 5}])
def test_an_ebnf_grammar_gives_the_same_answer_with_drafts(plain, ngram, sampling):
    grammar = """
        root ::= "SELECT " columns " FROM customers WHERE age > " [1-9] [0-9]? ";"
        columns ::= columns ", " column | column
        column ::= "name" | "email"
    """
    question = user("Write SQL for the name and email of customers over 30.")
    fields = {"max_tokens": 40, "structured_outputs": {"grammar": grammar}, **sampling}
    expected = ask(plain, question, **fields, **OFF)
    columns = "(name|email)(, (name|email))*"
    assert re.fullmatch(rf"SELECT {columns} FROM customers WHERE age > \d\d?;", expected.text)
    # With no proposer, the drafts are the text that the grammar forces.
    for server in plain, ngram:
        drafted = ask(server, question, stream=True, **fields)
        assert drafted == expected and drafted.speculation["accepted_tokens"] > 0

    # It is another grammar, though all else in the request is the same.
    fields["structured_outputs"] = {"grammar": "root ::= missing"}
    with pytest.raises(openai.BadRequestError, match="line 1, column 10: the rule `missing`"):
        ask(plain, question, **fields)


def test_a_bad_schema_gets_a_400_even_when_streamed(plain):
    with pytest.raises(openai.BadRequestError, match="uniqueItems can be enforced only") as caught:
        ask(plain, user("hi"), stream=True, **fitting({"uniqueItems": True}))
    assert caught.value.param == "response_format.json_schema.schema"


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    age: int = pydantic.Field(ge=0, le=30)


class Owner(pydantic.BaseModel):
    name: str
    pet: Pet
    married: bool | None


def test_parse_with_a_pydantic_model(ngram):
    response = ngram.client.chat.completions.parse(
        model=ngram.model,
        messages=user("Alice has a cat that is 3 years old. Describe her in JSON."),
        response_format=Owner,
        temperature=0,
    )
    owner = response.choices[0].message.parsed
    assert (owner.name, owner.pet.kind) == ("Alice", "cat")


def test_a_url_with_its_lengths(plain):
    site = pydantic.create_model("Site", city=pydantic.HttpUrl)
    # So small a model may go on with a query for ever.
    [end] = plain.post("/tokenize", prompt='"}')["tokens"]
    fields = {"max_tokens": 40, "logit_bias": {end: 10}, **fitting(site.model_json_schema())}
    answer = ask(plain, user("Name a city, as JSON."), **fields)
    assert site.model_validate_json(answer.text).city.host


CITY = record(city={"enum": ["Paris", "Rome"]})
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def test_a_two_turn_tool_exchange(ngram):
    messages = user("What is the weather in Paris?")
    fields = {"model": ngram.model, "tools": TOOLS, "temperature": 0, "max_tokens": 48}
    create = ngram.client.chat.completions.create
    [choice] = create(
        messages=messages, tool_choice="required", parallel_tool_calls=False, **fields
    ).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Paris"},
    )

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 23 degrees in Paris."}
    [choice] = create(messages=[*messages, choice.message, result], **fields).choices
    assert "23" in choice.message.content


@pytest.fixture(scope="module")
def thinking(build_dir, model_flags):
    """Has the prompt sent as it is, so that a test can give the model a pattern to copy."""
    flags = ["--chat-template", "{{ messages[-1].content }}", "--reasoning-parser", "qwen3"]
    flags += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--scheduler", "fcfs"]
    flags += ["--speculative-model", "[ngram]", "--num-speculative-tokens", 8]
    with Server(build_dir, *model_flags, *flags) as server:
        yield server


def message_of(server, text, stream, **fields):
    request = {"model": server.model, "messages": [{"role": "user", "content": text}]}
    request |= {"temperature": 0, "extra_body": fields}
    if not stream:
        return server.client.chat.completions.create(**request).choices[0].message
    with server.client.chat.completions.stream(**request) as events:
        return events.get_final_completion().choices[0].message


def test_the_grammar_starts_in_the_middle_of_a_run(thinking):
    prompt = "<think>\nIt is easy.</think>\n```json\n[1]\n```\n" * 3 + "<think>\n"

    def answer(depth):
        fields = {"speculation": {"max_draft_tokens": depth}, "max_tokens": 40, **fitting(CITY)}
        message = message_of(thinking, prompt, depth % 2 == 1, **fields)
        return message.reasoning, message.reasoning_content, message.content

    [(reasoning, same, content)] = set(each(answer, range(9)).values())
    assert reasoning == same == "It is easy."
    jsonschema.validate(json.loads(content), CITY)


def test_a_stop_string_waits_for_the_answer(thinking):
    prompt = "<think>\nThe sum: it is four.</think>\nFour. sum: 4\n" * 3 + "<think>\n"
    for stream in False, True:
        message = message_of(thinking, prompt, stream, stop=["sum:"], max_tokens=40)
        assert (message.reasoning, message.content) == ("The sum: it is four.", "Four. ")


def tools_named(*names, **more):
    return [{"type": "function", "function": {"name": name, **more}} for name in names]


def test_only_a_tool_that_was_offered_is_called(thinking):
    prompt = '<tool_call>\n{"name": "delete_all", "arguments": {}}\n</tool_call> END\n' * 3
    fields = {"stop": "END", "max_tokens": 60}
    free = message_of(thinking, prompt, False, tools=tools_named("a"), **fields)
    assert not free.tool_calls and "delete_all" in free.content

    parameters = record(unit={"enum": ["C", "F"]})
    tools = tools_named("a", strict=True, parameters=parameters)
    calls = message_of(thinking, prompt, False, tools=tools, **fields).tool_calls
    assert {call.function.name for call in calls} == {"a"}
    for call in calls:
        jsonschema.validate(json.loads(call.function.arguments), parameters)


def test_calls_that_the_model_chooses_are_the_same_streamed(thinking):
    calls = '<tool_call>{"name": "a"}</tool_call><tool_call>{"name": "b"}</tool_call>'
    for stream in False, True:
        fields = {"tools": tools_named("a", "b"), "stop": "END", "max_tokens": 60}
        message = message_of(thinking, f"{calls} END\n" * 3, stream, **fields)
        assert [call.function.name for call in message.tool_calls] == ["a", "b"]
        assert not message.content


@pytest.mark.parametrize("regex", [r"(\S+\s*){1,200}", "(.?){400}"])
def test_repeats_that_can_split_a_text_in_many_ways(plain, regex):
    free = ask(plain, "The capital of France is", max_tokens=3)
    answer = ask(plain, "The capital of France is", max_tokens=3, guided_regex=" " + regex)
    assert answer.text == free.text
