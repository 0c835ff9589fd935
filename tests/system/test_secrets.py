import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import perdure
from perdure.integrations.importers import import_memories
from perdure.system.screen import own_patterns
from perdure.system.secrets import MASK, StreamMask, mask, mask_value, may_stand_for

# Joined at run time, so that no scanner takes this file for a leak.
KEY = "Zq7" + "x9Lm2" * 7
PEM = f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{KEY}\n{KEY}\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "shape",
    [
        "api_key: {}",
        'export STRIPE_SECRET_KEY="{}"',
        '{{"access_token": "{}"}}',
        '"{{\\"password\\": \\"{}\\"}}"',
        "Authorization: Bearer {}",
        "postgresql://app:{}@db/shop",
        "https://example.com/?token={}&page=2",
        "deploy --password {}",
        "my password is {}",
        "sk-{}",
        "ghp_{}",
        "xoxb-{}",
        "eyJ{0}.{0}.{0}",
        PEM,
    ],
)
def test_credentials_are_masked_whole(shape):
    masked = mask(f"before {shape.format(KEY)} after")
    assert "x9Lm2" not in masked and MASK in masked and masked.startswith("before ") and masked.endswith(" after")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "id 123e4567-e89b-12d3-a456-426614174000",
        "max_tokens=4096 and token_count: 123456789",
        "The secret is patience. Password: required.",
        "The password was changed on 2025-01-01, and the token is 30-day.",
        'curl -H "Authorization: Bearer $TOKEN" --password "$PASSWORD"',
        "token: /run/secrets/token",
        "ask-the-user-before-any-deployment task-management-system-overview",
        "mail me@example.com, see https://example.com:8080/a@b, key=publish-42",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@given(st.lists(st.integers(0, 250), max_size=6))
def test_a_stream_is_masked_however_it_is_cut(cuts):
    text = f"one\napi_key={KEY}\n{PEM}\ntwo"
    stream, places = StreamMask(), [0, *sorted(cuts), len(text)]
    pieces = [stream.feed(text[start:end]) for start, end in zip(places, places[1:], strict=False)]  # noqa: RUF007
    assert "".join(pieces) + stream.finish() == mask(text)


def test_a_key_that_begins_a_line_of_a_json_string_is_masked():
    assert mask(f'{{"out": "a\\nghp_{KEY}"}}') == f'{{"out": "a\\n{MASK}"}}'


