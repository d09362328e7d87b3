"""The stated limits of the config file and of its verdicts, under a cap on memory."""

import json

from nodes import refund
from test_limits import KIB, MIB, array, capped_server, cases, shared_server, surviving  # noqa: F401
from test_limits_files import capped_command  # noqa: F401

TOOL = "tools.t.effect = 'write'\n"


def rules(count, more="", then="review"):
    return TOOL + "".join(f"[[rules]]\nid='r{n}'\ntools=['t']\nthen='{then}'\n{more}\n" for n in range(count))


def when(text, count=1):
    return rules(count, f"when = '{text}'")


def schema(value):
    return f"tools.t.schema = '{json.dumps(value)}'"


def referring(levels, **more):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} | more for n in range(1, levels)}
    return schema({"$ref": "#/$defs/d1", "$defs": links | {f"d{levels}": {"type": "object"} | more}})


def servers(names):
    return "".join(f"mcp.{name}.command = ['true']\n" for name in names)


@cases(
    {
        "file": (4 * MIB, "over 4 MiB", lambda n: TOOL.ljust(n, "#")),
        "expression": (4096, "4096 bytes", lambda n: when(f'args.a == "{"x" * (n - 12)}"')),
        "expression depth": (32, "", lambda n: when("(" * n + "args.a" + ")" * n)),
        "loops": (1, "loop", lambda n: when("args.a.all(x, " * n + "x > 0" + ")" * n)),
        "schema depth": (64, "64 levels", referring),
        "unevaluated": (4, "4 deep", lambda n: referring(n, unevaluatedProperties=False)),
        "deadline": (366 * 86_400, "from 1 to", lambda n: f"deadlines.review_seconds = {n}"),
        "retention": (36_500, "from 1 to", lambda n: f"retention_days = {n}"),
        "uses": (10_000, "from 1 to", lambda n: rules(1, f"uses = {n}")),
        "server name": (32, "32", lambda n: servers(["x" * n])),
    },
    {
        "rules": (10_000, "10000 rules", rules),
        "schema parts": (10_000, "10000 parts", lambda n: schema({"allOf": [{}] * (n - 1)})),
        "servers": (256, "256 servers", lambda n: servers(f"s{own}" for own in range(n))),
    },
)
def test_a_config_may_reach_a_limit_and_not_pass_it(run, tmp_path, case):
    limit, saying, config = case
    (tmp_path / "own.toml").write_text(config(limit))
    run("check own.toml", 0)
    (tmp_path / "own.toml").write_text(config(limit + 1))
    run("check own.toml", 2, saying)


@cases(
    {"deep": lambda: "mode = " + "[" * 100_000},
    {
        "tiny values": lambda: "agents.a.authority.a = " + array("0", 2 * MIB - KIB),
        "tiny tables": lambda: "agents.a.authority.a = " + array("{a=0}", 690_000),
        "long expressions": lambda: when("args.a in " + array("0", 2000), 1000),
        "large patterns": lambda: when(r'args.a.matches("\\w{20}")', 2000),
    },
)
def test_a_costly_policy_is_taken_or_refused(serve, case):
    with serve() as ledger:
        status, answer = ledger.live().send("PUT", "/v1/policy", {"source": case()}, ledger.admin)
        assert status == 200 or answer["code"] == "invalid_policy"


def verdict(ledger, source, arguments):
    assert ledger.live().send("PUT", "/v1/policy", {"source": source}, ledger.admin)[0] == 200
    return ledger.propose(refund(tool="t", arguments=arguments))["verdict"]


@cases({"few": (1000, "review")}, {"within": (160_000, "review"), "past": (200_000, "deny")})
def test_loops_have_about_180_000_turns(shared, case):
    turns, decision = case
    with surviving(shared) as ledger:
        assert verdict(ledger, when("args.a.all(x, x == 0)"), {"a": [0] * turns})["decision"] == decision


def test_a_verdict_cites_32_rules_and_1000_characters(shared):
    with surviving(shared) as ledger:
        given = verdict(ledger, rules(33, f"reason = '{'§' * 1001}'"), {})
        assert (len(given["rules"]), given["reason"].count("§")) == (32, 1000)


def test_a_denial_names_the_fault_in_up_to_5000_values(shared):
    source = schema({"properties": {"flag": {"type": "string"}}})
    with surviving(shared) as ledger:
        for values, is_named in [(5000, True), (5001, False)]:
            given = verdict(ledger, source, {"flag": 0, "a": [0] * (values - 3)})
            assert (given["cause"], "args.flag" in given["reason"]) == ("invalid_arguments", is_named)
