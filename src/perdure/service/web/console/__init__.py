"""The console: pages that only read, rendered here, whose buttons call the API.

Another page is a route in `pages` and a template; `render.SECTIONS` and `render.TABS` link to it.
"""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from perdure.service.web.console import pages, runs, sign_in
from perdure.service.web.console.render import refusal

__all__ = ["add_to", "refusal"]


def add_to(app: FastAPI) -> None:
    for module in (sign_in, pages, runs):
        app.include_router(module.routes, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