def drawn(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def digits(length):
    return drawn(length, string.digits)


def hexadecimal(length):
    return drawn(length, "0123456789abcdef")


@pytest.mark.parametrize(
    "text",
    [
        "apiKey: process.env.SHOP_KEY",
        "token = make_token(user)",
        "password: Optional[str] = None",
        "password = request.form['password']",
        "The secret is base64-encoded",
        "Reset password: POST /api/reset",
        "connect(user=name, password=given)",
        "secret = hashlib.sha256(raw).hexdigest()",
        "if password == other_password2: return",
        "DB_PASSWORD=${{ secrets.DB_PASSWORD }} API_KEY=%API_KEY% TOKEN=$(cat token.txt)",
        "api_key: <your-api-key>, or api_key=YOUR_API_KEY, or sk-" + "x" * 40,
        'password: "This field is required."',
        "private_key: ~/.ssh/id_ed25519, credentials: config/gcp-prod2.json, PWD=/home/ann/shop2",
        "postgres://user:password@localhost/shop",
        "The encryption key is AES-256-GCM, and the token is HS256-signed. Tests pass: 1,204.",
        "| Password | The account's password | required |",
        "mysql -u root -p shop; mysql -P3306; curl -u $USER:$PASS example.com",
        "a line that starts with -----BEGIN PRIVATE" + " KEY----- is PKCS 8",
        "sk-learn-compatible-estimators-2024 re_compile_pattern_cache",
        f"next_page_token={drawn(40)} NextToken: {drawn(60)} ?pageToken={drawn(30)}",
        f"password_hash: {hexadecimal(64)}, password: $2b$12${drawn(53)}, token_id={drawn(24)}",
        f"Idempotency-Key: {drawn(32)}, PUBLIC_KEY={drawn(44)}, key={hexadecimal(32)}",
    ],
)
def test_code_references_placeholders_prose_and_ids_are_stored(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "way",
    [
        "**Password:** {}",
        "**API key:** `{}`",
        "__Token__: {}",
        "<b>Password:</b> <code>{}</code>",
        "<password>{}</password>",
        '<add key="ApiKey" value="{}"/>',
        "DB_PASS={}",
        "SHOP_KEY={} make run",
        "SECRET_KEY_BASE: {}",
        "Server=db;Pwd={};Encrypt=yes",
        "curl -s \\\n  -u ann:{} example.com",
        "mysql -u root -p{} shop",
        "redis-cli -h cache -a {} ping",
        "| Password | {} |",
        "| Host | Password | Owner |\n|---|---|---|\n| db | {} | ann |",
        "- name: DB_PASSWORD\n  value: {}",
        'password: str = "{}"',
        "define('DB_PASSWORD', '{}');",
        "machine example.com login ann password {}",
        "The API key for the staging shop is {}.",
        "API key:\n```\n{}\n```",
        "Ключ — password: {}",
    ],
)
def test_a_random_value_is_masked_after_any_label_in_any_markup(way):
    for value in (drawn(14), hexadecimal(32), drawn(9) + "#!" + drawn(5), drawn(300)[: 150 if "'" in way else None]):
        assert mask(way.format(value)) == way.format(MASK)


@pytest.mark.parametrize("way", ["password={}", 'password = "{}"', "redis://app:{}@cache", '{{"password": "{}"}}'])
def test_a_password_that_a_person_chose_is_masked(way):
    for value in ("sword" + "fish", "Summer" + "2024!"):
        assert mask(way.format(value)) == way.format(MASK)


@pytest.mark.parametrize(
    "key",
    [
        *(prefix + drawn(64) for prefix in ("gsk_", "xai-", "pplx-", "r8_", "ntn_", "lin_api_", "whsec_", "hvs.")),
        *(prefix + hexadecimal(64) for prefix in ("dop_v1_", "shpat_", "sbp_", "sk-or-v1-", "sntryu_")),
        f"SG.{drawn(22)}.{drawn(43)}",
        f"{digits(10)}:AA{drawn(33)}",
        f"{hexadecimal(32)}-us14",
        f"hooks.slack.com/services/T{digits(9)}/B{digits(10)}/{drawn(24)}",
        f"discord.com/api/webhooks/{digits(18)}/{drawn(68)}",
    ],
    ids=lambda key: key[:6],
)
def test_a_providers_key_needs_no_label(key):
    assert mask(f"Use ({key}) there.") == f"Use ({MASK}) there."


@pytest.mark.parametrize(
    "text", ['{"user":"ann","password":null}', '{ "token": true,\n "secret": {"a": 1.50}, "password": [] }']
)
def test_json_with_no_credential_is_unchanged(text):
    assert mask(text) == text and mask_value({"arguments": text}) == {"arguments": text}


def test_json_text_is_masked_inside_its_strings():
    def document(hidden, pem, pin):
        inner = json.dumps({"password": hidden, "note": f'say "hi"\ntoken={hidden}'})
        pair = {"name": "DB_PASSWORD", "value": hidden}
        return {"arguments": inner, "env": [pair], "cut": pem, "passcode": pin, "name": "é", "n": 1}

    given = document(KEY, PEM[:90], 830172)
    assert mask(json.dumps(given, indent=1)) == json.dumps(document(MASK, MASK, MASK), indent=1)
    assert mask_value(given) == document(MASK, MASK, 830172)


def test_masked_names_do_not_replace_each_other():
    assert list(mask_value({f"ghp_{drawn(36)}": 1, f"ghp_{drawn(37)}": 2}).values()) == [1, 2]


PIECES = ["password", "token", "=", ": ", '"', "'", "\\", "\n", " ", "|", "**", ",", "{", "}", KEY, "sk-", PEM[:70]]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_json_stays_json_and_what_was_masked_is_not_refused(text):
    masked = mask(json.dumps([text, {"a": text}]))
    assert json.loads(masked) == [mask(text), {"a": mask(text)}]
    assert mask(masked) == masked


@pytest.fixture
def opened_with(home, monkeypatch):
    monkeypatch.setattr(own_patterns, "by_store", {})

    def opened(settings):
        (store := home / "own" / ".perdure").mkdir(parents=True)
        (store / "settings.toml").write_text(settings)
        return perdure.open("a", store=store, embedder=None)

    return opened


def test_the_operator_adds_and_allows_patterns(opened_with):
    with opened_with("[screen]\nadd = ['acme-\\d{6}']\nallow = ['sk_test_\\w+']") as agent:
        allowed = f"sk_test_{drawn(24)}"
        assert allowed in agent.remember(f"The sandbox has api_key={allowed}", key="api_key", value=allowed).text
        for text in ("Use acme-204817", f"Use {allowed} and sk_live_{drawn(24)}"):
            with pytest.raises(perdure.SecretRefused):
                agent.remember(text)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("[screen]\nadd = ['a', '(b']", "pattern 2 of `add` in .screen. is not a valid regular expression"),
        ("[screen]\nadd = ['a*']", "matches empty text"),
        ("[screen]\nallow = 'a'", "must be a list"),
        ("[screen]\nalow = []", "allow"),
        ("screen = 1", "must be a section"),
    ],
)
def test_a_bad_pattern_is_named_with_its_file(opened_with, settings, said):
    with pytest.raises(perdure.BadInput, match=f"settings.toml: .*{said}"):
        opened_with(settings)


