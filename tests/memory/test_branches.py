"""Memories across git's branches, and keyed beliefs about a part of a file."""

import pytest

import perdure
from perdure.checks import File

from repositories import commit, git, start

PARSE = "def parse(text):\n    return text\n"


@pytest.fixture
def repo(home):
    start(home, {"m.py": PARSE, "db.toml": "port = 5432\n"})
    return home


def lives_in(agent, name, **more):
    return agent.remember(f"parse() lives in {name}", key="parse", check=File(name, contains="def parse("), **more)


def after_a_wake(agent, memory):
    agent.wake()
    return agent.memory(memory.id)


def test_records_carry_their_branch_commit_and_session(repo, monkeypatch):
    monkeypatch.setenv("PERDURE_SESSION", "s-1")
    with perdure.open("default", store=repo / ".perdure", embedder=None) as agent:
        first = agent.remember("One")
        assert (first.branch, first.commit, first.session) == ("main", git(repo, "rev-parse", "HEAD"), "s-1")
        git(repo, "switch", "-qc", "topic/x")
        git(repo, "pack-refs", "--all")
        assert agent.remember("Two").branch == "topic/x"
        head = commit(repo)
        action = agent.act("Write", lambda: (repo / "f").write_text("1"), expect=File("f", fact="f"))
        assert (action.branch, action.commit, action.session) == ("topic/x", head, "s-1")
        assert agent.get("f").commit == head
        for record in (action, agent.get("f")):
            assert f"made in: branch topic/x, commit {head[:10]}, session s-1" in str(agent.why(record.id))
        git(repo, "switch", "-q", "--detach")
        assert ((three := agent.remember("Three")).branch, three.commit) == (None, head)
        assert agent.memory(first.id).branch == "main"


@pytest.mark.parametrize("dot_git", [None, "gitdir: nowhere", "\0\udcff"])
def test_without_a_repository_there_is_no_branch(home, dot_git):
    if dot_git:
        (home / ".git").write_text(dot_git, errors="surrogateescape")
    with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
        (home / "f").write_text("1")
        fact = agent.remember("There is an f", check=File("f"))
        assert (fact.status, fact.branch, fact.commit) == ("verified", None, None)
        (home / "f").unlink()
        assert after_a_wake(agent, fact).status == "refuted"


def test_a_shallow_clone_without_the_git_program(repo, tmp_path, monkeypatch):
    git(tmp_path, "clone", "-q", "--depth", "1", repo.as_uri(), "clone")
    head = commit(tmp_path / "clone", {".gitignore": "*.log\n"})
    monkeypatch.setenv("PATH", "")
    with perdure.open("default", store=tmp_path / "clone/.perdure", embedder=None) as agent:
        assert agent.remember("One").commit == head
        assert agent.checkpoint().files == 3


@pytest.mark.parametrize("key", [None, "cache"])
@pytest.mark.parametrize("elsewhere", [["main"], ["--detach", "main"]])
def test_a_fact_comes_back_with_its_branch(repo, agent, key, elsewhere):
    git(repo, "switch", "-qc", "topic")
    commit(repo, {"cache.py": "import redis\n"})
    check = File("cache.py", contains="redis")
    fact = agent.remember("The cache is in Redis", key=key, check=check)
    plan = agent.remember("Redis must be running", because=[fact.id])
    git(repo, "switch", "-q", *elsewhere)
    assert "from the branch topic" in after_a_wake(agent, fact).doubt
    assert agent.memory(plan.id).doubt
    assert agent.remember("The cache is in Redis", key=key, check=check).status == "refuted"
    git(repo, "switch", "-q", "topic")
    assert ((back := after_a_wake(agent, fact)).status, back.doubt) == ("verified", None)
    assert agent.memory(plan.id).doubt is None
    (repo / "cache.py").write_text("import valkey\n")
    assert after_a_wake(agent, fact).status == "refuted"


def test_any_branch_refutes_a_fact_whose_own_is_gone(repo, agent):
    git(repo, "switch", "-qc", "topic")
    commit(repo, {"cache.py": "import redis\n"})
    fact = agent.remember("The cache is in Redis", check=File("cache.py"))
    git(repo, "switch", "-q", "main")
    git(repo, "pack-refs", "--all")
    assert after_a_wake(agent, fact).status == "verified"
    git(repo, "branch", "-D", "topic")
    assert after_a_wake(agent, fact).status == "refuted"


