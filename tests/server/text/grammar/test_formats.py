"""Formats hold in substance, as jsonschema and Pydantic judge them."""

import datetime
import fractions
import ipaddress
import json
import re

import pydantic
import pytest

from support.schema_judge import FORMATS, check_walks, of

# Every format of JSON Schema, with values that must get through, and then one that is not valid.
STANDARD = {
    "date": ["2024-02-29", "2000-02-29", "0001-12-31", "1900-02-29"],
    "time": ["23:59:59.5+05:30", "00:00:00Z", "24:00:00Z"],
    "date-time": ["2024-01-31T10:00:00.123456Z", "0000-01-01T10:00:00Z"],
    "duration": ["P1Y2M3DT4H5M6S", "PT90M", "P2W", "P1H"],
    "email": ["first.last+tag@mail.example-1.org", "nobody"],
    "idn-email": ["a@example.org", "nobody"],
    "hostname": ["localhost", "a-1.example.org", "a" * 64 + ".org"],
    "idn-hostname": ["example.org", "ab--c.org"],
    "ipv4": ["0.10.199.255", "1.2.3.04"],
    "ipv6": ["::", "2001:db8::1", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8", "1::2::3"],
    "uri": [
        "https://example.org:8080/a%20b?c=d&e#f",
        "http://[::1]/",
        "postgres://me:secret@db:5432/x",
        "mailto:a@b.org",
        "urn:isbn:123",
        "file:///etc/hosts",
        "New York City",
    ],
    "uri-reference": ["../a?b", "#top", "", "//host/a", "https://example.org", "a b"],
    "iri": ["https://example.org/é", "é"],
    "iri-reference": ["/é", "é é"],
    "uri-template": ["/users/{id}{?a,b}", "/{id"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000", "123e4567"],
    "json-pointer": ["", "/a~1b/0", "/~2"],
    "relative-json-pointer": ["0#", "1/a", "/a"],
    "regex": [r"^(\d{3}|[a-z.-]+)(?:x(y)?){1,3}\.$", "(a"],
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", STANDARD)
def test_standard_formats(grammar, name):
    *values, wrong = STANDARD[name]
    assert not FORMATS.conforms(wrong, name), "the judge does not check this format"
    schema = {"type": "string", "format": name}
    answer = grammar(of(schema), [json.dumps(v, ensure_ascii=False) for v in STANDARD[name]], 150)
    assert answer["accepted"] == [True] * len(values) + [False]
    assert check_walks(answer, schema) > 100


def test_the_calendar(grammar):
    dates = [f"2023-{month:02}-{day:02}" for month in range(14) for day in range(33)]
    dates += [f"{year:04}-02-29" for year in range(2401)]
    accepted = grammar(of({"format": "date"}), map(json.dumps, dates))["accepted"]
    assert accepted == [FORMATS.conforms(date, "date") for date in dates]


@pytest.mark.parametrize(
    "kind",
    [
        *[pydantic.HttpUrl, pydantic.AnyUrl, pydantic.EmailStr, pydantic.NameEmail],
        *[pydantic.UUID1, pydantic.UUID4, pydantic.UUID7, pydantic.Base64Bytes],
        *[pydantic.Base64UrlBytes, pydantic.IPvAnyAddress, pydantic.IPvAnyInterface],
        *[ipaddress.IPv4Network, ipaddress.IPv6Network, fractions.Fraction],
        *[datetime.datetime, datetime.time, datetime.timedelta],
    ],
    ids=lambda kind: json.dumps(pydantic.TypeAdapter(kind).json_schema()),
)
def test_pydantic_reads_what_its_schemas_allow(grammar, kind):
    adapter = pydantic.TypeAdapter(kind)
    walks = grammar(of(adapter.json_schema()), walks=200)["walks"]
    strings = [text for text in walks if text and text.startswith('"')]
    assert len(strings) > 10
    for text in strings:
        adapter.validate_json(text)


def test_a_url_is_within_its_lengths(real_grammar):
    schema = pydantic.TypeAdapter(pydantic.HttpUrl).json_schema()
    longest = "https://example.org/".ljust(2080, "a") + "%20"
    texts = ["New York City", "https://www.nyc.gov", longest, longest + "a"]
    assert real_grammar(of(schema), map(json.dumps, texts))["accepted"] == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "schema",
    [
        {"maxLength": 70},
        {"format": "uri", "maxLength": 90},
        {"format": "email"},
        {"pattern": r"^[^@]{1,70}@[^@]{1,80}$"},
        {"pattern": r"^[a-zé ]+-\d{12}é$", "maxLength": 80},
    ],
    ids=json.dumps,
)
def test_a_string_that_runs_up_to_its_length_can_still_end(grammar, real_grammar, schema):
    for ask, walks in (grammar, 40), (real_grammar, 8):
        answer = ask(of(schema), walks=walks, closing=1e-4)
        assert check_walks(answer, schema) == walks
        assert max(len(text) for text in answer["walks"]) >= schema.get("maxLength", 64) + 2


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (
            r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
            r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            ["o'neil.b@c-d.org", ".a@b.org", "a..b@c.org", "a.@b.org", "a'@b.org"],
        ),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", ["-1.50", ".5", "5.", "", "-.", "1.2.3"]),
    ],
    ids=["zod's email", "Pydantic's Decimal"],
)
def test_the_lookaheads_that_libraries_write(grammar, pattern, texts):
    schema = {"type": "string", "pattern": pattern}
    answer = grammar(of(schema), map(json.dumps, texts), 50)
    assert answer["accepted"] == [bool(re.search(pattern, text)) for text in texts]
    assert check_walks(answer, schema) > 40
