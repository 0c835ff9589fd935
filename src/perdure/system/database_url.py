"""A PostgreSQL URL, taken apart so that its password can be left out of whatever is shown, stored or inherited."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from perdure.errors import BadInput

_PARTS = r"postgres(?:ql)?(?:\+\w+)?://(?:([^:@/]*)(?::([^@/]*))?@)?([^@/?]*)(?:/([^@?]*))?(?:\?([^@]*))?"
_HOST = r"(\[[\w:.%]+\]|[\w.%~-]*)(?::(\d{1,5}))?"
_SECRET_OPTIONS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


class DatabaseUrl(NamedTuple):
    """`user`, `hosts` and `database` are as they were written. As text it has no secret."""

    user: str
    hosts: str
    database: str
    options: dict[str, str]
    secrets: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> DatabaseUrl:
        """No error quotes the text: in a malformed URL, any part could be the password."""
        parts = re.fullmatch(_PARTS, text.strip(), re.IGNORECASE)
        if not parts or not unquote(text.strip()).isprintable():
            raise BadInput(
                "a PostgreSQL URL reads postgresql://USER@HOST:PORT/DATABASE. A password follows USER after a colon, "
                "with %40 for each @ in it and %2F for each /"
            )
        user, password, hosts, database, query = parts.groups("")
        for host in hosts.split(","):
            if not (found := re.fullmatch(_HOST, host)) or not 0 < int(found[2] or 1) < 65536:
                raise BadInput("the PostgreSQL URL needs a HOST or HOST:PORT after its @, with a port up to 65535")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if not all(sign and name.isidentifier() for name, sign, _ in pairs):
            raise BadInput("the options of a PostgreSQL URL read ?NAME=VALUE&NAME=VALUE")
        options = {name.lower(): unquote(value) for name, _, value in pairs}
        secrets = {name: options.pop(name) for name in _SECRET_OPTIONS if name in options}
        return cls(user, hosts, database, options, ({"password": unquote(password)} if password else {}) | secrets)

    def __str__(self) -> str:
        query = "&".join(f"{name}={quote(value)}" for name, value in self.options.items())
        return f"postgresql://{self.user}{'@' * bool(self.user)}{self.hosts}/{self.database}{'?' * bool(query)}{query}"

    def __repr__(self) -> str:
        return str(self)

    def without(self, *names: str) -> DatabaseUrl:
        return self._replace(options={name: value for name, value in self.options.items() if name not in names})

    def reason(self, error: Exception) -> str:
        """Why libpq or the server refused, in one line with no secret."""
        text = str(error).strip()
        for secret in filter(None, self.secrets.values()):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", text)
        first = text.partition("\n")[0]
        return " ".join(first.rpartition("failed: ")[2].removeprefix("FATAL:").split())[:300]


def without_secrets(text: str) -> str:
    """Of one that cannot be taken apart, nothing is kept."""
    try:
        return str(DatabaseUrl.parse(text))
    except BadInput:
        return "postgresql:"
