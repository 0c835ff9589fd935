"""Credentials that need no label: providers' keys, webhooks and private keys, known by how they begin."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from perdure.system.screen import Span

_ALNUM, _HEX, _URL, _BASE64 = "[A-Za-z0-9]", "[0-9a-f]", r"[\w-]", "[A-Za-z0-9+/=]"
_GITLAB = _URL + r"{20,}(?:\.\w{2}\.\w{9})?"

# Who issues it, the prefixes, and what follows them. Lengths are lower bounds, since providers lengthen their keys.
FORMATS = (
    ("1Password", "ops_eyJ", r"[\w+/=-]{40,}"),
    ("age", "AGE-SECRET-KEY-1", "[0-9A-Z]{50,}"),
    ("Airtable", "pat", rf"{_ALNUM}{{14}}\.{_HEX}{{64}}"),
    ("Alibaba Cloud", "LTAI", rf"{_ALNUM}{{16,20}}\b"),
    ("Anthropic, OpenAI, OpenRouter, DeepSeek", "sk-", _URL + "{20,}"),
    ("Atlassian", "ATATT3 ATCTT3", r"[\w=-]{40,}"),
    ("AWS", "AKIA ASIA", r"[0-9A-Z]{16}\b"),
    ("AWS Bedrock", "ABSK bedrock-api-key-", _BASE64 + "{100,}"),
    ("Brevo", "xkeysib- xsmtpsib-", _URL + "{64,}"),
    ("Buildkite", "bkua_", _ALNUM + "{40,}"),
    ("Cerebras", "csk-", _ALNUM + "{40,}"),
    ("CircleCI", "CCIPAT_ CCIPRJ_", r"\w{40,}"),
    ("Cloudflare", "cfk_ cfut_ cfat_ cfast_", _ALNUM + "{40,}"),
    ("Databricks", "dapi", _HEX + r"{32}(?:-\d)?"),
    ("DigitalOcean", "dop_v1_ doo_v1_ dor_v1_", _HEX + "{64,}"),
    ("Docker Hub", "dckr_pat_ dckr_oat_", _URL + "{24,}"),
    ("Doppler", "dp.pt. dp.st. dp.sa. dp.said. dp.ct. dp.scim. dp.audit.", rf"(?:[\w-]{{1,35}}\.)?{_ALNUM}{{40,}}"),
    ("Dropbox", "sl.u. sl.", _URL + "{100,}"),
    ("Figma", "figd_", _URL + "{36,}"),
    ("Fly.io", "fm2_ fo1_", r"[\w+/=-]{40,}"),
    ("GitHub", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    ("GitHub Apps", "ghs_", r"\d{1,12}_eyJ[\w-]++\.[\w-]++\.[\w-]+"),
    ("GitLab", "glpat- gldt- glrt- glrtr- glptt- glcbt- gloas-", _GITLAB),
    ("GitLab", "glft- glimt- glagent- glwt- glsoat- glffct-", _GITLAB),
    ("Google", "AIza AQ.Ab", _URL + "{30,}"),
    ("Google OAuth", "GOCSPX- ya29. ya29.c.", _URL + "{24,}"),
    ("Grafana", "glsa_ glc_", r"[\w+/=]{32,}"),
    ("Groq", "gsk_", _ALNUM + "{40,}"),
    ("HashiCorp Vault", "hvs. hvb. hvr.", _URL + "{24,}"),
    ("Heroku", "HRKU-", _URL + "{36,}"),
    ("HubSpot", "pat-na1- pat-na2- pat-eu1-", "[0-9a-f-]{36}"),
    ("Hugging Face", "hf_", _ALNUM + "{30,}"),
    ("JSON Web Token", "eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    ("JFrog Artifactory", "AKCp", _ALNUM + "{60,}"),
    ("LangSmith", "lsv2_pt_ lsv2_sk_", r"\w{32,}"),
    ("Linear", "lin_api_ lin_oauth_", _ALNUM + "{32,}"),
    ("Mailgun", "key-", _HEX + r"{32}\b"),
    ("Mapbox", "sk.eyJ", r"[\w-]{20,}+\.[\w-]{20,}"),
    ("Neon", "napi_", _ALNUM + "{48,}"),
    ("Netlify", "nfp_ nfc_ nfo_", _ALNUM + "{32,}"),
    ("New Relic", "NRAK-", "[0-9A-Z]{27,}"),
    ("Notion", "ntn_ secret_", _ALNUM + "{40,}"),
    ("npm", "npm_", _ALNUM + "{30,}"),
    ("NVIDIA", "nvapi-", _URL + "{40,}"),
    ("perdure", "perdure_", _HEX + "{64}"),
    ("Perplexity", "pplx-", _ALNUM + "{40,}"),
    ("Pinecone", "pcsk_", r"\w{40,}"),
    ("PlanetScale", "pscale_tkn_ pscale_pw_ pscale_oauth_", _URL + "{32,}"),
    ("PostHog", "phx_", _ALNUM + "{40,}"),
    ("Postman", "PMAK-", "[0-9a-f-]{50,}"),
    ("Pulumi", "pul-", _HEX + "{40,}"),
    ("PyPI", "pypi-AgE", _URL + "{50,}"),
    ("Render", "rnd_", _ALNUM + "{24,}"),
    ("Replicate", "r8_", _ALNUM + "{32,}"),
    ("Resend", "re_", rf"{_ALNUM}{{8}}_{_ALNUM}{{24}}\b"),
    ("RubyGems", "rubygems_", _HEX + "{48,}"),
    ("SendGrid", "SG.", r"[\w-]{20,}+\.[\w-]{40,}"),
    ("Sentry", "sntrys_ sntryu_", r"[\w+/=]{40,}"),
    ("Shopify", "shpat_ shpca_ shppa_ shpss_", "[0-9a-fA-F]{32,}"),
    ("Slack", "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp- xwfp-", _URL + "{10,}"),
    ("SonarQube", "squ_ sqa_ sqp_", _HEX + "{40,}"),
    ("Square", "sq0atp- sq0csp-", _URL + "{22,}"),
    ("Stripe", "sk_live_ sk_test_ rk_live_ rk_test_", r"\w{10,}"),
    ("Stripe organisations", "sk_org_", r"\w{32,}"),
    ("Stripe and Svix signing", "whsec_", _BASE64 + "{24,}"),
    ("Supabase", "sbp_ sb_secret_", _URL + "{30,}"),
    ("Tailscale", "tskey-", _URL + "{24,}"),
    ("Tavily", "tvly-", _URL + "{28,}"),
    ("Vercel", "vcp_ vci_ vca_ vcr_ vck_", _ALNUM + "{24,}"),
    ("xAI", "xai-", _ALNUM + "{60,}"),
    ("Discord webhook", "discord.com/api/ discordapp.com/api/", r"(?:v\d\d?/)?webhooks/\d{15,22}/[\w-]{40,}"),
    ("Slack webhook", "hooks.slack.com/", r"(?:services|workflows|triggers)/[\w/]{30,}"),
    ("Teams webhook", "webhook.office.com/webhookb2/", r"[\w@/-]{80,}"),
    ("Zapier webhook", "hooks.zapier.com/hooks/catch/", r"\d{4,12}/\w{5,}"),
)
# These have their mark in the middle: who issues it, the mark, and the whole.
MARKED = (
    ("Azure AD", "Q~", r"[\w~.-]{3}\dQ~[\w~.-]{31,34}"),
    ("GitLab, after an instance's own prefix", "-glpat-", _ALNUM + "{1,20}-glpat-" + _GITLAB),
    ("Mailchimp", "-us", _HEX + r"{32}-us\d{1,2}\b"),
    ("Telegram", ":AA", r"(?:bot)?\d{8,12}:AA[\w-]{32,}"),
    ("Terraform Cloud", ".atlasv1.", _ALNUM + r"{14}\.atlasv1\.[\w-]{60,}"),
)
_PREFIXED = [(prefix, body) for _, prefixes, body in FORMATS for prefix in prefixes.split()]
_SHORTEST = 15
_KEPT = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:/+~"
_INTO_WORDS = bytes(byte if byte in _KEPT else 32 for byte in range(256))
_START = r"(?:(?<![A-Za-z0-9-])(?<!\w_)|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"  # after an escape, a word begins too


def long_words(data: bytes) -> str:
    """The words that are long enough to hold a key. Most text has none."""
    return b" ".join([word for word in data.translate(_INTO_WORDS).split() if len(word) >= _SHORTEST]).decode()


@cache
def _pattern(prefix: str, body: str) -> re.Pattern[str]:
    """Compiled only once its prefix has been seen, so the length of the table costs a hook nothing."""
    # A prefix of letters alone turns up by chance in a long run of base64.
    outside_base64 = r"(?<![A-Za-z0-9+/]{40}[+/])" if prefix.isalnum() else ""
    return re.compile(f"{_START}{outside_base64}{re.escape(prefix)}({body})", re.ASCII)


def find(text: str, words: str) -> Iterator[Span]:
    """`words` are the text's `long_words`."""
    seen = [_pattern(prefix, body) for prefix, body in _PREFIXED if prefix in words]
    seen += [_pattern("", whole) for _, mark, whole in MARKED if mark in words]
    for pattern in seen:
        for found in pattern.finditer(text):
            from perdure.system.screen import judgment

            if judgment.is_issued(found[1]):
                yield found.span()
    if "-----BEGIN" in text:
        yield from _private_keys(text)


def _private_keys(text: str) -> Iterator[Span]:
    """A block with no key in it is code that names the header, or an example. One with no end was cut short."""
    header = "-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    closed = r"(?>(?s:.*?)-----)END [A-Z0-9 ]{0,60}-----"
    cut_short = r"(?:(?!-----)[\w+/=\s:,-]|\\{1,8}[nr])*"
    for found in re.finditer(f"{header}(?:{closed}|{cut_short})", text):
        if re.search(_BASE64 + "{20}", found[0]):
            yield found.span()
