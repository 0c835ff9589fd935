"""Reads and candidates, from names and schemas alone."""

import sqlite3

import pytest

import perdure
from perdure.checks.tool_names import Names
from perdure.toolsets import statements
from perdure.toolsets.pairing import ToolInfo
from perdure.toolsets.toolset import Toolset

READS = "get_order listTickets user.list slack_list_channels find_user_by_name_and_zip git_status get_post read_graph"
READS += " git_log file_read"
WRITES = (
    "get_or_create_user read_and_delete fetch_and_lock mark_read get_next_job check_in archive_list think git_commit "
    "slack_post_message update_status search_and_replace log log_call log_out status_change file_write"
)


def test_only_a_tool_that_is_named_like_a_read_and_nothing_else_is_one():
    names = Names(every := f"{READS} {WRITES}".split())
    assert [name for name in every if names.reads(name)] == READS.split()


def tool(spelled, read_only=None):
    name, *parameters = spelled.split()
    schema = {"properties": {one.rstrip("?"): {} for one in parameters}}
    return ToolInfo(name, schema | {"required": [one for one in parameters if "?" not in one]}, read_only)


def test_a_mark_wins_over_a_name():
    toolset = Toolset("t", "mcp", [tool("directory_tree", True), tool("get_token", False)])
    assert [*toolset.reads] == ["directory_tree"]


@pytest.mark.parametrize(
    ("write", "read", "args"),
    [
        ("cancel_order order_id", "get_order id", {"id": "{order_id}"}),
        ("cancelOrder id", "getOrder orderId", {"orderId": "{id}"}),
        ("refund order amount", "get_order_details order_id", {"order_id": "{order}"}),
        ("move_file source destination", "read_file path", {"path": "{destination}"}),
        ("create_issue repo title", "get_issue repo number", {"repo": "{repo}", "number": "{result.number}"}),
        ("create_task project_id status", "list_tasks project_id? status?", {"project_id": "{project_id}"}),
        ("create_branch branch_name", "list_branches branch_type", None),
        ("reopen_issue id", "get_issue id", {"id": "{id}"}),
        ("create_user_session", "get_user user_id", None),
        ("cancel_order id", "get_user id", None),
        ("cancel_order order_id", "get_user user_id", None),
        ("write_query query", "read_query query", None),
        ("run_command command", "get_help command", None),
    ],
)
def test_a_read_is_a_candidate_if_the_write_supplies_what_it_requires(write, read, args):
    toolset = Toolset("t", "mcp", [tool(write), tool(read)])
    assert [one.args for one in toolset.pairings(write.split()[0])] == ([] if args is None else [args])


def test_both_ends_of_a_transfer_are_candidates():
    toolset = Toolset("t", "mcp", [tool("transfer from_account to_account"), tool("get_account account_id")])
    assert [one.args["account_id"] for one in toolset.pairings("transfer")] == ["{to_account}", "{from_account}"]


@pytest.mark.parametrize(
    ("text", "select"),
    [
        ("update t set a = 'x' where id = 3;", "SELECT * FROM t WHERE id = 3 LIMIT 501"),
        ("UPDATE t SET state = 'b' WHERE state = 'a'", "SELECT * FROM t LIMIT 501"),
        ("DELETE FROM t WHERE id = launch(1)", "SELECT * FROM t LIMIT 501"),
        ("INSERT INTO t VALUES ('a;b')", "SELECT * FROM t LIMIT 501"),
        ("INSERT INTO t VALUES (1); DROP TABLE u", None),
        ("WITH x AS (SELECT 1) DELETE FROM t", None),
    ],
)
def test_no_part_of_a_statement_but_a_name_and_a_literal_goes_into_its_read(text, select):
    assert getattr(statements.parse(text), "select", None) == select


def test_a_statement_is_proven_for_its_own_verb_and_table(agent):
    db, is_broken = sqlite3.connect(":memory:"), False
    db.row_factory = lambda cursor, row: dict(zip([one[0] for one in cursor.description], row, strict=True))

    def read_query(query: str):
        assert query.startswith("SELECT")
        return db.execute(query).fetchall()

    def list_tables():
        return read_query("SELECT name FROM sqlite_master")

    def write_query(query: str):
        return is_broken or db.execute(query).rowcount

    write = agent.tools([read_query, list_tables, write_query], in_flight=0)[2]
    for table in ("pets", "toys", "vets"):
        write(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, name, age)")
    for number in range(3):
        write(f"INSERT INTO pets (name, age) VALUES ('Rex {number}', {number})")
        write(f"UPDATE pets SET age = age + 2 WHERE id = {number + 1}")
    write("DELETE FROM pets WHERE id = 1")
    assert {(action.status, *action.differs) for action in agent.actions()} == {("verified",)}
    is_broken = True
    for statement in ("INSERT INTO pets (name) VALUES ('Tom')", "UPDATE pets SET age = age + 1 WHERE id = 2"):
        with pytest.raises(perdure.Refuted):
            write(statement)
    write("INSERT INTO toys (name) VALUES ('Ball')")
    db.close()
    assert agent.actions()[-1].status == "unchecked"
