"""A fact is current when it is shown, or says that it may not be."""

import json
import os
import shutil
import threading
import time

import pytest

import perdure
from perdure.briefing import upkeep
from perdure.checks import Command, File, Http, register, stamps
from perdure.checks.pool import Pool
from perdure.integrations import frameworks
from perdure.memory import rechecks, writes
from perdure.service import queries

from support import eventually, store_bytes

AMPLE = 60  # seconds; a wake returns as soon as it is done


@pytest.fixture
def port(home, agent):
    (path := home / "port").write_text("5432")
    agent.remember("The database listens on 5432", key="port", check=File("port", equals=5432))
    return path


@pytest.fixture
def settled(monkeypatch):
    """As if each file had been written more than a clock tick before it is read."""
    monkeypatch.setattr(stamps, "is_settled", lambda *_: True)


@pytest.fixture
def opened(monkeypatch):
    names, real = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *more, **named: names.append(str(path)) or real(path, *more, **named))
    return lambda suffix: sum(name.endswith(suffix) for name in names)


@pytest.fixture
def statements(agent, monkeypatch):
    seen, real = [], type(agent._ctx.store).query
    monkeypatch.setattr(type(agent._ctx.store), "query", lambda *given: seen.append(given[1]) or real(*given))
    return seen


@pytest.fixture
def stall():
    """A probe that does not answer until it is let go, if it is in `stall.on`."""
    gate = threading.Event()
    gate.on, gate.values = set(), {}
    register("stalls", lambda name: (name in gate.on and gate.wait(30), gate.values.get(name, 1))[1])
    gate.check = lambda name: {"custom": "stalls", "args": [name], "recheck": True}
    yield gate
    gate.set()


def set_clock(monkeypatch, now):
    monkeypatch.setattr(time, "time", now)


def file_facts(home, agent, count):
    for n in range(count):
        (home / f"{n}.txt").write_text(f"{n}")
    agent.remember_many({"text": f"Note {n}", "key": f"k{n}", "check": File(f"{n}.txt")} for n in range(count))


def line_about(briefing, word):
    (line,) = [line for line in briefing.text.splitlines() if word in line]
    return line


def test_what_is_shown_is_rechecked_before_facts_that_have_waited_longer(home, agent, stall):
    for n in range(30):
        agent.remember(f"Note {n}", check=stall.check(n))
    (home / "version").write_text("1")
    agent.remember("The version", key="version", check=File("version"))
    (home / "version").write_text("2")
    stall.on = set(range(30))
    briefing = agent.wake(recheck_for=0.2)
    assert line_about(briefing, "version is").startswith('- [verified, just now] "version is 2"')
    assert briefing.not_rechecked == 30 and "30 facts not rechecked" in briefing.text
    assert line_about(briefing, '"Note 29"').startswith("- [verified, not rechecked, last checked just now]")


def test_a_slow_probe_starves_nothing_and_has_its_full_time_in_a_recheck(agent, stall):
    for name in ("slow", "quick"):
        agent.remember(name, key=name, check=stall.check(name))
    stall.on, stall.values = {"slow"}, {"slow": 2, "quick": 2}
    assert "not rechecked" in line_about(agent.wake(recheck_for=0.1), '"quick"')
    later = eventually(lambda: "quick is 2" in (briefing := agent.wake(recheck_for=0.1)).text and briefing)
    assert "not rechecked" in line_about(later, '"slow"')
    stall.set()
    assert [one.text for one in agent.recheck()] == ["slow is 2"]


def test_wakes_that_cut_a_probe_off_leave_it_due_and_a_patient_round_waits_for_it(agent, stall, monkeypatch):
    agent.remember("slow", key="slow", check=stall.check("slow"))
    due = queries.upkeep_due_at(agent._ctx, 900, time.time())
    stall.on, stall.values = {"slow"}, {"slow": 2}
    agent.wake(recheck_for=0.05)
    assert queries.upkeep_due_at(agent._ctx, 900, time.time()) == due
    threading.Timer(0.5, stall.set).start()
    assert [one.text for one in upkeep.run(agent._ctx, Pool(0.2, patient=True)).facts.changed] == ["slow is 2"]


