"""JSON schemas of the kinds that users send, each with a question that it could answer."""

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "email": {"type": ["string", "null"]},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def listing(items, least=1, most=3):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


QUESTIONS = {
    "Ada Lovelace is 36. Describe her in JSON.": PERSON,
    "Is 'I love it' positive? Answer in JSON.": record(
        sentiment={"enum": ["positive", "negative", None, 0.1]}, sure={"type": "boolean"}
    ),
    "List three fruits in JSON.": listing({"type": "string"}),
    "Tom, 40, manages Ann, 30. Describe the team in JSON.": {
        **record(manager={"$ref": "#/$defs/person"}, staff=listing({"$ref": "#/$defs/person"})),
        "$defs": {"person": PERSON},
    },
    "Write the list 1, 2 as linked nodes in JSON.": record(
        value={"type": "integer"}, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}
    ),
    "Where is Paris? Answer in JSON.": record(
        place=record(city={"type": "string"}, code={"type": "string", "pattern": "^[A-Z]{2}$"}),
        latitude={"type": "number", "minimum": -90, "exclusiveMaximum": 90.5},
    ),
    "Describe my cat in JSON.": {
        "oneOf": [
            record(kind={"const": "cat"}, lives={"enum": [7, 9]}),
            record(kind={"const": "dög"}, born={"type": "string", "format": "date"}),
        ]
    },
    "Give a book's title and year as a JSON pair.": {
        "type": "array",
        "prefixItems": [record(title={"type": "string"}), record(title={"type": "integer"})],
        "items": False,
        "minItems": 2,
    },
}
