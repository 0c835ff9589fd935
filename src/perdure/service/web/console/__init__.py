"""The console: pages that only read, rendered here, whose buttons call the API.

Another page is a route in one of these modules and a template; `rendering.SECTIONS` and `rendering.TABS` link to it.
"""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from perdure.service.web.console import agent_pages, record_pages, sign_in, store_pages
from perdure.service.web.console.render import refusal

__all__ = ["add_to", "refusal"]


def add_to(app: FastAPI) -> None:
    for module in (sign_in, store_pages, agent_pages, record_pages):
        app.include_router(module.pages, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