def test_a_slow_goal_and_a_slow_host_hold_up_no_other_fact(home, agent, site, stall, port):
    agent.goal("Never", done=[stall.check("goal") | {"equals": 2}])
    site.pages["/slow"] = (200, "1")
    agent.remember("Slow", check=Http(site.url + "/slow"))
    site.pages["/slow"], stall.on = lambda _: stall.wait(30), {"goal"}
    port.write_text("6000")
    assert "port is 6000" in agent.wake(recheck_for=0.1).text


def test_a_fact_whose_command_may_not_run_again_says_so(home, agent):
    (home / "notes").write_text("TODO")
    agent.remember("There is a TODO", check=Command("grep -q TODO notes"))
    agent.goal("Ship", done=[Command("false")])
    (home / "notes").unlink()
    briefing = agent.wake()
    assert line_about(briefing, "There is").startswith("- [verified, not rechecked, last checked just now]")
    assert line_about(briefing, "Ship").startswith("- [active, not rechecked, last checked just now]")
    assert agent.remember(line_about(briefing, "There is")).text == "There is a TODO"  # still known as an echo


def test_a_probe_that_many_facts_share_is_read_once(home, agent, site, opened):
    def publish(**changes):
        body = json.dumps({f"k{n}": n for n in range(250)} | changes)
        site.pages["/all"] = (200, body)
        (home / "all.json").write_text(body)

    publish()
    for check in (lambda n: Http(site.url + "/all", at=f"k{n}"), lambda n: File("all.json", at=f"k{n}", equals=n)):
        kind, count = check(0).kind, 3 if check(0).kind == "http" else 250
        agent.remember_many({"text": f"Note {n}", "key": f"{kind}{n}", "check": check(n)} for n in range(count))
    publish(k1="x" * 70_000)
    site.requests.clear()
    before = opened("all.json")
    assert [one.key for one in agent.recheck()] == ["http1", "file1"]
    assert (len(site.requests), opened("all.json") - before) == (1, 1)


def test_a_first_page_that_was_enough_for_one_fact_is_not_taken_as_whole_for_another(agent, site):
    site.pages["/a"] = (200, '{"name": "x", "items": [1]}', {"Link": '</b>; rel="next"'})
    site.pages["/b"] = (200, '{"name": "x", "items": [2]}')
    for at in ("name", "items"):
        agent.remember(at, key=at, check=Http(site.url + "/a", at=at))
    site.pages["/b"] = (200, '{"name": "x", "items": [3]}')
    assert [one.value for one in agent.recheck()] == [[1, 3]]


def test_remote_probes_run_side_by_side_and_at_most_16_to_a_host(agent, site):
    site.socket.listen(64)
    site.pages |= {f"/{n}": (200, "1") for n in range(20)}
    agent.remember_many({"text": f"Note {n}", "key": f"k{n}", "check": Http(f"{site.url}/{n}")} for n in range(20))
    inside, most, full = [], [], threading.Event()

    def answer(handler):
        inside.append(handler)
        most.append(len(inside))
        if len(inside) == 16:
            threading.Timer(0.05, full.set).start()
        full.wait(8)
        inside.remove(handler)
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n2")

    site.pages = dict.fromkeys(site.pages, answer)
    assert len(agent.recheck()) == 20 and max(most) == 16


def test_a_file_that_is_as_it_was_is_not_read_and_costs_no_write(home, agent, settled, opened, statements):
    file_facts(home, agent, 40)
    before, read = agent.get("k0"), opened(".txt")
    statements.clear()
    assert agent.wake(budget=100, recheck_for=AMPLE).not_rechecked == 0
    assert opened(".txt") == read and len([sql for sql in statements if sql.startswith(("UPDATE", "INSERT"))]) == 1
    after = agent.get("k0")
    assert after.checked_at > before.checked_at and after.evidence[0].at == after.checked_at


def test_unchanged_answers_share_their_writes(agent, stall, statements):
    agent.remember_many({"text": f"Note {n}", "check": stall.check(n)} for n in range(40))
    statements.clear()
    assert agent.recheck() == []
    assert len([sql for sql in statements if sql.startswith(("UPDATE", "INSERT"))]) == 1


