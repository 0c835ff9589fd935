"""The agent's process: `agent.py FOLDER URL...` applies at each URL. Its model is scripted; the browser is real."""

import re
import sys

from perdure import browser, loop

TOOLS = {"text": "type", "select": "select", "radio": "select", "checkbox": "select", "file": "upload"}


def scripted_model(messages):
    """Fills each field with the fact that has its label's name, then submits. It does not look out for duplicates."""
    last = messages[-1]
    calls = [call for one in messages for call in one.get("calls", ())]
    opened = sum(call["tool"] == "browser_open" for call in calls)
    if token := re.search(r"^token: (\w+)$", last["content"], re.M):
        for ref, kind, label, rest in re.findall(r'^(e\d+) (\w+) "(\w+)"(.*)$', last["content"], re.M):
            call = {"ref": ref, "token": token[1]}
            if kind == "submit":
                return {"tool": "browser_submit", **call}
            if kind in TOOLS and "holds" not in rest:
                return {"tool": f"browser_{TOOLS[kind]}", **call, "file" if kind == "file" else "fact": label.lower()}
    urls = sys.argv[2:]
    return {"tool": "browser_open", "url": urls[opened]} if opened < len(urls) else {"tool": "done"}


report = loop.run(sys.argv[1], model=loop.Scripted(scripted_model, context=10**6), functions=[browser.Tools])
sys.exit(report.status != "done")
