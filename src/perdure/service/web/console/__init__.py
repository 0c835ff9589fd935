"""The console."""

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from perdure.errors import Error
from perdure.service.web import answers


def refusal(request: Request, error: Error) -> Response:
    return answers.failure(error)


def add_to(app: FastAPI) -> None:
    pass