def test_a_file_outside_the_repository_follows_no_branch(repo, agent, tmp_path):
    (tmp_path / "flag").write_text("on")
    fact = agent.remember("The flag is on", check=File(tmp_path / "flag", equals="on"))
    git(repo, "switch", "-qc", "topic")
    (tmp_path / "flag").write_text("off")
    assert after_a_wake(agent, fact).status == "refuted"


def test_a_key_has_each_branchs_value_and_gets_its_sentence_back(repo, agent):
    fact = agent.remember("The database is on 5432", key="port", check=File("db.toml", at="port", equals=5432))
    plan = agent.remember("The firewall needs no change", because=[fact.id])
    git(repo, "switch", "-qc", "topic")
    commit(repo, {"db.toml": "port = 6432\n"})
    for _ in range(2):
        git(repo, "switch", "-q", "topic")
        assert ((now := agent.get("port", recheck=True)).value, now.branch) == (6432, "topic")
        git(repo, "switch", "-q", "main")
        assert ((now := agent.get("port", recheck=True)).text, now.value, now.doubt) == (fact.text, 5432, None)
        assert agent.memory(plan.id).doubt is None


def test_a_rebase_under_way_refutes_and_replaces_nothing(repo, agent):
    git(repo, "switch", "-qc", "topic")
    commit(repo, {"VERSION": "2\n"})
    keyed = agent.remember("The version is 2", key="version", check=File("VERSION", equals=2))
    plain = agent.remember("Version 2 is next", check=File("VERSION", equals=2))
    git(repo, "switch", "-q", "main")
    commit(repo, {"VERSION": "3\n"})
    git(repo, "rebase", "main", "topic", check=False)
    assert all("a rebase is under way" in after_a_wake(agent, one).doubt for one in (keyed, plain))
    git(repo, "rebase", "--abort")
    assert [((now := after_a_wake(agent, one)).status, now.doubt) for one in (keyed, plain)] == [("verified", None)] * 2


@pytest.mark.parametrize("value", [None, "m.py"])
def test_a_belief_about_a_part_holds_while_its_check_does(repo, agent, value):
    belief = lives_in(agent, "m.py", value=value)
    (repo / "m.py").write_text("import os\n" + PARSE)
    assert agent.recheck() == []
    assert lives_in(agent, "m.py", value=value).id == belief.id
    assert agent.remember("No lex()", key="parse", check=File("m.py", contains="def lex(")).status == "refuted"
    assert ((now := agent.get("parse", recheck=True)).id, now.status, now.value) == (belief.id, "verified", None)
    (repo / "m.py").write_text("import os\n")
    assert agent.get("parse", recheck=True) is None
    assert agent.memory(belief.id).status == "refuted"


def test_a_belief_moves_to_another_file_only_once_it_has_left_the_first(repo, agent):
    assert (lives_in(agent, "db.toml").status, agent.get("parse")) == ("refuted", None)
    first = lives_in(agent, "m.py")
    (repo / "n.py").write_text(PARSE)
    assert lives_in(agent, "n.py").status == "refuted"
    (repo / "m.py").write_text("")
    moved = lives_in(agent, "n.py")
    assert (moved.status, agent.get("parse").id, agent.memory(first.id).status) == ("verified", moved.id, "superseded")


def test_a_bare_repeat_does_not_save_a_belief_whose_check_fails(repo, agent):
    belief = lives_in(agent, "m.py")
    (repo / "m.py").write_text("")
    assert agent.remember(belief.text, key="parse").status == "refuted"
    assert agent.get("parse") is None


def test_a_belief_that_moved_on_a_branch_is_each_branchs_own(repo, agent):
    lives_in(agent, "m.py")
    git(repo, "switch", "-qc", "topic")
    git(repo, "mv", "m.py", "n.py")
    commit(repo)
    lives_in(agent, "n.py")
    for branch, name in [("main", "m.py"), ("topic", "n.py")] * 2:
        git(repo, "switch", "-q", branch)
        assert ((now := agent.get("parse", recheck=True)).text, now.doubt) == (f"parse() lives in {name}", None)


def test_a_retracted_belief_does_not_come_back_with_its_branch(repo, agent):
    lives_in(agent, "m.py")
    git(repo, "switch", "-qc", "topic")
    git(repo, "mv", "m.py", "n.py")
    commit(repo)
    lives_in(agent, "n.py")
    git(repo, "switch", "-q", "main")
    agent.retract(agent.get("parse", recheck=True).id)
    git(repo, "switch", "-q", "topic")
    moved = lives_in(agent, "n.py")
    git(repo, "switch", "-q", "main")
    assert ((now := agent.get("parse", recheck=True)).id, bool(now.doubt)) == (moved.id, True)
