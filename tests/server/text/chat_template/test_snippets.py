"""Small templates, compared with the Jinja environment that transformers builds."""

import random

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "s": " Héllo wörld, 世界 🎉\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [1.5, None, True], "items": "it's", "é": {}},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": None},
        {"name": "Cy", "age": 30},
    ],
}

# Each line of these tables is one case.
EXPRESSIONS = r"""
1, -2, 1_000, 1.0, 0.1, 1e3, 1e15, 1e16, 1.5e-4, 1e-5, -0.0, 1 / 3, true, False, none
[], (), (1,), [1, 'a', (2, [3]),], {}, {'a': {'b': 1}, 2: none, (1, 2): u}, {1: 'a', 1.0: 'b'}
"it's", 'say "x"', 'both \' "', '\\ \n\r\t\a\0\x7f\xa0é\u200b\U0001F389\101', 'a' "b"
7 // 2, -7 // 2, 7 % -3, -7 % 3, 7.5 // 2, -7.5 % 2, 6 / 3, 2 ** 62, 2 ** -1, true + true
1 + 2 * 3, 2 ** 3 ** 2, -n[0] ** 2, 10 - 2 - 3, 1 ~ 2 * 3, - - 1, +2, -1 | abs
'ab' * 2, 2 * [1], 'a' * -1, n + [4], (1,) + (2,), 'a' ~ none ~ u ~ n
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' < 'é', [1, 2] <= [1, 2, 0], 2 >= 2, [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1} == {'a': 2}, u == none, u == u, '1' != 1
'ö' in s, '' in s, 2 in n, 'b' in d, 4 not in n, 1 in u, not 1 in n, u in n, u in d
0 or 'x', 1 and [], none and u.x, 1 or u.x, not none, not 1 == 2, 1 or 0 and 0
1 if n else 2, 1 if [] else 2 if 0.0 else 3, (1 if false) is defined, (1 | nothing if false else 2)
s[2], s[-2], s[99], n[-3], n[-4], n.0, d.A.0, d['items'], d['é'], n['x'], none.x
s[1:5], s[::-1], s[-4:], s[:-30], s[10:2:-3], n[1:], n[:], n[::2], n[5:], (1, 2)[:1], n[none:-9:-1]
d.items is string, d.pop is defined, d.missing is defined, s.role is defined, d[n] is defined
d.get('b'), d.get('z'), d.get('z', 0), d.keys() | list, d.values() | list, d.items() | list
n.index(2), n.count(1), d.copy() == d, dict(a=1), dict(d, b=2), dict([('a', 1)])
dict({'z': 0}, y=1, **d), n | join(**{'d': '-'})
range(3) | list, range(1, 9, 3) | list, range(3, -1, -2) | list, range(100000) | length
s.strip(), s.lstrip(), s.rstrip(), s.strip(' \n🎉H'), s.lstrip(''), '\u3000\x1f\x85a'.strip(none)
s.split(), s.split(' '), s.split(none, 1), s.split('l', maxsplit=2), ''.split(), ''.split(',')
s.rsplit(' ', 1), s.rsplit(none, 2), 'aaa'.rsplit('aa'), 'a\r\nb\n\nc\u2028'.splitlines()
'a\r\nb'.splitlines(true), s.startswith(' H'), s.endswith(('x', '\n')), s.startswith('x')
s.find('世'), s.find('l', 5), s.find('l', -99), s.find('z'), s.rfind('l')
s.index('w'), s.count('l'), s.count('')
s.replace('l', 'L'), s.replace('l', '', 2), 'é世'.replace('', '-'), '-'.join(['a', 'b'])
s.upper(), 'ÉCOLE Straße'.lower(), 'ß'.upper(), "it's a-b".title(), 'éA b'.capitalize()
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a_'.isalnum(), ' \n'.isspace()
s.removeprefix(' Hé'), s.removesuffix('🎉\n'), s.removeprefix('x')
'{} {{{}}}'.format(1, n), '{1}{0}{x}'.format('a', 'b', x=none), '%s' % n, '%(b)03d' % d
'%s=%5.2f%% %r %x %-3s|' % ('a', 3.14159, 'b', 255, 'é'), '%s-%d' | format('a', 2.7)
s | trim, 'xax' | trim('x'), none | trim, u | trim, 'a' + s | trim + 'b', s | upper | lower
"it's a-b (c)" | title, 'aB' | capitalize, 121 | replace(1, 3), s | replace('l', '_', count=1)
s | length, n | count, d | length, u | length, n | string, u | string, '<a>' | safe ~ '&'
'<a href="x">\'&' | e ~ '', 'a\n\nb\n' | indent, 'a\n\nb' | indent('> ', true, true)
u | default('x'), none | default('x'), '' | d('x', true), u | default, 0 | default(1, boolean=true)
'12' | int, ' -3.9 ' | int, 'x' | int(7), none | int, 2.9 | int
'1e2' | float, 'x' | float, 1 | float
2.5 | round, 2.675 | round(2), 7 | round, 1250 | round(-2), 2.11 | round(1, 'ceil'), -2.5 | abs
d | tojson, s | tojson, '<&\'"\\\b\x01\x7f' | tojson, (1, 2.0) | tojson, {1: 2, none: 3} | tojson
d | tojson(indent=2), n | tojson(indent=0), [[], {}] | tojson(indent='\t')
d | tojson(sort_keys=true, separators=(',', ':')), (s ~ '\x7f') | tojson(ensure_ascii=true)
n | first, n | last, s | last, d | first, [] | first, 'é世' | list, d | list, u | list, (1,) | list
n | join, n | join(', '), people | join('/', attribute='name'), 'ab' | join('-'), u | join
n | reverse | list, s | reverse, n | sort, n | sort(reverse=true), ['b', 'a', 'C'] | sort
people | sort(true, attribute='age'), d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
n | min, n | max, people | max(attribute='age'), n | sum, people | sum('age', 1), [] | min
['a', 'A', 1, 1.0] | unique | list, people | unique(attribute='age') | list, u | items | list
n | map('string') | list, ['ab'] | map('replace', 'a', 'x') | list, none | map('trim') | list
people | map(attribute='pet') | list, people | map(attribute='pet', default=0) | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1, ''] | select | list
people | selectattr('pet') | list, people | rejectattr('age', 'in', [30]) | list
people[:1] | selectattr('pet.kind', '==', 'cat') | list, [n] | map(attribute='1') | list
4 is even, 3 is odd, 9 is divisibleby 3, 9 is divisibleby(2), 1 is in n, 1 is not in n, 1 is eq 1
n is sameas n, 0 is sameas false, none is sameas none, 'a' is lower, 'A1' is upper, '1' is upper
1 is lt 2, 1 is le 0, 1 is gt 0, 1 is ge 2, 1 is ne 1, range is callable, 1 + 1 is odd
strftime_now('%Y') | length, strftime_now(''), namespace(a=1).a, namespace({'a': 2})['a']
tools, documents, add_generation_prompt
"""