def test_an_import_and_a_chat_lose_only_the_credential(agent, home):
    block = "The shop deploys from main. " * 170 + "**Password:** {} opens staging."
    (home / "rows.jsonl").write_text(json.dumps({"text": block.format(KEY), "metadata": {"token": KEY}}))
    report = import_memories(agent, home / "rows.jsonl")
    (memory,) = agent.memories()
    assert (report.rejected, memory.text, memory.meta["token"]) == ((), block.format(MASK), MASK)
    (turn,) = agent.add_messages([{"role": "user", "content": f"Set DB_PASS={KEY} and restart"}], thread="t")
    assert turn.text == f"Set DB_PASS={MASK} and restart"


@pytest.mark.parametrize(
    "shape",
    [
        "password: |\n  {}",
        "Password:\xa0{}",
        "> Password:\n> {}",
        "&quot;password&quot;:&quot;{}&quot;",
        "\x1b[1mPassword:\x1b[0m {}",
        "CREATE USER ann IDENTIFIED BY '{}';",
        'password = """{}"""',
        "api_key=SecretStr('{}')",
        '$password = ConvertTo-SecureString "{}"',
        "Password: «{}»",
        "ghs_12345_eyJ{0}.{0}.{0}",
        "corp-glpat-{}",
        "https://discord.com/api/v10/webhooks/123456789123456789/{0}{0}",
        *(prefix + "{0}{0}" for prefix in ("cfut_", "vcp_", "xwfp-", "sk_org_", "AQ.Ab", "glsoat-", "dp.scim.")),
    ],
)
def test_rarer_markup_and_newer_formats_are_masked(shape):
    masked = mask(shape.format(KEY))
    assert "x9Lm2" not in masked and mask(masked) == masked


@pytest.mark.parametrize("text", ["password: bcrypt(12)", "password: argon2id", "password: z.string().min(8)"])
def test_a_schema_or_a_hash_function_is_no_password(text):
    assert mask(text) == text


def test_masked_text_is_known_again_under_another_screen():
    assert may_stand_for(f"login -p {MASK} now", "login -p f(x) now") and may_stand_for(f"a '{MASK}'", "a 'b c'")
    assert not may_stand_for(f"login -p {MASK}", "login -p x; rm y") and not may_stand_for("login", "logout")


@pytest.mark.parametrize("after", ["，请保存", "を使ってください", "ünd so"])
def test_a_credential_that_runs_on_into_other_letters_is_masked(after):
    value = "".join(f"{n}{letter}" for n, letter in enumerate("qzwkjxvbn"))
    assert value not in mask(f"token={value}{after}")
