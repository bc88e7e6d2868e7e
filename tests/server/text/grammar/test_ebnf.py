"""Grammars in GBNF and in Lark's notation."""

import json
import re

import pytest

from support.schemas import record

ORDERS = r"""
    # Orders, one to a line.
    root ::= order+
    order ::=
        count " " item-name (    # What follows may be left out.
            " for " [A-Z] [a-z]{1,8}
        )? gap "\n"
    count ::= [1-9] [0-9]{0, 2}
    item-name ::= "tea" |
                  "caf\u00e9"
                | "#1 ::= x"
    gap ::= | " "
"""

QUERY = r"""
    // A query.
    ?start: "select "i columns " from " NAME [" limit " INT]
    !columns: NAME (", " NAME)~0..2  -> some
            | "*"                    -> all   # Every column.
    NAME: /[a-z_]\w*/
    %import common.INT
"""

SUMS = """
    start: sum
    sum: sum ("+" | "-") product | product
    product: product "*" atom | atom
    atom: NUMBER | name | "(" sum ")"
    name: NAME
    %import common (NUMBER, WS_INLINE)
    %import common.CNAME -> NAME
    %ignore WS_INLINE
"""


def check(grammar, text, matches, others):
    answer = grammar({"guided_grammar": text}, matches + others)
    assert answer == {"accepted": [True] * len(matches) + [False] * len(others), "walks": []}


def lines(*parts):
    return "\n".join(parts)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_grammars_as_editors_save_them(grammar, mark, newline):
    def saved(text):
        return mark + text.replace("\n", newline)

    matches = ["2 tea\n", "100 café for Ann \n3 #1 ::= x\n"]
    check(grammar, saved(ORDERS), matches, ["", "2 tea", "1000 tea\n", "2 tea for A\n"])
    matches = ["select * from t", "SELect a, b_1, c from t limit 10"]
    check(grammar, saved(QUERY), matches, ["select a, b, c, d from t", "select * from T"])
    error = grammar({"guided_grammar": saved('root ::= a\n\na ::= "é" b')})["error"]
    assert error == "guided_grammar: line 3, column 11: the rule `b` is not defined"


@pytest.mark.parametrize(
    ("text", "matches", "others"),
    [
        (r'root ::= "\x41-\t\e\"\\\[\U0001F600\ud83d\ude00"', ['A-\t\x1b"\\[😀😀'], ["A"]),
        ('root ::= "a\\0b\0c" [\\x00]', ["a\0b\0c\0"], ["a", "a\0b"]),
        (r"root ::= [-a\]\^x-] [^\x00-\x7F] .", ["-é\n", "]😀日", "^éa"], ["béa", "aaa", "aé"]),
        ("root ::= [ぁ-ゟ一-鿿]+", ["ぁゟ一鿿"], ["\u3040", "\u30a0", "\u4dff", "\ua000"]),
        ("root ::= true.x[0-9] Token ('!')\ntrue.x ::= 't'\nToken ::= ()", ["t1!"], ["t!"]),
        ('root ::= "a"{2} "b"{,1} "c"{1,} "d"{0, -1} "e"{0} "f"+?', ["aac", "aabccdff"], ["aace"]),
        ('root ::= [^\\n]{2,300} "."', ["é" * 300 + ".", "..."], ["a.", "é" * 301 + "."]),
        ('root ::= ""', [""], ["a"]),
        ('start: "::=" /a*/ /b\\/./is ("0".."9")~2', ["::=B/\n12", "::=aab/c00"], ["::=b/c1"]),
        ('start: PAIR+\nPAIR: "a" "b"\n%ignore " "', ["ab  ab "], ["a b", " ab"]),
        (
            "%import common (ESCAPED_STRING, C_COMMENT)\nstart: ESCAPED_STRING C_COMMENT",
            [r'"a\"b"/* * / **/'],
            ['"a"b"/**/', '""/* */ */'],
        ),
        (SUMS, ["1.5e3 + x*(2 - y_1) ", "+".join("1" * 2000)], ["1 +", "1 2", "(1"]),
    ],
    ids=range(12),
)
def test_the_notations(grammar, text, matches, others):
    check(grammar, text, matches, others)


