"""How the world is read: as files, SQLite databases, HTTP answers and the values of a custom check."""

import hashlib
import json
import socket
import sqlite3
import threading
from contextlib import closing, suppress
from urllib.parse import parse_qs, urlsplit

CUSTOM = "simulator.read"
_PAGE = 2
_PATHS = {
    "value": {"dotted": "items.0.value", "brackets": "items[0].value", "jsonpath": "$.items[0].value"},
    "rows": {"dotted": "items", "brackets": "items", "jsonpath": "$.items"},
}


def _row(row_id):
    return {"id": row_id, "ref": row_id.partition("-")[0]}


def _content(resource, value, note):
    """None if there is nothing to read."""
    if resource.form == "lines":
        return "".join(f"{row}\n" for row in value)
    if resource.kind == "ledger":
        value = [*map(_row, value)]
    if resource.form == "bare":
        return value
    if resource.kind != "ledger":
        value = [{"name": "it"} if value is None else {"name": "it", "value": value}]
    return {"note": note, "items": value}


def _text(content):
    return content if isinstance(content, str) else json.dumps(content)


def _database(resource, value):
    rows = [(*_row(row).values(),) for row in value] if resource.kind == "ledger" else [(value, "it")]
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute("CREATE TABLE items (id, ref)")
        db.executemany("INSERT INTO items VALUES (?, ?)", [] if value is None else rows)
        return db.serialize()


class Media:
    """Shows one world at a time. Each has names of its own, so that schedules in one store share no probe."""

    def __init__(self, folder):
        self.folder = folder
        self.port = None

    def show(self, world, name, latency, on_read):
        self.world, self.name, self.latency, self.on_read = world, name, latency, on_read
        world.on_change = self._write_file
        for place in range(len(world.resources)):
            self._write_file(place)

    def clear(self):
        for place in range(len(self.world.resources)):
            self._path(place).unlink(missing_ok=True)

    def check_for(self, goal):
        """The name of a class in `perdure.checks`, its target and its options."""
        resource = self.world.resources[goal.resource]
        options = self._matchers(resource, goal)
        if resource.form == "document" and goal.spelling != "none":
            options["at"] = _PATHS["rows" if resource.kind == "ledger" else "value"][goal.spelling]
        if resource.medium == "custom":
            return "Custom", CUSTOM, options | {"args": [self.name, goal.resource]}
        if resource.medium == "http":
            return "Http", f"http://127.0.0.1:{self._serve()}/{self.name}/{goal.resource}", options
        if resource.medium == "sql":
            options["query"] = f"SELECT {'id, ref' if resource.kind == 'ledger' else 'id'} FROM items"
        return resource.medium.title(), str(self._path(goal.resource)), options

    def _matchers(self, resource, goal):
        match goal.matcher:
            case "sha256":
                return {"sha256": hashlib.sha256(goal.wanted.encode()).hexdigest()}
            case "matches":
                return {"matches": rf"\b{goal.wanted}\b"}
            case "contains" if goal.spelling == "none" and resource.medium == "custom":
                return {"matches": goal.wanted}  # on a table, `contains` would ask for a key
            case "contains" if resource.kind == "ledger" and resource.form != "lines":
                row = _row(goal.wanted)
                return {"contains": [*row.values()] if resource.medium == "sql" else row}
            case "where":
                return {"where": {"id": goal.wanted}}
            case "where_none":
                return {"where": {"id": goal.wanted}, "count": 0}
            case "where_count":
                return {"where": {"ref": goal.wanted[0]}, "count": goal.wanted[1]}
        return {goal.matcher: goal.wanted}

    def _path(self, place):
        resource = self.world.resources[place]
        is_json = resource.form == "document" or (resource.kind, resource.form) == ("ledger", "bare")
        return self.folder / f"{self.name}-{place}.{'db' if resource.medium == 'sql' else 'json' if is_json else 'txt'}"

    def _write_file(self, place):
        resource, value = self.world.resources[place], self.world.values[place]
        if resource.medium not in ("file", "sql"):
            return
        path = self._path(place)
        path.unlink(missing_ok=True)
        if self.world.downtime(place):
            path.symlink_to(path)  # unlike a missing permission, a loop stops root too
        elif resource.medium == "sql":
            path.write_bytes(_database(resource, value))
        elif (content := _content(resource, value, self.world.notes[place])) is not None:
            path.write_text(_text(content))

    def read_custom(self, _name, place):
        world = self.world
        if world.downtime(place):
            raise RuntimeError("the service is down")
        content = _content(world.resources[place], world.values[place], world.notes[place])
        self.on_read()
        world.clock.advance(self.latency)
        return content

    def _serve(self):
        if self.port is None:
            listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return self.port

    def _accept(self, listener):
        # By hand, since `http.server` takes longer than all the rest of a schedule and looks at the clock.
        while True:
            with suppress(OSError), listener.accept()[0] as connection:
                request = b""
                while b"\r\n\r\n" not in request and (more := connection.recv(4096)):
                    request += more
                if request and (answer := self._answer(urlsplit(request.split()[1].decode()))):
                    self.world.clock.advance(self.latency)
                    status, body, headers = answer
                    lines = [f"HTTP/1.1 {status} -", f"Content-Length: {len(body)}", "Connection: close", *headers]
                    connection.sendall("\r\n".join([*lines, "", body]).encode())

    def _answer(self, url):
        if url.path == "/login":
            page = '<html><title>Sign in</title><form method="post"><input type="password" name="p"></form></html>'
            return 200, page, ["Content-Type: text/html"]
        place, headers = int(url.path.rpartition("/")[2]), []
        resource, downtime = self.world.resources[place], self.world.downtime(place)
        value, note = self.world.values[place], self.world.notes[place]
        match downtime and downtime.kind:
            case "dropped":
                return None
            case "down":
                return 503, "try again later", []
            case "sign_in":
                return 302, "", [f"Location: /login?next={url.path}"]
            case "error_body":
                return 200, '{"error": "maintenance"}', ["Content-Type: application/json"]
            case "cached":
                value, note = downtime.cached
                headers.append("Age: 900")
        if resource.paged:
            page = int(parse_qs(url.query).get("page", [1])[0])
            if len(value) > page * _PAGE:
                headers.append(f'Link: <{url.path}?page={page + 1}>; rel="next"')
            value = value[(page - 1) * _PAGE : page * _PAGE]
        content = _content(resource, value, note)
        if content is None:
            return 404, "not found", headers
        headers.append(f"Content-Type: {'text/plain' if isinstance(content, str) else 'application/json'}")
        return 200, _text(content), headers
