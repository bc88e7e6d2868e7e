"""Agents' own libraries, unchanged, on real weights."""

import asyncio
import json
import re
from typing import Literal

import agents
import anthropic
import jinja2
import openai
import pydantic
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI
from openai.types import responses

from support.schemas import record
from support.server import TIMEOUT_SECONDS, Server

KEY = "secret"
QUESTION = "What is the weather in Paris?"
RESULT = "It is 23 degrees in Paris."
CITY = record(city={"enum": ["Paris", "Rome"]})
FUNCTION = {"name": "weather", "parameters": CITY}
RESPONSES_TOOLS = [{"type": "function", **FUNCTION}]
MESSAGES_TOOLS = [{"name": "weather", "input_schema": CITY}]
GREEDY = {"extra_body": {"temperature": 0}}

agents.set_tracing_disabled(True)


@pytest.fixture(scope="module")
def server(build_dir, model_flags):
    flags = ["--api-key", KEY, "--max-model-len", 512, "--speculative-model", "[ngram]"]
    flags += ["--reasoning-parser", "qwen3", "--served-model-name", "team/small model"]
    with Server(build_dir, *model_flags, *flags, api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def claude(server):
    """Anthropic's client. It and `strict` raise for a response or an event of a wrong type."""
    with anthropic.Anthropic(
        base_url=server.url,
        api_key=KEY,
        max_retries=0,
        timeout=TIMEOUT_SECONDS,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    ) as client:
        yield client


def strict_options(server):
    options = {"base_url": f"{server.url}/v1", "api_key": KEY, "max_retries": 0}
    return options | {"_strict_response_validation": True}


@pytest.fixture(scope="module")
def strict(server):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(**strict_options(server), http_client=http_client) as client:
        yield client


def user(content):
    return [{"role": "user", "content": content}]


def respond(client, stream, **fields):
    """A response, and the types of its events."""
    fields = {"model": "", "max_output_tokens": 48, **GREEDY, **fields}
    if not stream:
        return client.responses.create(**fields), []
    with client.responses.stream(**fields) as events:
        types = [event.type for event in events]
        return events.get_final_response(), types


def message(client, stream, **fields):
    """A message, and the types of its events."""
    fields = {"model": "", "max_tokens": 48, **GREEDY, **fields}
    if not stream:
        return client.messages.create(**fields), []
    with client.messages.stream(**fields) as events:
        types = [event.type for event in events]
        return events.get_final_message(), types


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_exchange_through_responses(strict, stream):
    fields = {"tools": RESPONSES_TOOLS, "parallel_tool_calls": False}
    first, events = respond(strict, stream, input=QUESTION, tool_choice="required", **fields)
    [call] = first.output
    assert (first.status, call.name) == ("completed", "weather")
    assert json.loads(call.arguments) == {"city": "Paris"}
    assert (events.count("response.function_call_arguments.delta") > 1) == stream

    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    second, _ = respond(strict, stream, input=[*user(QUESTION), call, result], **fields)
    assert "23" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - 16


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_exchange_through_messages(claude, stream):
    choice = {"type": "any", "disable_parallel_tool_use": True}
    fields = {"messages": user(QUESTION), "tools": MESSAGES_TOOLS}
    first, events = message(claude, stream, tool_choice=choice, **fields)
    [call] = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Paris"})
    assert (events.count("input_json") > 1) == stream
    prompt_tokens = claude.messages.count_tokens(model="", **fields).input_tokens
    assert prompt_tokens == first.usage.input_tokens + first.usage.cache_read_input_tokens

    fields["messages"] += [{"role": "assistant", "content": first.content}]
    fields["messages"] += user([{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}])
    second, _ = message(claude, stream, **fields)
    assert "23" in second.content[0].text
    assert second.usage.cache_read_input_tokens > prompt_tokens - 16


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_exchange_through_the_agents_sdk(server, stream):
    asked = []

    @agents.function_tool
    def weather(city: Literal["Paris", "Rome"]) -> str:
        asked.append(city)
        return RESULT

    # A model this small needs the first call required. The SDK lifts that for the next turn.
    settings = agents.ModelSettings(
        temperature=0, max_tokens=48, tool_choice="required", parallel_tool_calls=False
    )
    agent = agents.Agent("Forecaster", model=server.model, tools=[weather], model_settings=settings)

    async def run():
        http_client = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(**strict_options(server), http_client=http_client) as client:
            provider = agents.OpenAIProvider(openai_client=client)
            config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
            if not stream:
                return await agents.Runner.run(agent, QUESTION, run_config=config)
            result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
            async for _ in result.stream_events():
                pass
            return result

    result = asyncio.run(run())
    assert asked == ["Paris"]
    assert "23" in result.final_output
    assert [one.response_id[:5] for one in result.raw_responses] == ["resp_"] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_seeded_request_gives_the_same_text_through_every_api(strict, claude, stream):
    def texts(seed):
        sampling = {"extra_body": {"temperature": 1, "seed": seed}}
        system, question = "You are a poet.", user("Describe the sea.")
        chat = strict.chat.completions.create(
            model="",
            messages=[{"role": "system", "content": system}, *question],
            max_tokens=24,
            **sampling,
        )
        response = strict.responses.create(
            model="",
            instructions=system,
            input=question,
            max_output_tokens=24,
            stream=stream,
            **sampling,
        )
        if stream:
            response = list(response)[-1].response
        answer, _ = message(
            claude, stream, system=system, messages=question, max_tokens=24, **sampling
        )
        assert (
            response.usage.output_tokens
            == answer.usage.output_tokens
            == chat.usage.completion_tokens
        )
        return {chat.choices[0].message.content, response.output_text, answer.content[0].text}

    [one], [other] = texts(1), texts(2)
    assert one != other


def test_thoughts_are_blocks_and_items_and_are_counted(build_dir, model_flags):
    flags = ["--chat-template", "{{ messages[-1].content }}", "--reasoning-parser", "qwen3"]
    prompt = "<think>\nIt is easy.</think>\nFour. END\n" * 3 + "<think>\n"
    with Server(build_dir, *model_flags, *flags) as server:
        body = {"temperature": 0, "stream": True, "max_tokens": 30, "messages": user(prompt)}
        body |= {"input": prompt, "max_output_tokens": 30, "stop": "END", "stop_sequences": ["END"]}

        def events(path, event_type):
            text = server.client.post(server.url + path, body=body, cast_to=str)
            lines = re.findall(r"(?m)^data: (.*)$", text)
            return [pydantic.TypeAdapter(event_type).validate_json(line) for line in lines]

        response = events("/v1/responses", responses.ResponseStreamEvent)[-1].response
        *blocks, end, _ = events("/v1/messages", anthropic.types.RawMessageStreamEvent)
    assert (response.output[0].content[0].text, response.output_text) == ("It is easy.", "Four. ")
    deltas = [event.delta for event in blocks if event.type == "content_block_delta"]
    assert "".join(getattr(delta, "thinking", "") for delta in deltas) == "It is easy."
    assert (end.delta.stop_reason, end.delta.stop_sequence) == ("stop_sequence", "END")
    thought = response.usage.output_tokens_details.reasoning_tokens
    assert 3 < thought == end.usage.output_tokens_details.thinking_tokens < end.usage.output_tokens


def test_a_call_that_is_cut_off_is_never_content(strict, claude):
    fields = {"model": "", "tool_choice": "required", **GREEDY}
    calls = 0
    for limit in range(1, 22, 4):
        [choice] = strict.chat.completions.create(
            messages=user(QUESTION),
            tools=[{"type": "function", "function": FUNCTION}],
            max_tokens=limit,
            **fields,
        ).choices
        assert (choice.finish_reason, choice.message.content or "") == ("length", "")
        *_, last = strict.responses.create(
            input=QUESTION, tools=RESPONSES_TOOLS, max_output_tokens=limit, stream=True, **fields
        )
        assert (last.type, last.response.output_text) == ("response.incomplete", "")
        answer, _ = message(
            claude,
            True,
            messages=user(QUESTION),
            tools=MESSAGES_TOOLS,
            tool_choice={"type": "any"},
            max_tokens=limit,
        )
        assert (answer.stop_reason, getattr(answer.content[0], "text", "")) == ("max_tokens", "")
        calls += bool(choice.message.tool_calls)
    assert calls > 0


def test_a_custom_tool_takes_text(strict):
    tools = [{"type": "custom", "name": "say"}]
    choice = {"type": "custom", "name": "say"}
    response, events = respond(strict, True, input="Say hello.", tools=tools, tool_choice=choice)
    [call] = response.output
    assert (call.type, call.name) == ("custom_tool_call", "say")
    assert call.input and "response.custom_tool_call_input.delta" in events


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]


