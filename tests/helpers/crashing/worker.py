"""Does numbered actions whose effects show if they are doubled, and prints each number once it is verified."""

import os
import sqlite3
import sys
from contextlib import closing

import perdure
from perdure.checks import File, Sql


def append(number):
    descriptor = os.open("outbox", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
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


if __name__ == "__main__":
    with perdure.open("default", store=".perdure", embedder=None) as agent:
        for number in range(int(sys.argv[1]), int(sys.argv[2])):
            action = do(agent, number)
            assert action, action.message
            print(number, flush=True)