@pytest.mark.parametrize("how", ["same size and time", "renamed over", "deleted", "a folder", "another link"])
def test_every_kind_of_edit_is_seen(home, agent, settled, how):
    for name, text in (("a", "1"), ("b", "2")):
        (home / name).write_text(text)
    (path := home / "link").symlink_to("a")
    agent.remember("It", key="it", check=File("link"))
    was = path.stat()
    while (home / "b").stat().st_ctime_ns <= was.st_ctime_ns:
        (home / "b").touch()
    if how == "same size and time":
        path.write_text("2")
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    elif how == "renamed over":
        (home / "b").rename(home / "a")
    else:
        path.unlink()
        {"deleted": bool, "a folder": path.mkdir, "another link": lambda: path.symlink_to("b")}[how]()
    assert [one.changed_from for one in agent.recheck()] == ["1"]


def test_an_edit_that_leaves_the_same_status_within_a_clock_tick_is_seen(home, agent, monkeypatch):
    monkeypatch.setattr(stamps, "_spelled", lambda _: "the same")
    monkeypatch.setattr(time, "time_ns", lambda: (home / "n").stat().st_ctime_ns)
    (home / "n").write_text("1")
    agent.remember("It", key="it", check=File("n"))
    assert agent.recheck() == []
    (home / "n").write_text("2")
    assert [one.text for one in agent.recheck()] == ["it is 2"]


def test_a_file_that_the_kernel_makes_up_is_always_read(agent, settled):
    agent.remember("Reads", key="io", check=File("/proc/self/status"))
    time.sleep(0.001)
    assert len(agent.recheck()) == 1


def test_a_check_that_reads_the_environment_is_not_passed_over(home, agent, settled, monkeypatch):
    (home / "stage").write_text("blue")
    monkeypatch.setenv("STAGE", "blue")
    agent.remember("It is the stage", check=File("stage", equals={"env": "STAGE"}))
    monkeypatch.setenv("STAGE", "green")
    assert [one.status for one in agent.recheck()] == ["refuted"]


def test_a_copy_of_a_project_looks_at_its_own_files(home, agent, settled, port, tmp_path_factory):
    if not (home / ".perdure/store.db").exists():
        return  # a server's store is not copied with the folder
    agent.recheck()
    agent.close()
    shutil.copytree(home, copy := tmp_path_factory.mktemp("copy") / "project")
    (copy / "port").write_text("6000")
    with perdure.open(agent.name, store=copy / ".perdure", embedder=None) as there:
        assert there.get("port", recheck=True).value == "6000"


def test_a_changed_file_that_a_wake_has_no_time_for_is_not_counted_as_checked(home, agent, settled, monkeypatch):
    file_facts(home, agent, 2)
    checked = agent.get("k0").checked_at
    (home / "0.txt").write_text("other")
    with monkeypatch.context() as patch:
        patch.setattr(Pool, "add", lambda *_: None)
        briefing = agent.wake()
    assert "not rechecked" in line_about(briefing, "Note 0") and briefing.not_rechecked == 1
    assert agent.get("k0").checked_at == checked < agent.get("k1").checked_at


def test_get_and_recall_recheck_only_when_asked(agent, port):
    port.write_text("6000")
    assert agent.get("port").value == agent.recall("database listens")[0].value == "5432"
    assert agent.get("port", as_of="2999-01-01", recheck=True).value == "5432"
    (found,) = agent.recall("database listens", recheck=True)
    assert (found.text, found.rechecked, found.changed_from) == ("port is 6000", True, "5432")
    assert agent.get("port") == found and not agent.get("port").rechecked
    port.write_text("7000")
    assert agent.get("port", recheck=True).value == "7000"


def test_a_recall_drops_what_is_refuted_and_doubts_what_rested_on_it(home, agent):
    (home / "flag").touch()
    flag = agent.remember("The flag is up", check=File("flag"))
    agent.remember("So sailing is safe", because=[flag])
    (home / "flag").unlink()
    assert "was refuted" in agent.recall("sailing", recheck=True)[0].doubt
    assert agent.recall("flag", recheck=True) == []


def test_a_recall_that_finds_no_change_writes_nothing(agent, port, statements):
    statements.clear()
    assert agent.recall("database", recheck=True)[0].rechecked
    assert not [sql for sql in statements if sql.startswith(("UPDATE", "INSERT", "BEGIN IMMEDIATE"))]


def test_a_remote_fact_is_read_for_a_reader_only_past_its_freshness(agent, site, monkeypatch):
    site.pages["/v"] = (200, "1")
    agent.remember("The version", key="v", check=Http(site.url + "/v"), fresh_for="1h")
    site.pages["/v"] = (200, "2")
    (told,) = json.loads(frameworks.recall(agent, "version"))
    assert told["caution"] == "not rechecked, last checked just now" and len(site.requests) == 1
    set_clock(monkeypatch, lambda real=time.time: real() + 3700)
    (told,) = json.loads(frameworks.recall(agent, "version"))
    assert told["text"] == "v is 2" and "caution" not in told