CHAIN = lines("root ::= r0", *(f'r{i} ::= r{i + 1} "b"' for i in range(10000)))
DOUBLING = lines("root ::= r0", *(f"r{i} ::= r{i + 1} r{i + 1}" for i in range(60)))


@pytest.mark.parametrize(
    ("text", "matches", "others"),
    [
        ('root ::= b? root "x" | "y"\nb ::= "b"', ["y", "byx", "byxx"], ["by", "bbyx"]),
        ('root ::= a\na ::= b | "x"\nb ::= a | root', ["x"], ["", "xx"]),
        ('root ::= (("a"*)* | "")+ "b"', ["b", "a" * 5000 + "b"], ["a"]),
        ('root ::= ("a"?){1000000000} "b"', ["b", "aaab"], ["a"]),
        ('root ::= (("ab"{1000}){1000}){1000} | "c"', ["c"], ["ab" * 2000]),
        ('root ::= "a" | "b" endless\nendless ::= "b" endless', ["a"], ["b", "bb"]),
        ('root ::= root root | "a"', ["a" * 100], [""]),
        ('root ::= ([a-z]+ " "?)*', ["lorem ipsum " * 500], ["a  b"]),
        ("root ::= " + "(" * 256 + '"a"' + ")+" * 256, ["aaa"], [""]),
        ('root ::= "a"' + "?" * 20000, ["", "a"], ["aa"]),
        (CHAIN + '\nr10000 ::= "a"', ["a" + "b" * 10000], ["ab"]),
        (DOUBLING + '\nr60 ::= "a"?', ["", "aaaa"], ["b"]),
    ],
    ids=range(12),
)
def test_awkward_grammars_keep_their_texts(grammar, text, matches, others):
    check(grammar, text, matches, others)


def test_no_mask_leads_into_a_rule_that_never_ends(grammar):
    text = 'root ::= "a" | "b" endless | "c" []\nendless ::= "b" endless'
    assert grammar({"guided_grammar": text}, along="a")["masks"][0]["allowed"] == 1


def test_an_answer_that_grows_too_ambiguous_fails_with_the_cause(grammar):
    answer = grammar({"guided_grammar": 'root ::= root root | "a"'}, along="a" * 2000)
    assert "can be read in too many ways" in answer["error"]


