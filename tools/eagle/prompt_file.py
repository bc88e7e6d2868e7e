"""Reads a file of prompts: plain text, JSON Lines or a JSON array."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from api_client import Json
from console import Failure, say
from request_fields import request_fields

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet"}
# Narrow, since a plain prompt may well begin with a bracket.
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class Prompt:
    place: str  # Such as "line 3".
    fields: Json  # A request's "messages" or "prompt", and its settings.


def read_prompts(path: Path) -> list[Prompt]:
    """Returns at least one prompt, or raises a Failure that names the place at fault."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise Failure(f"{path} is a table: save its prompts as plain text or JSON Lines")
    text = _read_text(path)
    is_json = path.suffix.lower() in JSON_SUFFIXES or JSON_START.match(text)
    prompts = []
    unused: set[str] = set()
    try:
        for place, record in _json_records(text) if is_json else _text_records(text):
            try:
                prompts.append(Prompt(place, request_fields(record, unused)))
            except ValueError as error:
                raise Failure(f"{path}, {place}: {error}") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Failure(f"{path}, {place}: bad JSON: {error.msg}") from error
    if not prompts:
        raise Failure(f"{path} holds no prompts")
    if unused:
        say(f"Fields that are not sent: {', '.join(sorted(unused)):.400}")
    return prompts


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path}, line {line}: not {error.encoding}; save it as UTF-8") from error


def _text_records(text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"line {number}", line.strip()


def _json_records(text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A record that was cut short is only noticed where the next one begins.
            if text[start] == "{" and error.colno == 1:
                raise json.JSONDecodeError("this record is not closed", text, start) from error
            raise
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield f"item {number} of the array at line {line}", item
        else:
            yield f"line {line}", value