@pytest.mark.parametrize("words", [["recall", "database"], ["get", "port"], ["wake"]])
def test_the_commands_show_the_new_value(agent, cli, port, words):
    port.write_text("6000")
    shown = cli(*words, "--agent", agent.name).out
    assert "port is 6000" in shown and "not rechecked" not in shown


def test_a_reader_that_may_not_write_shows_a_changed_fact_as_in_doubt(home, agent, cli, port):
    port.write_text("6000")
    for words in (["status", "--json"], ["memories"], ["why", agent.get("port").id]):
        assert "its check now shows 6000" in cli(*words, "--agent", agent.name).out
    agent.grant((other := perdure.open("other", store=agent.store, embedder=None)).name)
    with other:
        assert other.get("port", recheck=True).doubt == "its check now shows 6000"
        assert "in doubt" in line_about(other.wake(), "5432")
    assert agent.get("port").value == "5432"


@pytest.mark.parametrize("step", [0, -3600, -86_400 * 400])
def test_rechecks_take_turns_whatever_the_clock_does(home, agent, stall, monkeypatch, step):
    for n in range(3):
        agent.remember(f"Note {n}", key=f"k{n}", check=stall.check(n), fresh_for="1d")
    stall.values = {2: "new"}
    frozen = time.time() + step
    set_clock(monkeypatch, lambda: frozen)
    if step:
        assert "last checked on 20" in agent.wake(recheck_for=0).text
        assert queries.upkeep_due_at(agent._ctx, 900, time.time()) == time.time()
    calls, pools = [], []
    register("stalls", lambda name: pools[-1].close() or calls.append(name) or stall.values.get(name, 1))
    for _ in range(3):  # each has time for one probe
        pools.append(Pool(AMPLE))
        upkeep.run(agent._ctx, pools[-1])
    assert sorted(calls) == [0, 1, 2]


def test_the_daemon_has_nothing_due_after_a_sweep(home, agent, settled, monkeypatch):
    file_facts(home, agent, 3)
    set_clock(monkeypatch, lambda real=time.time: real() + 1000)
    assert queries.upkeep_due_at(agent._ctx, 900, time.time()) < time.time()
    upkeep.run(agent._ctx, Pool(AMPLE, patient=True), unless_within=450)
    assert queries.upkeep_due_at(agent._ctx, 900, time.time()) > time.time() + 800


def test_forgetting_a_fact_takes_its_stamp_along(home, agent, settled):
    (home / "pay-of-ann").write_text("85000")
    fact = agent.remember("Pay", key="pay", check=File("pay-of-ann"))
    agent.forget(fact.id)
    assert b"pay-of-ann" not in store_bytes(agent.store)


@pytest.mark.parametrize(
    ("text", "agrees"),
    [
        ("The port is no longer 5432", False),
        ("The port isn’t 5432", False),
        ("It used to be 5432", False),
        ("It moved from 5432 to 6000", False),
        ("It is 6000 instead of 5432", False),
        ("port != 5432", False),
        ("The port is 5432", True),
        ("It is not 80, it is 5432.", True),
        ("It moved from 80 to 5432", True),
        ("It was set to 5432", True),
    ],
)
def test_a_sentence_that_denies_the_value_is_a_rival_which_the_probe_decides(agent, port, text, agrees):
    assert agent.remember(text, key="port").status == ("verified" if agrees else "refuted")
    assert agent.get("port").value == "5432"


@pytest.mark.parametrize(("text", "status"), [("It is no longer 5432", "superseded"), ("It is 5432", "refuted")])
def test_a_claim_about_a_fact_whose_world_has_moved_is_never_verified(agent, port, text, status):
    port.write_text("6000")
    assert (agent.remember(text, key="port").status, agent.get("port").value) == (status, "6000")


def test_a_keys_new_value_costs_nothing_for_what_rested_on_its_old_ones(agent, statements):
    costs, dependents = [], []
    for n in range(30):
        statements.clear()
        premise = agent.remember(f"It is {n}", key="it", value=n)
        dependents.append(agent.remember(f"Because of {n}", because=[premise]))
        costs.append(len(statements))
    assert min(costs[-5:]) == min(costs[2:7])
    agent.remember("Seven again", key="it", value="7")
    assert [one.text for one in dependents if not agent.memory(one.id).doubt] == ["Because of 7"]


