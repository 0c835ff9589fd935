"""Made-up credentials, and ways of writing them. They are drawn at run time, so that none is in the repository."""

import re
import string

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "u": string.ascii_letters + string.digits + "-_",
    "b": string.ascii_letters + string.digits + "+/",
    "h": "0123456789abcdef",
    "d": string.digits,
    "C": string.ascii_uppercase + string.digits,
    "l": string.ascii_lowercase + string.digits,
    "p": string.ascii_letters + string.digits + "!#$%&()*+,-.:;<=>?@[]^_{}~",
}
# <a36> is 36 characters of the alphabet `a`.
KEYS = {
    "Airtable": "pat<a14>.<h64>",
    "Anthropic": "sk-ant-api03-<u93>AA",
    "Atlassian": "ATATT3<u176>=<C8>",
    "AWS": "AKIA<C16>",
    "Azure AD": "<a3>8Q~<u34>",
    "Databricks": "dapi<h32>",
    "DigitalOcean": "dop_v1_<h64>",
    "Discord webhook": "https://discord.com/api/webhooks/<d18>/<u68>",
    "Docker Hub": "dckr_pat_<u27>",
    "Doppler": "dp.pt.<a43>",
    "Figma": "figd_<u40>",
    "GitHub": "ghp_<a36>",
    "GitHub, fine-grained": "github_pat_<a22>_<a59>",
    "GitLab": "glpat-<u20>",
    "Google": "AIza<u35>",
    "Google OAuth": "GOCSPX-<u28>",
    "Grafana": "glsa_<a32>_<h8>",
    "Groq": "gsk_<a52>",
    "Hugging Face": "hf_<a34>",
    "JSON Web Token": "eyJ<u33>.eyJ<u60>.<u43>",
    "LangSmith": "lsv2_pt_<h32>_<h10>",
    "Linear": "lin_api_<a40>",
    "Mailchimp": "<h32>-us<d2>",
    "Notion": "ntn_<d11><a35>",
    "npm": "npm_<a36>",
    "OpenAI": "sk-proj-<u156>",
    "OpenRouter": "sk-or-v1-<h64>",
    "Perplexity": "pplx-<a48>",
    "Postman": "PMAK-<h24>-<h34>",
    "PyPI": "pypi-AgEIcHlwaS5vcmc<u150>",
    "Replicate": "r8_<a37>",
    "SendGrid": "SG.<u22>.<u43>",
    "Sentry": "sntryu_<h64>",
    "Shopify": "shpat_<h32>",
    "Slack": "xoxb-<d12>-<d13>-<a24>",
    "Slack webhook": "https://hooks.slack.com/services/T<C10>/B<C10>/<a24>",
    "Square": "sq0csp-<u43>",
    "Stripe": "sk_live_<a99>",
    "Stripe signing": "whsec_<a32>",
    "Supabase": "sbp_<h40>",
    "Tailscale": "tskey-auth-<a17>-<a32>",
    "Telegram": "<d10>:AA<u33>",
    "Vault": "hvs.<u90>",
    "xAI": "xai-<a80>",
}
# Only a label tells these from a hash or an id.
PLAIN = {
    "32 hex digits": "<h32>",
    "UUID": "<h8>-<h4>-4<h3>-a<h3>-<h12>",
    "40 of base64": "<b40>",
    "32 letters and digits": "<a32>",
    "20 in lower case": "<l20>",
    "password of 12": "<a12>",
    "password of 16 with signs": "<p16>",
}
UNLABELLED = ("Use {} for staging.", "{}")
LABELLED = (
    "**API key:** {}",
    "- **Password**: `{}`",
    "export DB_PASS={}",
    "Server=db;Uid=app;Pwd={};Encrypt=yes",
    '{{"user": "ann", "client_secret": "{}"}}',
    "service:\n  auth_token: {}\n  port: 80",
    'client = Client(api_key="{}")',
    "curl -u deploy:{} https://example.com/api",
    "mysql -u root -p{} shop",
    "| Service | Password |\n|---|---|\n| staging | {} |",
    "<password>{}</password>",
    "The password for staging is {}.",
    "Authorization: Bearer {}",
)


def draw(form, random):
    return re.sub(r"<(\w)(\d+)>", lambda part: "".join(random.choices(ALPHABETS[part[1]], k=int(part[2]))), form)


def written(random, each):
    """The name of a format, a credential of it, and a text that holds it."""
    for forms, ways in ((KEYS, UNLABELLED + LABELLED), (PLAIN, LABELLED)):
        for name, form in forms.items():
            for way in ways * each:
                credential = draw(form, random)
                yield name, credential, way.format(credential)
