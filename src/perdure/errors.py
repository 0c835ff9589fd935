"""Every exception that perdure raises. `code` is stable; `exit_code` is what the command line returns."""


class Error(Exception):
    """The base of every perdure exception."""

    code = "error"
    exit_code = 70


class BadInput(Error, ValueError):
    """The input is malformed. Nothing ran and nothing changed."""

    code = "bad_input"
    exit_code = 2


class TooLarge(BadInput):
    """The input is past a stated limit."""

    code = "too_large"


class SecretRefused(BadInput):
    """The input looks like a credential, which perdure never stores."""

    code = "secret_refused"


class KeyConflict(BadInput):
    """The key already names an action with other checks, or a fact with another probe."""

    code = "key_conflict"


class LineageConflict(BadInput):
    """A bundle is of another agent than the one that it was to join."""

    code = "lineage_conflict"


class EnvelopeRefused(BadInput):
    """A handoff's envelope was altered, is for another store, or is out of date."""

    code = "envelope_refused"


class NotFound(BadInput, LookupError):
    """No record has that id."""

    code = "not_found"


class WrongState(BadInput):
    """The record is not in a state that allows the call."""

    code = "wrong_state"


class MissingExtra(BadInput, ImportError):
    """An optional dependency is not installed."""

    code = "missing_extra"


class ModelError(BadInput):
    """The model cannot be asked: a missing key, an unknown name, a dead server. The run stays resumable."""

    code = "model_error"


class Forbidden(Error):
    """The call is the operator's, and the caller is an agent."""

    code = "forbidden"
    exit_code = 4


class Unbound(Forbidden):
    """The daemon cannot tell that the caller is its operator or one of its workers, so it does nothing for it."""

    code = "unbound"


class Fenced(Error):
    """The agent was handed off to another store. Here it can only be read and erased."""

    code = "fenced"
    exit_code = 4


class Busy(Error):
    """Another process holds what the call needs."""

    code = "busy"
    exit_code = 4


class NotAttempted(Error):
    """Raised by a tool to vouch that it had no effect, so that its key is free to run again."""

    code = "not_attempted"
    exit_code = 1


class StoreError(Error):
    """The store could not be read or written."""

    code = "store_error"
    exit_code = 5


class StoreDamaged(StoreError):
    """The store's files are damaged. They are left as they are."""

    code = "store_damaged"


class StoreTooNew(StoreError):
    """A newer perdure wrote the store. It is left as it is."""

    code = "store_too_new"


class LeaseLost(StoreError):
    """Another process has taken over what this one owned, so its commit was refused."""

    code = "lease_lost"


class StoreFull(StoreError):
    """The disk is full. Every acknowledged write is kept."""

    code = "store_full"