def test_interrupted_actions_wait_for_their_checks_together(home, agent, monkeypatch):
    def dies():
        raise KeyboardInterrupt

    for n in range(8):
        with pytest.raises(KeyboardInterrupt):
            agent.act(f"Write {n}", dies, key=f"w{n}", expect=[File(f"{n}", within=0.2)])
    slept, real = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: slept.append(seconds) or real(seconds))
    agent.wake()
    assert [one.status for one in agent.actions()] == ["refuted"] * 8 and sum(slept) <= 0.3


def test_a_reader_whose_change_another_stored_first_shows_the_new_value(agent, port, monkeypatch):
    port.write_text("6000")
    real = Pool.add

    def after_the_other(*given):
        monkeypatch.setattr(Pool, "add", real)
        with perdure.open(agent.name, store=agent.store, embedder=None) as other:
            other.recheck()
        real(*given)

    monkeypatch.setattr(Pool, "add", after_the_other)
    found = agent.get("port", recheck=True)
    assert (found.value, found.rechecked, found.doubt) == ("6000", True, None)


def test_a_shared_reading_does_not_undo_what_was_learnt_after_it(home, agent):
    (path := home / "both.json").write_text('{"a": 1, "b": 1}')
    agent.remember("A", key="a", check=File("both.json", at="a"))
    with rechecks.Round(agent._ctx, Pool()) as this:
        this.take([writes.own(agent._ctx, agent.get("a"))], by_stamp=False)
        path.write_text('{"a": 1, "b": 2}')
        later = agent.remember("B", key="b", check=File("both.json", at="b"))
        this.take([writes.own(agent._ctx, later)], by_stamp=False)
    assert agent.get("b").value == 2 and not this.public(writes.own(agent._ctx, later)).doubt


def test_a_proof_shows_what_is_there_now_when_its_check_still_holds(home, agent, cli):
    (home / "c.json").write_text('{"port": 5432}')
    agent.remember("The config has a port", check=File("c.json", at="port"))
    (home / "c.json").write_text('{"port": 6000}')
    assert "showed 6000" in cli("memories", "--agent", agent.name).out
    assert "showed 6000" in agent.recall("config", recheck=True)[0].proof
    assert "showed 6000" in agent.recall("config")[0].proof


def test_a_reader_that_may_not_write_doubts_what_rests_on_a_changed_fact(agent, cli, port):
    pool = agent.remember("So the pool is right", because=[agent.get("port")])
    agent.tell("So leave it alone", because=[pool])
    port.write_text("6000")
    assert cli("memories", "--agent", agent.name).out.count("which is in doubt") == 2


def test_repeating_a_fact_rechecks_it_or_says_that_it_did_not(home, agent, port):
    agent.remember("It runs", check=Command("true"))
    assert frameworks.remember(agent, "It runs", None).startswith("On record as verified, not rechecked")
    assert agent.remember("The database listens on 5432").rechecked
    port.write_text("6000")
    assert agent.remember("The database listens on 5432").status == "superseded"


def test_a_folder_is_judged_for_each_check_that_shares_it(home, agent):
    (home / "x").write_text("hello")
    agent.remember("It greets", check=File("x", contains="hello"))
    agent.remember("It is there", check=File("x", exists=True))
    (home / "x").unlink()
    (home / "x").mkdir()
    assert [one.text for one in agent.recheck()] == ["It greets"]


def test_a_fact_that_was_checked_in_the_future_is_shown_as_checked_now(home, agent, settled, monkeypatch):
    with monkeypatch.context() as patch:
        set_clock(patch, lambda real=time.time: real() + 30 * 86_400)
        file_facts(home, agent, 1)
    assert line_about(agent.wake(), "Note 0").startswith("- [verified, just now]")


def test_the_command_recheck_names_what_it_could_not_read(agent, cli, site):
    site.pages["/v"] = (200, "1")
    agent.remember("The version", key="v", check=Http(site.url + "/v"))
    site.pages["/v"] = (503, "")
    shown = cli("recheck", "--agent", agent.name).out
    assert "1 fact not rechecked" in shown and "503" in shown and "Nothing changed" not in shown