def test_formats(server, claude):
    question = "Alice has a cat. Which pet is it? Answer in JSON."
    response = server.client.responses.parse(model="", input=question, text_format=Pet, **GREEDY)
    answer = claude.messages.parse(
        model="", max_tokens=32, messages=user(question), output_format=Pet, **GREEDY
    )
    assert response.output_parsed == answer.parsed_output == Pet(kind="cat")


def test_errors_have_each_apis_shape(server, strict, claude):
    with pytest.raises(openai.BadRequestError, match="stores nothing") as caught:
        respond(strict, True, input="hi", previous_response_id="resp_1")
    assert (caught.value.type, caught.value.param) == (
        "invalid_request_error",
        "previous_response_id",
    )
    with pytest.raises(openai.NotFoundError, match="stores no responses"):
        strict.responses.retrieve("resp_1")

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    for client, fields, kind, words in [
        (claude, {"messages": user([image])}, "invalid_request_error", "text only"),
        (claude, {"model": "other"}, "not_found_error", "does not exist"),
        (claude.with_options(api_key="wrong"), {}, "authentication_error", "X-Api-Key"),
    ]:
        with pytest.raises(anthropic.APIStatusError, match=words) as caught:
            message(client, True, **{"messages": user("hi"), **fields})
        assert anthropic.types.ErrorResponse.model_validate(caught.value.body).error.type == kind


@pytest.mark.parametrize("words", [600, 40_000])
def test_a_full_context_is_recognized(server, strict, claude, words):
    text = "word " * words
    for use_responses_api in False, True:
        model = ChatOpenAI(
            model=server.model,
            base_url=f"{server.url}/v1",
            api_key=KEY,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            use_responses_api=use_responses_api,
        )
        with pytest.raises(ContextOverflowError):
            model.invoke(text)
    with pytest.raises(openai.BadRequestError) as caught:
        respond(strict, False, input=text)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long\D*\d+ tokens > 511"):
        message(claude, False, messages=user(text))
    assert strict.responses.input_tokens.count(input=text).input_tokens > words


def test_a_model_by_its_name(server, strict, claude):
    assert strict.models.retrieve(server.model).id == server.model == "team/small model"
    assert [claude.models.retrieve(server.model)] == list(claude.models.list())
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        strict.models.retrieve("other")


def test_tokenizer_info_is_enough_to_write_a_chat(server):
    info = server.client.get(server.url + "/tokenizer_info", cast_to=object)
    assert info["eos_token"] == "<|im_end|>"
    prompt = jinja2.Template(info["chat_template"]).render(
        messages=user("hi"), add_generation_prompt=True
    )
    assert server.post("/tokenize", prompt=prompt) == server.post("/tokenize", messages=user("hi"))
