import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.system.secrets import MASK, StreamMask, mask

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
