"""The agent's process: `agent.py FOLDER URL` enters each row at URL. Its model is scripted; the browser is real."""

import re
import sys

from perdure import browser, loop

TOOLS = {"text": "browser_type", "select": "browser_select", "combobox": "browser_select"}


def next_call(last, url):
    """Fills each field with the fact of its label's name, and saves. It keeps no count of what it has sent."""
    if "No row is left" in last:
        return {"tool": "done"}
    token = re.search(r"^token: (\w+)\nfacts: (.*)$", last, re.M)
    if token is None or "Open the form again" in last:
        return {"tool": "browser_open", "url": url}
    empty = "".join(re.findall(r"^empty in this row: (.*)$", last, re.M))
    facts = {*token[2].split(", ")} - {*empty.split(", ")}
    for ref, kind, label, rest in re.findall(r'^(e\d+) (\w+) "(\w+):?"(.*)$', last, re.M):
        if (kind, label) == ("submit", "Save"):
            return {"tool": "browser_submit", "ref": ref, "token": token[1]}
        if kind in TOOLS and label.lower() in facts and "holds" not in rest:
            return {"tool": TOOLS[kind], "ref": ref, "token": token[1], "fact": label.lower()}
    return {"tool": "browser_open", "url": url}


if __name__ == "__main__":
    model = loop.Scripted(lambda messages: next_call(messages[-1]["content"], sys.argv[2]), context=10**6)
    sys.exit(loop.run(sys.argv[1], model=model, functions=[browser.Tools]).status != "done")
