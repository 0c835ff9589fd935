"""A back office: Django's own admin over a few models, on SQLite."""

import ssl
import threading

import django
from django.conf import settings
from django.core.management import call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler

USER, PASSWORD = "clerk", "only-for-this-example"
SUPPLIERS = ["Acme", "Acme Europe", "Globex", "Müller & Söhne", *(f"Depot {number}" for number in range(40))]
_APPS = ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]
_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_CONTEXT = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]


def set_up(database):
    """Returns the WSGI application."""
    engine = {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
    settings.configure(
        SECRET_KEY="only for this example",
        ALLOWED_HOSTS=["127.0.0.1", "localhost"],
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in _APPS), "shop"],
        MIDDLEWARE=_MIDDLEWARE,
        TEMPLATES=[engine | {"OPTIONS": {"context_processors": _CONTEXT}}],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        ROOT_URLCONF="shop.admin",
        STATIC_URL="/static/",
        LOGGING={"version": 1, "loggers": {"django": {"level": "ERROR"}}},
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)

    from django.contrib.auth.models import User
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.handlers.wsgi import WSGIHandler

    from shop.models import Supplier, Tag

    User.objects.create_superuser(USER, password=PASSWORD)
    Supplier.objects.bulk_create(Supplier(name=name) for name in SUPPLIERS)
    Tag.objects.bulk_create(Tag(name=name) for name in ("Garden", "Kitchen", "Sale"))
    return StaticFilesHandler(WSGIHandler())


def serve(application, certificate=None):
    """In a thread. `certificate` is a PEM file with its key, for HTTPS."""

    class Handler(WSGIRequestHandler):
        def get_environ(self):
            return super().get_environ() | ({"HTTPS": "on"} if certificate else {})

        def log_message(self, *_):
            pass

    server = ThreadedWSGIServer(("127.0.0.1", 0), Handler)
    server.set_app(application)
    server.handle_error = lambda *_: None  # as when a browser is killed
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.origin = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
