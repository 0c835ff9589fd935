"""Items as they are written: in a task, and in a Markdown checklist."""

import pytest

import perdure
from perdure.loop import task as tasks

from looping import items

PLAN = """\
# The plan

Some prose, and a list that is no checklist:
- a remark

## Parsing
- [ ] Rename `foo` to `rm -rf bar`
- [ ] **Durations** parse (check: `pytest -q tests/test_parse.py::test_hours`)
  - [x] A lexer — check: `file lexer.py contains="def lex"`, name: `lexer`
  - [ ] Units
    - Minutes are `m`, and cost ${price}.
    - **Check:** `git diff --quiet` and `make units`
    - pins: `units.mk`
    - after: `lexer`
1. [ ] Units

```md
- [ ] An example
```
"""


def load(home, plan):
    (home / "PLAN.md").write_bytes(plan if isinstance(plan, bytes) else plan.encode())
    (home / "task.toml").write_text('backlog = "PLAN.md"')
    return tasks.load(home)


@pytest.mark.parametrize("saved", [PLAN, PLAN.replace("\n", "\r\n").encode("utf-16"), PLAN.encode("cp1252")])
def test_a_checklist_as_people_write_it(home, saved):
    (home / "tests").mkdir()
    (home / "tests/test_parse.py").touch()
    rename, lexer, units, parse, again = load(home, saved).items
    assert (rename.goal, rename.done) == ("Rename `foo` to `rm -rf bar`", [])
    assert (lexer.name, lexer.goal, lexer.is_ticked) == ("lexer", "A lexer", True)
    assert lexer.done == [{"file": "lexer.py", "contains": "def lex"}]
    assert units.done == [{"command": one, "pins": ["units.mk"]} for one in ("git diff --quiet", "make units")]
    assert (units.name, units.after, again.name) == ("units", ["lexer"], "units-2")
    assert (parse.name, parse.goal, parse.after) == ("durations-parse", "**Durations** parse", ["lexer", "units"])
    assert parse.done[0]["pins"] == ["tests/test_parse.py"]


def test_a_box_may_be_typed_loosely_and_a_link_or_a_comment_is_none(home):
    plan = (
        "- [] A\n- [ ]B\n- \\[ \\] C\n- [\u00a0] D\n- [x ] E\n- [✓] F\n- [x](u)\n- [1] G\n- [ ]\n\n<!--\n- [ ] H\n-->\n"
    )
    assert [(one.goal, one.is_ticked) for one in load(home, plan).items] == [(one, one in "EF") for one in "ABCDEF"]


def test_a_block_of_code_belongs_to_its_item_and_is_never_run(home):
    [item] = load(home, "- [ ] Print this:\n  ```yaml\n  a:\n    check: `b`\n  ```\n  check: `make`\n").items
    assert (item.goal, item.done) == ("Print this:\n```yaml\na:\n  check: `b`\n```", [{"command": "make"}])


def test_a_checklists_text_has_no_variables(home, cli):
    load(home, "- [ ] Costs ${price} (check: `file a contains=${x}`)")
    (home / "a").write_text("${x}")
    [item] = cli("run", ".", "--json").json["items"]
    assert (item["goal"], item["status"]) == ("Costs ${price}", "done")


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ("Nothing to do", r"task.toml:1: PLAN.md has no checklist"),
        ("\n- [ ] A after: `b`\n", r"PLAN.md:2: no item is named `b`"),
        ("- [ ] A name: `x`\n- [ ] B name: `x`\n", r"PLAN.md:2: an earlier item is named `x`"),
        ("- [ ] A\n  - [ ] B after: `a`\n", r"PLAN.md:\d: its order is a cycle"),
        ("- [ ] A (check: pytest -q)", r"PLAN.md:1: put its check in backticks"),
        ("- [ ] A\n- [ ] B check: `file b equal=1`", r"PLAN.md:2: .*did you mean `equals`"),
        ("- [ ] A\n" * 1001, "the limit is 1,000"),
        ("- [ ] A\n- [~] B", r"PLAN.md:2: \[~\] may mean"),
        *(
            (f"- [ ] A\n{line}", "PLAN.md:2: this box begins no item")
            for line in ("-[ ] B", "[ ] B", "- ☐ B", "## [ ] B")
        ),
        ("- [ ] A\n# More\n    - [ ] B", "PLAN.md:3: this box begins no item"),
    ],
    ids=range(13),
)
def test_a_bad_checklist_is_refused_with_its_line(home, plan, error):
    with pytest.raises(perdure.BadInput, match=error):
        load(home, plan)


@pytest.mark.parametrize(
    ("task", "error"),
    [
        (items(a=["b"], b=["c"], c=["a"]), "task.toml:3: item 1: its order is a cycle: a after b after c after a"),
        (items(a=["a"]), "task.toml:3: item 1: its order is a cycle"),
        (items(lexer=[], b=["lexr"]), "task.toml:7: item 2: no item is named `lexr`; did you mean `lexer`?"),
        (items(a=[]) * 2, "task.toml:6: item 2: an earlier item is named `a` too"),
        ('[[item]]\ngoal = "A"', "task.toml:1: item 1: an item needs a `name`"),
        ('[[item]]\nname = "a"\ncheck = 1', "task.toml:3: item 1: an item has no setting `check`"),
        (items(a=[]) + 'program = "x"', "task.toml:5: item 1: an item has no setting `program`; move it to the top"),
        ('[item]\nname = "a"', "write [[item]]"),
        ('backlog = "gone.md"', "task.toml:1: the backlog gone.md is not a file"),
        (items(a=[]) + '[[step]]\nintent = "x"\nrun = "true"', "either steps"),
    ],
    ids=range(10),
)
def test_bad_items_are_refused_with_their_line_before_any_round(home, cli, task, error):
    (home / "task.toml").write_text(task)
    ran = cli("run", ".", "--", "touch", "ran")
    assert ran.code == 2 and error in ran.err and not (home / "ran").exists()
