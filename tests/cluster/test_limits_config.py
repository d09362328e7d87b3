"""The limits of the config file, as `wardkey check` finds them, and those of a verdict."""

import json

import pytest

from limits import MIB, SLOW, assert_healthy, capped_server, offline, table
from nodes import refund

TOOL = "tools.t = {}\n"


def rule(more):
    return f'{TOOL}[[rules]]\nid = "r"\ntools = ["t"]\n{more}\n'


def when(condition):
    return rule(f'then = "allow"\nwhen = "{condition}"')


def schema(value):
    return f"tools.t.schema = '{json.dumps(value)}'"


def wrapped(times, wrap):
    return wrap(wrapped(times - 1, wrap)) if times else {}


def rules(count):
    return TOOL + "".join(f'[[rules]]\nid = "r{n}"\ntools = ["t"]\nthen = "review"\n' for n in range(count))


def references(count):
    parts = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(1, count)} | {f"d{count}": {}}
    return schema({"$defs": parts, "$ref": "#/$defs/d1"})


def group(count):
    return f"groups.g = {[f'n{n}' for n in range(count)]}\n" + rule('then = "review"\ngroup = "g"')


def server(name, more=""):
    return f'mcp.{name} = {{ command = ["true"]{more} }}\n'


UPSTREAM = 'upstreams.u = { api = "openai", url = "http://127.0.0.1", timeout_seconds = %d }'
LIMITS = {
    "file": (4 * MIB, lambda n: (TOOL + "#").ljust(n, "x"), "4 MiB"),
    "rules": (10_000, rules, "10000"),
    "expression: bytes": (4096, lambda n: when("args.a == '".ljust(n - 1, "x") + "'"), "4096"),
    "expression: levels": (32, lambda n: when("(" * n + "args.a" + ")" * n), "CEL"),
    "expression: loops": (1, lambda n: when("args.a.all(x, " * n + "x > 0" + ")" * n), "loop"),
    "schema: parts": (10_000, lambda n: schema({"allOf": [{}] * (n - 1)}), "10000"),
    "schema: levels": (64, references, "64 levels"),
    "schema: unevaluated": (4, lambda n: schema(wrapped(n, lambda own: {"unevaluatedItems": own})), "4 deep"),
    "deadline": (366 * 86_400, lambda n: f"deadlines.review_seconds = {n}", "31622400"),
    "retention_days": (36_500, lambda n: f"retention_days = {n}", "36500"),
    "window_seconds": (86_400, lambda n: f"agents.a.window_seconds = {n}", "86400"),
    "uses": (10_000, lambda n: rule(f'then = "review"\nuses = {n}'), "10000"),
    "reviewers": (16, lambda n: rule(f'then = "review"\nreviewers = {n}'), "16"),
    "group": (256, group, "256"),
    "upstream: timeout": (3600, lambda n: UPSTREAM % n, "3600"),
    "hold_seconds": (240, lambda n: f"gateway.hold_seconds = {n}", "240"),
    "processor: timeout": (120, lambda n: f'processors.p = {{ type = "pii", timeout_seconds = {n} }}', "120"),
    "mcp: servers": (256, lambda n: "".join(server(f"s{own}") for own in range(n)), "256"),
    "mcp: name": (32, lambda n: server("s" * n), "32"),
    "mcp: timeout": (3600, lambda n: server("s", f", timeout_seconds = {n}"), "3600"),
}


def check(folder, text):
    (folder / "wardkey.toml").write_text(text)
    return offline(folder, "check", within=256 * MIB)


@pytest.mark.parametrize(("limit", "make", "saying"), table(LIMITS, slow=["rules"]))
def test_a_file_at_a_limit_is_sound_and_one_past_it_is_refused(tmp_path, limit, make, saying):
    status, said = check(tmp_path, make(limit))
    assert status == 0, said[:500]
    status, said = check(tmp_path, make(limit + 1))
    assert (status, saying in said) == (2, True), said[:500]


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)} | {"d30": {}}
BOMBS = {
    "arrays": ("a = " + "[" * MIB, "error"),
    "tables": ("a" + ".a" * 100_000 + " = 1", "error"),
    "small tables": ("a = [" + "{a=0}," * 690_000 + "]", "100000 tables"),
    "parentheses": (when("(" * 2000 + "true" + ")" * 2000), "CEL"),
    "references that double": (schema({"$defs": DOUBLING, "$ref": "#/$defs/d0"}), "10000"),
    "a pattern that multiplies": (when("args.a.matches('((a{1000}){1000}){1000}')"), "pattern"),
}


@pytest.mark.parametrize(("text", "saying"), table(BOMBS))
def test_a_small_file_that_stands_for_much_is_refused(tmp_path, text, saying):
    status, said = check(tmp_path, text)
    assert (status, saying in said) == (2, True), said[:500]


@SLOW
def test_patterns_share_a_room(tmp_path):
    rule = "[[rules]]\nid = 'r%d'\ntools = ['*']\nthen = 'deny'\nwhen = '''args.a.matches(r\"\\w{20}\")'''\n"
    (tmp_path / "wardkey.toml").write_text("".join(rule % number for number in range(2000)))
    status, said = offline(tmp_path, "check")
    assert (status, "256 MiB" in said) == (2, True), said[:500]


DENIALS = "".join(f'{{ id = "r{n}", tools = ["cited"], then = "deny" }},' for n in range(33))
JUDGING = f"""
tools.refund = {{ output = "trusted" }}
tools.typed = {{ effect = "read", schema = {{ properties = {{ flag.type = "string", a = {{}} }} }} }}
tools.looped.effect = "read"
tools.cited = {{}}
rules = [
    {{ id = "refund", tools = ["refund"], then = "allow" }},
    {{ id = "loop", tools = ["looped"], when = "args.a.all(x, x == 0)", then = "allow" }},
    {DENIALS}
]"""


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with capped_server(tmp_path_factory.mktemp("verdicts"), JUDGING) as ledger:
        yield lambda tool, **arguments: ledger.propose(refund(tool=tool, arguments=arguments))["verdict"]
        assert_healthy(ledger)


def test_a_verdict_cites_32_rules(judge):
    assert len(judge("cited")["rules"]) == 32


@pytest.mark.parametrize(("values", "is_named"), [(5000, True), (5001, False)])
def test_a_denial_names_the_fault_in_up_to_5000_values(judge, values, is_named):
    verdict = judge("typed", flag=0, a=[0] * (values - 3))
    assert (verdict["cause"], "args.flag" in verdict["reason"]) == ("invalid_arguments", is_named)


@SLOW
@pytest.mark.parametrize(("turns", "decision"), [(160_000, "allow"), (200_000, "deny")])
def test_loops_have_about_180_000_turns(judge, turns, decision):
    assert judge("looped", a=[0] * turns)["decision"] == decision