RING = lines("root ::= r0", *(f'r{i} ::= r{(i + 1) % 400} "a" r{i} | "b"' for i in range(400)))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" # Nothing.\n", "it has no rule"),
        ('start ::= "a"', "it has no rule `root`"),
        ('root: "a"', "it has no rule `start`"),
        ('root ::= "a"\nroot ::= "b"', "line 2: the rule `root` is defined twice"),
        ('root ::= "a" b\nb ::= "(" (b | b b) ")"', "line 2: the rule `b` never ends"),
        ("root ::= root", "line 1: the rule `root` never ends"),
        ("root ::= a\na ::= []", "line 2: the rule `a` has a class or a pattern that no text"),
        ('root = "a";', "column 6: expected a rule, as `name ::= ...` in GBNF or `name: ...`"),
        ('<root> ::= "a"', "a rule's name with no angle brackets"),
        ('root ::= "a";', "column 13: expected a string, a class, a group or a rule's name"),
        ("root ::= “a”", "but found U+201C"),
        ('root ::= "a\n"', "line 1, column 12: a string is not closed on its line"),
        ("root ::= [a-", "a class is not closed"),
        ('root ::= ("a"\nb ::= "b"', "line 2, column 1: expected `)` to close the group of line 1"),
        ("root ::= [z-a]", "the ends of a range are out of order"),
        (r"root ::= [\d]", r"the escape \d is not supported"),
        (r'root ::= "\033"', r"the escape \0 is not supported"),
        (r'root ::= "\x41BC"', r"llama.cpp reads two digits after \x, and XGrammar all"),
        (r'root ::= "\U00110000"', "lacks the hexadecimal digits of a character"),
        (r'root ::= "\ud83d"', "half of a surrogate pair"),
        ('root ::= "a"{3,2}', "counts are out of order"),
        ('root ::= "a"{4294967297}', "a count may be at most 1000000000"),
        ('root ::= "a"{}', "expected a count"),
        ("root ::= " + "(" * 100000, "column 266: groups may nest 256 deep"),
        ('root ::= a "b"\na ::= "a" (="b")', "line 2, column 11: lookahead is not supported"),
        ('root ::= TagDispatch(("<a>", root))', "the macro TagDispatch is not supported"),
        ("root ::= Token(1, 2)", "the macro Token is not supported"),
        ("root ::= !<[1000]>*", "tokens, such as <think> or <[42]>, are not supported"),
        ("root ::= a\na[max_tokens=3] ::= [a-z]*", "line 2, column 2: a rule's attributes"),
        ("root ::= " + '"a"? ' * 10000, "can be read in too many ways"),
        ("root ::= " + ".?" * 100000, "written out, it may have 262144 strings"),
        (RING, "is in a left recursion that is too large"),
        ("start: " + "[" * 100000, "groups may nest 256 deep"),
        ("start[lazy]: /a*/", "attributes, priority and parameters are not supported"),
        ('start: A\nA.2: "a"', "line 2, column 2: a rule's attributes, priority"),
        ('start: a\na ::= "a"', "this is GBNF's ::=, but the grammar began as Lark's"),
        ("start: <think>", "tokens, such as"),
        ("start: /a+/ & /aa/", "intersections, complements"),
        ('start: "a" ~"b"', "`~` is supported only as a repeat"),
        ('start: %json {"type": "object"}', "%json is not supported"),
        ("%declare A\nstart: A", "%declare is not supported"),
        ("%import python.NAME", "only `common` can be imported"),
        ("%import common.NAME", "`common` has no terminal `NAME`"),
        ('start: "ab".."c"', "must be single characters"),
        ('start: "a"\n | /(?=a)b/', "line 2, column 4: lookahead and lookbehind are not"),
        (r"start: /a\b/ /b/", r"\b is not supported in a grammar"),
        ("start: /a/x", "may be i, s and u"),
        ("start: /(ab){100000}/", "use smaller counts"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_refusals_name_the_cause(grammar, text, problem):
    error = grammar({"structured_outputs": {"grammar": text}})["error"]
    assert error.startswith("structured_outputs.grammar: ") and problem in error


def test_the_fields_of_other_servers(grammar):
    for field in "ebnf", "grammar":
        assert grammar({field: 'root ::= "a"'}, ["a", "b"])["accepted"] == [1, 0]
        assert grammar({field: "", "regex": "b"}, ["a", "b"])["accepted"] == [0, 1]
        error = grammar({field: 'root ::= "a"', "regex": "b"})["error"]
        assert error == f"{field} cannot go with regex"


def test_after_a_thought_and_beside_tools(grammar):
    tools = [{"function": {"name": "f", "parameters": record(x={"type": "integer"})}}]
    call = f"<tool_call>\n{json.dumps({'name': 'f', 'arguments': {'x': 1}})}\n</tool_call>"
    texts = ["1+2", call, "<think>so</think>\n\n1+2", f"<think></think>{call}", "1+", "1" + call]
    answer = grammar({"guided_grammar": SUMS, "tools": tools}, texts, thinking="qwen3")
    assert answer["accepted"] == [1, 1, 1, 1, 0, 0]


PROSE = "The quick brown fox jumps over the lazy dog"


@pytest.mark.parametrize(
    "text",
    [
        r'root ::= [^\n]{1,200} "\n"',
        'root ::= char* "\\""\nchar ::= [^"\\\\] | "\\\\" .',
        "start: /[^\\n]+/",
    ],
)
def test_free_text_has_cheap_masks(real_grammar, text):
    masks = real_grammar({"guided_grammar": text}, along=PROSE)["masks"]
    assert max(mask["asks"] for mask in masks[1:]) <= 2


def test_masks_in_real_tokens(real_grammar):
    assert "masks" in real_grammar({"guided_grammar": SUMS}, along="(x + 1)*total", check=True)
    walks = real_grammar({"guided_grammar": ORDERS}, walks=5)["walks"]
    order = r"[1-9]\d{0,2} (tea|café|#1 ::= x)( for [A-Z][a-z]{1,8})? ?\n"
    assert all(re.fullmatch(f"({order})+", walk) for walk in walks)
