"""Does numbered actions whose effects show if they are doubled, and prints each number once it is verified."""

import asyncio
import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import perdure
from perdure.checks import File, Sql


def append(number, name="outbox"):
    descriptor = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"<{number}>\n".encode())
    os.close(descriptor)
    return {"number": number}


def insert(number):
    with closing(sqlite3.connect("ledger.db")) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS entries (number)")
        connection.execute("INSERT INTO entries VALUES (?)", (number,))


def do(agent, number):
    sent = File("outbox", contains=f"<{number}>", fact="outbox", within=0.01)
    counted = Sql("ledger.db", query="SELECT count(*) FROM entries", changes_by=1, fact="entries")
    run, check = [
        (f"echo '<{number}>' >> outbox", sent),
        (lambda: append(number), sent),
        (lambda: insert(number), counted),
    ][number % 3]
    return agent.act(f"Effect {number}", run, expect=[check], key=str(number))


def acknowledge(action):
    assert action, action.message
    os.write(1, f"{action.key}\n".encode())


def in_threads(agent, numbers):
    def one(number):
        acknowledge(agent.act(f"Effect {number}", lambda: append(number, f"outbox-{number}"), **terms(number)))

    with ThreadPoolExecutor(16) as pool:
        [*pool.map(one, numbers)]


async def in_tasks(agent, numbers):
    async def one(number):
        async def tool():
            await asyncio.sleep(0)
            return append(number, f"outbox-{number}")

        acknowledge(await agent.aio.act(f"Effect {number}", tool, **terms(number)))

    await asyncio.gather(*map(one, numbers))


def terms(number):
    return {"expect": File(f"outbox-{number}", contains=f"<{number}>"), "key": str(number)}


if __name__ == "__main__":
    with perdure.open("default", store=".perdure", embedder=None) as agent:
        numbers, callers = range(int(sys.argv[1]), int(sys.argv[2])), sys.argv[3:]
        if callers == ["threads"]:
            in_threads(agent, numbers)
        elif callers == ["tasks"]:
            asyncio.run(in_tasks(agent, numbers))
        else:
            for number in numbers:
                acknowledge(do(agent, number))
