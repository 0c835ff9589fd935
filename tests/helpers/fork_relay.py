"""Stands in a command line for Python, and has a fork server run the rest of it. See `forks.python`.

Every call pays for what this imports, so it does without `socket` and `signal`.
"""

import _socket
import marshal
import os
import sys

address, libraries, *words = sys.argv[1:]
words = words[words[0] == "-I" :]
request = marshal.dumps({"words": words, "cwd": os.getcwd(), "env": {**os.environ}, "libraries": libraries.split()})
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
line = _socket.socket(_socket.AF_UNIX)
line.connect(address)
line.sendmsg([len(request).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
line.sendall(request)
_pid, code = (line.recv(4, _socket.MSG_WAITALL) or sys.exit("the fork server has died") for _ in range(2))
if (code := int.from_bytes(code, signed=True)) < 0:
    os.kill(os.getpid(), -code)
os._exit(code)
