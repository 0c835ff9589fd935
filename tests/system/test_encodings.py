"""Bytes into text: every reader gives one answer, and names what it cannot read."""

import pytest

import perdure
from perdure.checks import File
from perdure.integrations.importers import import_memories
from perdure.integrations.importers.source import SAMPLE_BYTES
from perdure.system import settings
from perdure.system.text import decode, legible

from support import libraries_in, python

RELEASED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
FOREIGN = [
    ("Привет", "cp1251"),
    ('{"greeting": "Привет", "port": 8080, "host": "localhost"}', "cp1251"),
    ("x = 1\n" * 3000 + "# Привет\n", "cp1251"),
    ("Сервер стоит в подвале", "koi8-r"),
    ("Zażółć gęślą jaźń, bo hasło wygasło", "cp1250"),
    ("Γειά σου κόσμε", "cp1253"),
    ("日本語のテキストです", "shift_jis"),
    ("你好世界，这是中文", "gbk"),
]


@pytest.mark.parametrize("encoding", RELEASED)
def test_the_released_encodings_are_read(encoding):
    texts = ["un café", "Größe: 5 €", "“quoted” – dash…", "À côté, déjà vu, où ça?", "¿Qué año?", "20°C ±1", "“okay”"]
    for text in (*texts, "hyvää päivää", "ação, coração", "total;£5;€6;¥7\n" * 50):
        assert decode(text.encode(encoding)) == text


def test_valid_utf8_is_never_taken_for_another_encoding_and_loads_no_library():
    for text in ("Ã©", "§±×÷¶", "20°C ±1", "# coding: cp1252\né"):
        assert decode(text.encode()) == text
    assert "chardet" not in libraries_in("from perdure.system.text import decode; decode('é'.encode())")


@pytest.mark.parametrize(("text", "encoding"), FOREIGN, ids=range(len(FOREIGN)))
def test_another_encoding_is_named_by_a_check_and_by_an_import(agent, home, text, encoding):
    (home / "a.md").write_bytes(text.encode(encoding))
    assert decode(text.encode(encoding)) is None and decode(text.encode(encoding), encoding) == text
    (evidence,) = agent.remember("It greets", check=File("a.md", contains=text[-4:])).evidence
    assert evidence.outcome == "unreadable" and "Windows-1252" in str(evidence)
    with pytest.raises(perdure.BadInput, match=r"Windows-1252.*--encoding"):
        import_memories(agent, home / "a.md")


def test_the_command_takes_the_encoding_and_a_mark_outranks_it(agent, home, cli):
    (home / "notes").mkdir()
    (home / "notes/a.md").write_bytes("Сервер стоит в подвале".encode("cp1251"))
    (home / "notes/b.md").write_bytes("Ключи лежат на столе".encode("utf-16"))
    assert cli("import", "notes", "--encoding", "cp1251").code == 0
    assert {one.text for one in agent.recall("Сервер Ключи")} == {"Сервер стоит в подвале", "Ключи лежат на столе"}


def test_an_accent_far_into_a_file_is_read(agent, home):
    rows = ['{"text": "Crème brûlée"}\n'.encode(), b"\n" * 200_000, '{"text": "Zoë likes café"}\n'.encode("cp1252")]
    (home / "a.jsonl").write_bytes(b"".join(rows))
    assert import_memories(agent, home / "a.jsonl").added == 2
    assert {one.text for one in agent.recall("Zoë Crème")} == {"Crème brûlée", "Zoë likes café"}


def test_settings_in_another_encoding_are_not_taken_for_empty(home):
    (home / settings.FILE_NAME).write_bytes("# Настройки сервера\n".encode("cp1251"))
    with pytest.raises(perdure.BadInput, match="Windows-1252"), settings.section(home, "model"):
        pass


def test_damage_after_a_mark_is_not_taken_for_another_encoding():
    assert decode(b"\xef\xbb\xbfcaf\xe9 au lait") is None and decode("café".encode("utf-16")[:-1]) is None


@pytest.mark.parametrize("line", [b"ERROR failed\r\n", b"ERROR: failed\n", b"ERROR failed\n"])
def test_a_line_of_bytes_appended_to_utf16_gives_no_verdict(agent, home, line):
    (home / "a.log").write_bytes("started\r\nall is well\r\n".encode("utf-16") + line)
    for check in (File("a.log", contains="ERROR"), File("a.log", matches=r"(?s)\A(?!.*ERROR)")):
        assert agent.remember("The log is read", check=check).evidence[0].outcome == "unreadable"


def test_utf16_whose_bytes_look_like_line_ends_is_read():
    for text in ("你好上海\n我在楼上\n", "ਸਤ ਸ੍ਰੀ ਅਕਾਲ…ਜੀ\n", "કેમ છો"):
        assert decode(text.encode("utf-16")) == text


def test_a_short_compressed_file_is_not_taken_for_utf16():
    assert decode(bytes.fromhex("789c730d0af20f52484bcccc494d010018980410")) is None


def test_the_ascii_of_another_encoding_stays_legible():
    assert legible("# Привет\r\n*.log".encode("cp1251")) == "# ������\n*.log"
    assert legible(b"ab\0cd\0") is None


def test_marks_stay_apart_in_an_ascii_locale(home):
    code = """from perdure.cli import output
output.tolerate_any_text()
for status in ("verified", "unverified", "refuted", "running", "pending", "superseded"):
    output.line(output.badge(status))"""
    printed = python(code, home, {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}).out
    assert [line[0] for line in printed.splitlines()] == ["+", "?", "x", ">", "!", "."]


@pytest.mark.parametrize("encoding", RELEASED)
def test_a_few_characters_are_read_or_named_and_never_garbled(encoding):
    for text in ("café", "Zoë", "41\n", "£5", "5 €", "ok", "{}"):
        assert decode(text.encode(encoding)) == (None if encoding in ("utf-16-le", "utf-16-be") else text)
    for text in ("äöüÄÖÜß", "\x1b[31mcafé\x1b[0m"):
        assert decode(text.encode(encoding)) in ((text, None) if encoding[-2:] in ("le", "be", "52") else (text,))


@pytest.mark.parametrize(
    ("word", "encoding"), [("Нет", "cp1251"), ("Değişiklik", "cp1254"), ("Größe", "cp850"), ("5€", "l9")]
)
def test_a_word_that_passes_for_western_gives_no_verdict(agent, home, word, encoding):
    (home / "a.txt").write_bytes(f"answer: {word}".encode(encoding))
    for check in (File("a.txt", contains=word), File("a.txt", matches=rf"\A(?!.*\b{word})")):
        assert agent.remember("It answers", check=check).evidence[0].outcome == "unreadable"
    (home / "a.txt").write_bytes("réponse: non".encode("cp1252"))
    assert agent.remember("It answers", check=File("a.txt", contains=word)).evidence[0].outcome == "failed"


def test_one_damaged_line_does_not_make_a_file_foreign(agent, home):
    (home / "a.jsonl").write_bytes('{"text": "Сервер стоит в подвале"}\n'.encode() + b'{"text": "a\x81"}\n')
    assert import_memories(agent, home / "a.jsonl").added == 1


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_an_emoji_across_the_end_of_the_sample_is_read(agent, home, encoding):
    lead = '{"text": "Ann smiles '
    gap = SAMPLE_BYTES // 2 - len(lead) - 1 - (encoding == "utf-16")
    (home / "a.jsonl").write_bytes(("\n" * gap + lead + '😀"}\n').encode(encoding))
    assert import_memories(agent, home / "a.jsonl", format="jsonl").added == 1
