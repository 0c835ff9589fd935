"""Refunds 5,000 generated customers with the agent in refunds.py, kills it twice, and erases one customer.

python run.py [CUSTOMERS]
"""

import json
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import perdure

import shop

AGENT = Path(__file__).resolve().with_name("refunds.py")


def run_agent(folder: Path, service: shop.Service, *only: str, kill_at: tuple[str, int] | None = None) -> int:
    """`kill_at` is a path and a count: the agent dies once that request has taken effect, before it is answered."""
    agent = subprocess.Popen([sys.executable, AGENT, service.url, *only], cwd=folder)

    def before_reply(path: str) -> None:
        done = len(service.refunds if path == "/refunds" else service.mails)
        if kill_at and path == kill_at[0] and done >= kill_at[1]:
            agent.send_signal(signal.SIGKILL)

    service.before_reply = before_reply
    return agent.wait()


def traces(store: Path, texts: list[str]) -> int:
    """How often these texts stand in the bytes of the store's files."""
    files = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    return sum(data.count(text.encode()) for data in files for text in texts)


def main(folder: Path, customers: int) -> bool:
    shop.make_orders(folder / "orders.db", customers)
    service, store = shop.Service(), folder / ".perdure"
    print(f"{customers:,} generated customers each wait for a refund from a simulated payment service.")

    exits = [run_agent(folder, service, kill_at=("/refunds", customers // 10))]
    print(f"The agent was killed after {len(service.refunds):,} refunds, before it learned the last one's id.")
    exits.append(run_agent(folder, service, kill_at=("/mail", customers // 5)))
    print(f"Started again, and killed after {len(service.mails):,} mails, before it heard that the last had gone.")
    exits.append(run_agent(folder, service))
    print(f"Started again, and finished: {len(service.refunds):,} refunds and {len(service.mails):,} mails in all.")

    with perdure.open("support", store=store, embedder=None) as agent:
        actions = agent.actions(all_scopes=True)
        unknown = [action for action in actions if action.status == "unknown"]
        late = sum(action.reason == "late" for action in actions)
        print(f"Refunds whose lost id came from the service's statement, and was then checked: {late}.")
        print("Left for a person, since nothing shows whether they went:")
        for action in unknown:
            print(f"  {action.status}  {action.intent}")

        saw_own = saw_another = 0
        for n in range(customers):
            # The query asks for the next customer's address.
            found = agent.scoped(f"customer-{n:04}").recall(f"Lives at Generated Street {(n + 1) % customers:04}")
            saw_own += any(memory.text == f"Lives at Generated Street {n:04}" for memory in found)
            saw_another += any(memory.scope != f"customer-{n:04}" for memory in found)
        print(f"Asked for a neighbour's address, {saw_own:,} customers found their own and {saw_another} another's.")

        erased = "customer-0007"
        theirs = [erased, "Street 0007", *(id for id, one in service.refunds.items() if one["customer"] == erased)]
        before = traces(store, theirs)
        receipt = agent.forget(scope=erased)
        print(f"Erased {erased}: {len(receipt.memories)} memories and {len(receipt.actions)} actions.")
        print(f"Their name, address and refund id stood {before} times in the store, and now {traces(store, theirs)}.")

    exits.append(run_agent(folder, service, erased))
    refunded = Counter(refund["customer"] for refund in service.refunds.values())
    mailed = Counter(mail["to"] for mail in service.mails)
    print(f"Their refund was asked for again. Payments to them in all: {refunded[erased]}.")
    with closing(sqlite3.connect(folder / "orders.db")) as db:
        noted = dict(db.execute("select refund, id from orders").fetchall())

    counts = {
        "customers": customers,
        "kills": exits.count(-signal.SIGKILL),
        "refunded": len(refunded),
        "refunded_twice": sum(times > 1 for times in refunded.values()),
        "refunds_settled_late": late,
        "orders_updated": sum(noted.get(id) == refund["order"] for id, refund in service.refunds.items()),
        "mailed": len(mailed),
        "mailed_twice": sum(times > 1 for times in mailed.values()),
        "mails_unknown": sum(action.intent.startswith("Mail") for action in unknown),
        "unmailed_and_unreported": len({*refunded} - {*mailed} - {action.scope for action in unknown}),
        "saw_own_memory": saw_own,
        "saw_anothers_memory": saw_another,
        "traces_before_erasure": before,
        "traces_after_erasure": traces(store, theirs),
    }
    print(json.dumps(counts))
    everyone = ("refunded", "orders_updated", "saw_own_memory")
    some = ("refunds_settled_late", "mails_unknown", "traces_before_erasure")
    none = ("refunded_twice", "mailed_twice", "unmailed_and_unreported", "saw_anothers_memory", "traces_after_erasure")
    return (
        exits == [-signal.SIGKILL, -signal.SIGKILL, 0, 0]
        and all(counts[name] == customers for name in everyone)
        and all(counts[name] for name in some)
        and not any(counts[name] for name in none)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 5000))
