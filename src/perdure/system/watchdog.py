"""The parent of every command that perdure starts. It ends the command's whole process tree if perdure dies.

Run with no site packages, so it imports nothing from perdure. Every command pays for its start, so it does without
`contextlib` and `signal`, whose imports take longer than the interpreter's own start. It talks over one socket:

    perdure  -> a length-prefixed, marshalled (argv, env); later RELEASE to let survivors live
    watchdog -> b"pid N\\n", then b"exit N\\n"; or b"error ERRNO\\n"

Any other end of the socket, perdure's death included, ends the tree. The watchdog holds the attempt's fence, a lock
that it inherited, until the tree is gone, so whoever takes that lock next knows that nothing of the attempt runs.
On macOS it cannot adopt those that leave the command's group, so there the command inherits the fence too.
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

RELEASE = b"r"
_PR_SET_CHILD_SUBREAPER = 36


def main(is_linux: int, control: int, fence: int, outputs: list[int]) -> None:
    for descriptor in (control, fence, *outputs):
        if descriptor >= 0:
            os.set_inheritable(descriptor, descriptor == fence and not is_linux)
    if is_linux:
        adopt_orphans()
    wakeups = signals_as_bytes()
    argv, env = marshal.loads(_read(control, int.from_bytes(_read(control, 4))))
    try:
        child = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        _tell(control, f"error {error.errno}")
        return
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    released = False
    try:
        _tell(control, f"pid {child}")
        released = _watch(control, wakeups, child, is_linux)
    finally:
        if not released:
            _end_tree(child, is_linux)
    if released:
        if fence >= 0:
            os.close(fence)
        os.close(control)
        _drain(outputs, wakeups)


def adopt_orphans() -> None:
    """On Linux, descendants whose parent dies become our children, even after `setsid`."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:
            return
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signals_as_bytes() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _read(descriptor: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(descriptor, size - len(data)) or sys.exit()
    return data


def _tell(control: int, line: str) -> None:
    os.write(control, line.encode() + b"\n")


def ready(descriptors: list[int]) -> list[int]:
    # Inherited descriptors can be numbered past what `select` takes.
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll()]


def told_to_stop(wakeups: int) -> bool:
    return any(number != signal.SIGCHLD for number in os.read(wakeups, 4096))


def reap() -> tuple[dict[int, int], bool]:
    """The exit statuses of the children that ended, and whether any child is left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        ended[pid] = os.waitstatus_to_exitcode(status)


def _watch(control: int, wakeups: int, child: int, is_linux: int) -> bool:
    """Report the child's exit, and wait for perdure's word. True if survivors are to live."""
    while True:
        if control in ready([control, wakeups]):
            return os.read(control, 1) == RELEASE
        if told_to_stop(wakeups):
            return False
        ended, any_left = reap()
        if child in ended:
            _tell(control, f"exit {ended[child]} {int(any_left or (not is_linux and _has_members(child)))}")


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:  # macOS gives EPERM for a group of zombies
        return False
    return True


def _end_tree(child: int, is_linux: int) -> None:
    if not is_linux or reap()[1]:
        _kill(-child)
    if not is_linux and reap()[1]:
        _kill(child)  # it may have left its own group
    end_descendants()


def end_descendants() -> None:
    # Each death hands us the next generation, so this ends when the tree is empty.
    while reap()[1]:
        for pid in _descendants():
            _kill(pid)
        time.sleep(0.002)


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
            except (OSError, IndexError):
                continue
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _drain(outputs: list[int], wakeups: int) -> None:
    """Discard what released processes print: with no reader, their next write would kill them."""
    os.chdir("/")
    while outputs:
        for descriptor in ready([*outputs, wakeups]):
            if descriptor == wakeups:
                if told_to_stop(wakeups):
                    return
                reap()
            elif not os.read(descriptor, 65536):
                outputs.remove(descriptor)


def start(descriptors: list[str]) -> None:
    is_linux, control, fence, *outputs = map(int, descriptors)
    main(is_linux, control, fence, outputs)
    os._exit(0)  # perdure waits for this, and nothing is left to flush
