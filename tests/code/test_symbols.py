"""Definitions and their fingerprints, in each language."""

import pytest

import perdure
from perdure.checks import Symbol
from perdure.code import symbols

# For each: the file, a name in it, the same laid out otherwise, and the text whose change is a change of that symbol.
CASES = {
    "a.py": (
        "class A:\n  @cached\n  def m(self, a='x'):\n    return a, 1\n  def n(self): pass\n",
        "A.m",
        '# top\nimport os\nclass A:\n    @cached\n    def m(\n        self,\n        a="x",\n    ):  # why\n'
        '        """Words."""\n        return (a, (1))\n    def n(self): return 2\n',
        ["cached", "'x'", "a, 1"],
    ),
    "a.js": (
        "class A { m(a) { return [a].map(x => x + 'one') } }\n",
        "A.m",
        '// top\nclass A {\n  /** Words. */\n  m(a) {\n    return [a].map((x) => x + "one");\n  }\n}\n',
        ["one"],
    ),
    "b.js": ("exports.f = function () { return 1 }\n", "f", "exports.f = function () {\n  return 1;\n};\n", ["1"]),
    "a.ts": (
        "export const f = async (a: number): Promise<number> => a * 2\n",
        "f",
        "export const f = async (\n  a: number,\n): Promise<number> => a * 2;\nexport interface I { m(): void }\n",
        ["a: number", "2"],
    ),
    "a.tsx": (
        "function V() { return <p>Hi there</p> }\n",
        "V",
        "function V() {\n  return (\n    <p>\n      Hi there\n    </p>\n  );\n}\n",
        ["Hi"],
    ),
    "a.go": (
        'package p\nfunc (s *S[T]) M() string { return "a" }\n',
        "S.M",
        'package p\n\n// M is.\nfunc (s *S[T]) M() string {\n\treturn "a" // why\n}\n\nfunc M() {}\n',
        ['"a"'],
    ),
    "a.rs": (
        "impl<T> Tr for S<T> { #[inline] fn m(&self) -> u8 { f(1) } }\n",
        "S::m",
        "impl<T> Tr for S<T> {\n    /// Words.\n    #[inline]\n    fn m(&self) -> u8 {\n        f(1,)\n    }\n}\n",
        ["inline", "f(1)"],
    ),
    "A.java": (
        "class A { int m(int a) { return 1; } int m() { return 2; } static class B { void m() {} } }",
        "A.m",
        "class A {\n  /** Words. */\n  int m(int a) {\n    return 1;\n  }\n  int m() { return 2; }\n}\n",
        ["1", "2"],
    ),
    "a.c": (
        "static int *f(int a) { return g(1); }\n",
        "f",
        "/* x */\nstatic int *\nf(int a)\n{\n\treturn g(1);\n}\n",
        ["1"],
    ),
    "a.cs": (
        "class A { int M() { return 1; } }",
        "A.M",
        "class A\n{\n  // x\n  int M()\n  {\n    return 1;\n  }\n}",
        ["1"],
    ),
    "a.rb": (
        "class A\n  def m\n    1\n  end\nend\n",
        "A#m",
        "class A\n  # x\n  def m\n\n    1 # y\n  end\nend\n",
        ["1"],
    ),
}


@pytest.mark.parametrize("path", CASES)
def test_comments_and_layout_do_not_count_and_all_else_does(home, agent, path):
    text, name, laid_out, parts = CASES[path]

    def digest(source):
        (home / path).write_text(source)
        (seen,) = agent.act("Look", None, expect=Symbol(path, name=name)).evidence
        assert seen.outcome == "held", seen
        return seen.digest

    assert digest(text) == digest(laid_out)
    changed = [
        text.replace(part, part[:-1] + "7" + part[-1] if part[-1] in "'\")" else part + "7", 1) for part in parts
    ]
    assert len({digest(one) for one in [text, *changed]}) == len(parts) + 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("f((a, b))", "f(a, b)"),
        ("(a,)", "(a)"),
        ("(a + b) * c", "a + b * c"),
        ("'a b'", "'a  b'"),
        ("b'a'", "'a'"),
        ("'a\\nb'", "'a\\nc'"),
    ],
)
def test_what_only_looks_like_layout_counts(one, other):
    assert symbols.parse("a.py", f"x = {one}\n").fingerprint != symbols.parse("a.py", f"x = {other}\n").fingerprint


def test_a_symbol_that_is_absent_fails_and_a_file_that_does_not_parse_is_unreadable(home, agent):
    def status(source, name="parse", **options):
        (home / "m.py").write_text(source)
        return agent.act("Look", None, expect=Symbol("m.py", name=name, **options)).status

    assert status("def parse(): return 1\ndef other(): return 2", contains="return 1") == "verified"
    assert status("def parse(): return 1\ndef other(): return 2", contains="return 2") == "refuted"
    assert status("# def parse(): pass\nparse_all = 1") == "refuted"
    assert status("def pars(:\n  x = (1\n", exists=False) == "unknown"
    assert status("class A:\n  def m(s): pass\nclass B:\n  def m(s): pass", name="m") == "unknown"


@pytest.mark.parametrize("line", ["symbol m.py", "symbol notes.txt name=a", "symbol m.py name=a at=b"])
def test_a_symbol_check_that_could_never_hold_is_refused(line):
    with pytest.raises(perdure.BadInput, match="a symbol check"):
        perdure.checks.parse(line)


@pytest.mark.parametrize(
    ("path", "one", "other"),
    [
        ("a.js", "const x = 1", "let x = 1"),
        ("a.ts", "export const x = () => 1", "const x = () => 1"),
        ("a.go", "package a\nconst (\nA = iota\nx\n)", "package a\nconst (\nA = iota\nB\nx\n)"),
        ("a.c", "static const int x = 1;", "static const long x = 1;"),
        ("a.c", "#define x 1", "#define x 2"),
        ("E.java", "enum E { x(1), y(2) }", "enum E { x(3), y(2) }"),
        ("a.rs", "enum E { x(u8) }", "enum E { x(u16) }"),
    ],
)
def test_a_constant_is_a_symbol_with_all_that_declares_it(path, one, other):
    sources = [symbols.parse(path, f"{text}\n") for text in (one, other)]
    assert len({source.definitions[source.named("x")[0]].fingerprint() for source in sources}) == 2


def test_a_method_does_not_stand_in_for_a_function_of_its_name(home, agent):
    method = "class Parser:\n    def parse(self): pass\n"
    (home / "m.py").write_text(f"def parse(): pass\n{method}")
    memory = agent.remember("m.py has a function parse", check=Symbol("m.py", name="parse"))
    (home / "m.py").write_text(method)
    assert "only Parser.parse" in agent.recall("parse", recheck=True)[0].doubt
    agent.wake()
    assert "only Parser.parse" in agent.memory(memory.id).doubt
    for options in ({}, {"exists": False}):
        assert agent.goal(f"So it is: {options}", done=Symbol("m.py", name="parse", **options)).status == "active"


def test_a_keyed_belief_that_a_symbol_is_there_outlasts_a_change_in_it(home, agent):
    (home / "m.py").write_text("def parse(): return 1")
    agent.remember("parse() lives in m.py", key="parse", check=Symbol("m.py", name="parse"))
    (home / "m.py").write_text("def parse(): return 22")
    agent.wake()
    assert (agent.get("parse").text, agent.get("parse").status) == ("parse() lives in m.py", "verified")
