"""Has the server answer prompts, and keeps the answers' token ids in a JSON Lines file."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from api_client import Client, Json, Refusal, report_refusals
from console import Failure, progress_bar, say
from prompt_file import Prompt

DEFAULT_SAMPLING: Json = {"max_tokens": 512, "temperature": 0.0}


@dataclass(frozen=True)
class Answer:
    model: str
    request: str  # A digest of the prompt and the sampling fields.
    prompt_ids: list[int]
    answer_ids: list[int]


class AnswerFile:
    """The answers of one model. The file only grows, but for a line that was cut short."""

    def __init__(self, path: Path, prompts: Sequence[Prompt], sampling: Json) -> None:
        """`sampling` wins over a prompt's own fields."""
        self._path = path
        self._sampling = sampling
        self._wanted = {_digest(self._fields(prompt)): prompt for prompt in prompts}
        self._stored = {answer.request: answer for answer in _read_answers(path)}
        if repeats := len(prompts) - len(self._wanted):
            say(f"Repeated prompts, which are asked once: {repeats}")
        if self._stored:
            others = len(self._stored.keys() - self._wanted.keys())
            say(f"{path} already answers {len(self.answers())} of {len(self._wanted)} prompts")
            if others:
                say(f"Not used: {others} answers to other prompts, --max-tokens or --temperature")

    def answers(self) -> list[Answer]:
        """The stored answers to the prompts, in the prompts' order."""
        return [self._stored[request] for request in self._wanted if request in self._stored]

    def complete(self, client: Client) -> None:
        """Asks for the missing answers, and reports the requests that fail."""
        model = client.served_model()
        if others := {answer.model for answer in self._stored.values()} - {model}:
            raise Failure(
                f"{self._path} holds answers from {others.pop()}, but the server serves {model}: "
                "choose another --output, or delete that file"
            )
        missing = [request for request in self._wanted if request not in self._stored]
        if not missing:
            return
        requests = [self._request(self._wanted[request]) for request in missing]
        refusals: list[tuple[str, Refusal]] = []
        tokens = 0
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._path.open("a", buffering=1) as file,
            progress_bar("Answering", total=len(missing), unit="prompt") as bar,
        ):
            for index, reply in client.ask_all(requests):
                if isinstance(reply, Refusal):
                    refusals.append((self._wanted[missing[index]].place, reply))
                else:
                    answer = Answer(model, missing[index], *_token_ids(reply))
                    file.write(json.dumps(vars(answer), separators=(",", ":")) + "\n")
                    self._stored[answer.request] = answer
                    tokens += len(answer.answer_ids)
                bar.set_postfix_str(f"{tokens:,} tokens, {len(refusals)} failed", refresh=False)
                bar.update()
        report_refusals(refusals)

    def _fields(self, prompt: Prompt) -> Json:
        return DEFAULT_SAMPLING | prompt.fields | self._sampling

    def _request(self, prompt: Prompt) -> tuple[str, Json]:
        route = "/v1/chat/completions" if "messages" in prompt.fields else "/v1/completions"
        return route, self._fields(prompt) | {"return_token_ids": True}


def _digest(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:24]


def _token_ids(reply: Json) -> tuple[list[int], list[int]]:
    choice = reply["choices"][0]
    prompt_ids = reply.get("prompt_token_ids") or choice.get("prompt_token_ids")
    if not prompt_ids or choice.get("token_ids") is None:
        raise Failure("the server ignores return_token_ids")
    return prompt_ids, choice["token_ids"]


def _read_answers(path: Path) -> list[Answer]:
    if not path.exists():
        return []
    answers = []
    with path.open("r+b") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and line.startswith(b'{"model":"'[: len(line)]):
                say(f"{path}, line {number} was cut short, so that answer is missing")
                file.truncate(file.tell() - len(line))
                break
            try:
                answers.append(Answer(**json.loads(line)))
            except (ValueError, TypeError) as error:
                raise Failure(f"{path}, line {number} is not a stored answer: {error}") from error
    return answers
