"""Judges a grammar's answers with the jsonschema package, formats included."""

import json
from fractions import Fraction
from urllib.parse import quote

import jsonschema

FORMATS = jsonschema.FormatChecker([])
FORMATS.checkers |= jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers


def _check_as_uri(kind):
    """An IRI is what becomes a URI once all beyond ASCII is percent-encoded."""

    def check(value):
        if isinstance(value, str):
            value = "".join(letter if letter.isascii() else quote(letter) for letter in value)
        return FORMATS.conforms(value, kind)

    return check


FORMATS.checks("iri")(_check_as_uri("uri"))
FORMATS.checks("iri-reference")(_check_as_uri("uri-reference"))


def _multiple_of(validator, step, value, _schema):
    """In decimals. The package divides doubles, and so denies that 0.3 is a multiple of 0.1."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


_Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"multipleOf": _multiple_of}
)


def of(schema):
    """A request's fields."""
    return {"structured_outputs": {"json": schema}}


def judge(schema):
    return _Validator(schema, format_checker=FORMATS)


def check_walks(answer, schema):
    """Returns how many of the probe's walks ended."""
    texts = [text for text in answer["walks"] if text is not None]
    validator = judge(schema)
    for text in texts:
        assert validator.is_valid(json.loads(text)), f"{text} does not fit {json.dumps(schema)}"
    return len(texts)