STATEMENTS = r"""
{{ u }}|{{ none }}|{{ true }}|{{ 2.0 }}|{{ d }}|{{ {'a': {'b': 1}}}}|{{ '}} %}' }}|{ {{ 1 }} }
{% if 0 %}a{% elif u %}b{% elif n %}c{% else %}d{% endif %}{% if 0: %}{{ 1 | nothing }}{% endif %}
{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0 }}{% endfor %}
{% for x in n %}{{ loop.first, loop.last, loop.length, loop.previtem, loop.nextitem }}{% endfor %}
{% for x in n if x > 1 %}{{ loop.cycle('a', 'b') }}{{ x }}{{ loop.last }}{% else %}no{% endfor %}
{% for x in u %}{% else %}empty{% endfor %}{% for c in 'é世' %}[{{ c }}]{% endfor %}{{ c }}
{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set a, b = 1, 2 %}{{ b, a }}
{% for x in n %}{% for y in n %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}
{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% endfor %}
{% set t = 0 %}{% for x in n %}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}
{% for x in n %}{{ y }}{% set y = x %}{% endfor %}{% if n %}{% set z = 1 %}{% endif %}{{ y, z }}
{% set t = namespace(v=[]) %}{% for x in n %}{% set t.v = t.v + [x] %}{% endfor %}{{ t.v }}
{% set t %}a{{ 1 }}{% set i = 1 %}{% endset %}{{ t, i }}{% set t | upper %}b{% endset %}{{ t }}
{% filter upper | replace('A', '-') %}ab{% endfilter %}
{% with a = 1, n = n[0] %}{{ n }}{% endwith %}
{% generation %}{% set g = 1 %}x{{ g }}{% endgeneration %}{{ g }}
{% macro f(a, b=2, c=b) %}{{ a, b, c }}{% endmacro %}{{ f(1), f(1, c=none), f(b=u), f() | length }}
{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(60) }}
{% macro f() %}{{ late, x }}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ f() }}{% endfor %}
{% macro f(t) %}{% set t.v = 2 %}{% endmacro %}{% set t = namespace() %}{{ f(t) }}{{ t.v }}
{% raw %}{{ a }} {% if %}{% endraw %}{# {{ b }} #}{#-#} c
"""

