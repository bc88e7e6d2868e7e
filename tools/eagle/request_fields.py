"""Turns a record of a prompt file into the fields of a request."""

import json
from typing import Any

from api_client import Json

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant"}
QUESTIONS = {"messages", "conversations", "turns", "prompt"}
CHAT_SETTINGS = {"system", "tools", "documents", "chat_template_kwargs"}
# What shapes a prompt or an answer, in OpenAI's API or vLLM's. The server refuses those that it
# lacks. A data set's other columns stay out, or they would make equal prompts differ.
OTHER_SETTINGS = """
    add_generation_prompt add_special_tokens allowed_token_ids bad_words chat_template
    continue_final_message enable_thinking frequency_penalty function_call functions guided_choice
    guided_grammar guided_json guided_regex ignore_eos json_schema length_penalty logit_bias
    logits_processors max_tokens min_p min_tokens parallel_tool_calls presence_penalty reasoning
    reasoning_effort repetition_penalty response_format seed stop stop_token_ids structural_tag
    structured_outputs suffix temperature thinking thinking_token_budget tool_choice top_k top_p
    truncate_prompt_tokens truncation_side use_beam_search verbosity
"""
SETTINGS = CHAT_SETTINGS | set(OTHER_SETTINGS.split())
# As text, these are no settings.
TEXT_IN_DATA_SETS = ("reasoning", "seed", "thinking")
# The later one wins.
OTHER_NAMES_OF_MAX_TOKENS = ("output_tokens", "max_tokens", "max_completion_tokens")


def request_fields(record: Any, unused: set[str]) -> Json:
    """Adds the names of the fields that it leaves out to `unused`. Raises ValueError."""
    match record:
        case {"body": dict(body)} if not QUESTIONS & record.keys():  # OpenAI's batch files.
            return request_fields(body, unused)
    settings = _settings(record, unused) if isinstance(record, dict) else {}
    match record:
        case str(question) | {"turns": [str(question), *_]} if question.strip():
            return _chat([{"role": "user", "content": question}], settings)
        case {"messages": list(turns)} | {"conversations": list(turns)} | {"prompt": list(turns)}:
            return _chat(turns, settings)
        case {"prompt": str(text)} if text:
            if CHAT_SETTINGS & settings.keys():
                return _chat([{"role": "user", "content": text}], settings)
            return {"prompt": text} | settings
    raise ValueError(
        'expected a string, or an object with a non-empty "messages", "prompt", "conversations" '
        f'or "turns", not {json.dumps(record):.80}'
    )


def _settings(record: Json, unused: set[str]) -> Json:
    fields = dict(record)
    if isinstance(fields.get("extra_body"), dict):
        fields |= fields.pop("extra_body")
    if isinstance(fields.get("tools"), str):
        fields["tools"] = _tools_in_text(fields["tools"])
    # Data sets fill a column for every row.
    fields = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    for limit in [fields.pop(name) for name in OTHER_NAMES_OF_MAX_TOKENS if name in fields]:
        fields["max_tokens"] = limit
    texts = {name for name in TEXT_IN_DATA_SETS if isinstance(fields.get(name), str)}
    settings = {name: value for name, value in fields.items() if name in SETTINGS - texts}
    unused.update(fields.keys() - settings.keys() - QUESTIONS)
    return settings


def _tools_in_text(text: str) -> list[Any]:
    match json.loads(text.strip() or "[]"):
        case list(tools):
            return [_tool(tool) for tool in tools]
    raise ValueError('"tools" must be a list, or one in JSON text')


def _tool(tool: Any) -> Any:
    is_bare = isinstance(tool, dict) and "name" in tool
    return {"type": "function", "function": tool} if is_bare else tool


def _chat(turns: list[Any], settings: Json) -> Json:
    messages = [_message(turn) for turn in turns]
    # The served model writes the last answer, whatever the file has there.
    if not settings.get("continue_final_message"):
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
    if "user" not in (roles := [message["role"] for message in messages]):
        raise ValueError(f'no message has the role "user", among {json.dumps(roles):.80}')
    if (system := settings.pop("system", None)) and roles[0] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return {"messages": messages} | settings


def _message(turn: Any) -> Json:
    match turn:
        case {"role": str()} if "content" in turn or "tool_calls" in turn:
            return dict(turn)
        case {"from": str(speaker), "value": str(content)}:
            more = {key: turn[key] for key in ("name", "tool_calls", "tool_call_id") if key in turn}
            return {"role": SHAREGPT_ROLES.get(speaker, speaker), "content": content} | more
    raise ValueError(
        f'a message needs "role" and "content", or "from" and "value", not {json.dumps(turn):.80}'
    )
