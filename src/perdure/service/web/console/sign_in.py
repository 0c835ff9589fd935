"""Signing a browser in and out. It keeps its token where no other site or port can read it, and a pass in a cookie."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from perdure.errors import Forbidden
from perdure.service.web import gate, responses, tokens
from perdure.service.web.api.routing import Body, TheState
from perdure.service.web.console import render
from perdure.service.web.responses import Unauthorized

routes = APIRouter()
_LABEL = "a signed-in browser"
_SECONDS = 30 * 86_400


class Key(Body):
    key: str


@routes.get("/sign-in")
def sign_in_page() -> Response:
    return render.sign_in_page(200)


@routes.post("/sign-in")
def sign_in(request: Request, state: TheState, body: Key) -> Response:
    """`key` is the link's code, or an operator's token."""
    secret = body.key.strip()
    if state.invitation.accept(secret):
        secret = tokens.create(state.writer, None, label=_LABEL, expires_in=_SECONDS).secret or ""
    if (caller := tokens.identify(state.reader, tokens.pass_of(secret))) is None:
        is_token = secret.startswith(tokens.PREFIX)
        raise Unauthorized(
            "that token is not this store's, or has ended"
            if is_token
            else "that is no token, and a link works only once"
        )
    if caller.agent is not None:
        raise Forbidden("the console is for the operator, and that token is an agent's")
    answer = responses.as_json({"token": secret})
    is_secure = request.headers.get("origin", "").startswith("https:")
    answer.set_cookie(gate.cookie_name(request), tokens.pass_of(secret), _SECONDS, httponly=True, secure=is_secure)
    return answer


@routes.post("/sign-out")
def sign_out(request: Request, state: TheState, body: Key) -> Response:
    """A token that was pasted in may be in use elsewhere, so only one that the link made is revoked."""
    caller = tokens.identify(state.reader, tokens.pass_of(body.key))
    if caller and caller.row.label == _LABEL:
        tokens.revoke(state.writer, caller.row.id)
    answer = responses.as_json({})
    answer.delete_cookie(gate.cookie_name(request), httponly=True)
    return answer