FAULTS = r"""
{{ u.x }}
{{ u[0] }}
{{ u() }}
{{ u + 1 }}
{{ u | tojson }}
{{ u | int }}
{{ 'a' + none }}
{{ 'a' + n }}
{{ 'a' < 1 }}
{{ 1 in 'a' }}
{{ 'a' in none }}
{{ tools[1:] }}
{{ none | length }}
{{ n[::0] }}
{{ 1 / 0 }}
{{ 1 % 0 }}
{{ {n: 1} }}
{{ n.append(1) }}
{{ n.index(9) }}
{{ s.split('') }}
{{ s.strip(1, 2) }}
{{ s | trim(what=1) }}
{{ s | replace('a') }}
{{ '%s %s' % 1 }}
{{ '%s' % (1, 2) }}
{{ 'a%' % 1 }}
{{ '{} {'.format(1) }}
{{ [1, 'a'] | sort }}
{{ n | select('nothing') | list }}
{{ n | selectattr | list }}
{{ range(100001) }}
{{ range(1, 2, 0) }}
{% for x in none %}{% endfor %}
{% for a, b in [n] %}{% endfor %}
{% set d.x = 1 %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a=1, b) %}{% endmacro %}
{{ range(a=1, 2) }}
{{ 1 + }}
{{ (1 }}
{{ 1 2 }}
{{ n[1 }}
{{ '\x1' }}
{% if %}{% endif %}
{% if 1 %}{% endfor %}
{% raw %}a
{# a
"""


def lines(table):
    return table.strip().splitlines()


def reference(source):
    texts, _ = render_jinja_template([[]], chat_template=source, **VARIABLES)
    return {"text": texts[0]}


def test_expressions_and_statements(render):
    for source in ["{{ [" + line + "] }}" for line in lines(EXPRESSIONS)] + lines(STATEMENTS):
        assert render(VARIABLES, source=source) == reference(source), source


def test_faults(render):
    for source in lines(FAULTS):
        with pytest.raises((TemplateError, TypeError, ValueError, ArithmeticError)):
            reference(source)
        assert "error" in render(VARIABLES, source=source), source


def test_type_tests(render):
    names = "defined undefined none boolean true false integer float number string mapping"
    tests = ", ".join(f"x is {name}" for name in [*names.split(), "sequence", "iterable"])
    values = "[u, none, true, false, 0, 1, 1.0, '', n, (), d, namespace()]"
    source = "{% for x in " + values + " %}{{ " + tests + " }}\n{% endfor %}"
    assert render(VARIABLES, source=source) == reference(source)


def test_white_space_control(render):
    rng = random.Random(1)

    def text():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\u00a0", "x"], k=rng.randrange(4)))

    def tag(opener, body, closer, closing_signs=("", "", "-", "+")):
        return (
            f"{opener}{rng.choice(['', '', '-', '+'])} {body} {rng.choice(closing_signs)}{closer}"
        )

    pieces = [
        lambda: tag("{{", "1", "}}", ["", "-"]),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "set a = 1", "%}"),
        lambda: tag("{%", "raw", "%}", ["", "-"]) + text() + tag("{%", "endraw", "%}"),
    ]
    for _ in range(500):
        source = "".join(text() + rng.choice(pieces)() for _ in range(3)) + text()
        assert render(VARIABLES, source=source) == reference(source), repr(source)
