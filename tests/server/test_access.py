"""Keys, Host and Origin headers, and image URLs. Every socket here is this test's own, on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from starlette.datastructures import Headers

from tests.server.serving import ROUTE, Server, encoded, image_at, user
from vlmcli.errors import UsageError
from vlmcli.server.failures import ApiError
from vlmcli.server.guard import Access
from vlmcli.server.remote import ImageHosts

KEY = {"Authorization": "Bearer secret"}
PAGE = "http://localhost:3000"
QUESTION = {"messages": [user("Hi")], "max_tokens": 1}


@contextmanager
def image_site(redirects):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            content = {"/a.png": encoded((84, 56)), "/large": bytes(300_000)}.get(self.path, b"")
            self.send_response(302 if self.path in redirects else 200 if content else 404)
            self.send_header("Location", redirects.get(self.path, ""))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.asked, site.host = [], f"127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="module")
def unlisted():
    with image_site({}) as site:
        yield site


@pytest.fixture(scope="module")
def listed(unlisted):
    with image_site({"/moved": "/a.png", "/away": f"http://{unlisted.host}/a.png", "/loop": "/loop"}) as site:
        yield site


@pytest.fixture(scope="module")
def guarded(tiny, listed):
    allowed = ["--allow-image-host", listed.host, "--allow-origin", PAGE, "--allow-host", "vision.test"]
    with Server(*tiny.flags, *allowed, "--max-body", "256K", env={"VLMCLI_API_KEY": "secret"}, key="secret") as running:
        yield running


def test_without_a_key_any_key_is_taken(server):
    assert server.http("POST", ROUTE, QUESTION)[0] == server.http("POST", ROUTE, QUESTION, KEY)[0] == 200


def test_a_key_guards_all_but_health(guarded):
    assert guarded.ask("Hi").choices
    with pytest.raises(openai.AuthenticationError):
        guarded.client.with_options(api_key="wrong").models.list()
    assert guarded.http("POST", ROUTE, QUESTION)[0] == 401
    assert guarded.http("GET", "/v1/models", headers={"Authorization": "Bearer é"})[0] == 401
    assert guarded.http("GET", "/health")[0] == 200
    assert "secret" not in guarded.log


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "vision.test"])
def test_any_other_address_needs_a_key(host):
    with pytest.raises(UsageError, match="VLMCLI_API_KEY"):
        Access(host, api_key="")


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("vision.test", 403), ("localhost.test", 403), ("192.0.2.1", 403)],
)
def test_a_foreign_host_header_is_refused(server, host, status):
    assert server.http("GET", "/health", headers={"Host": host})[0] == status


def test_a_named_host_header_is_taken(guarded):
    assert guarded.http("GET", "/health", headers={"Host": "Vision.test:443"})[0] == 200


def test_a_public_server_answers_to_addresses_but_not_to_foreign_names():
    access = Access("0.0.0.0", "secret")
    access.check(Headers({"Host": "192.0.2.1:8080"} | KEY), needs_key=True)
    with pytest.raises(ApiError, match="Host header"):
        access.check(Headers({"Host": "vision.test"} | KEY), needs_key=True)


def test_pages_are_refused_unless_their_origin_is_named(server, guarded):
    status, headers, _ = server.http("POST", ROUTE, QUESTION, {"Origin": PAGE, "Content-Type": "text/plain"})
    assert (status, headers["access-control-allow-origin"]) == (403, None)
    assert guarded.http("POST", ROUTE, QUESTION, KEY | {"Origin": "http://localhost:3001"})[0] == 403
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for method, body, more in (("OPTIONS", None, preflight), ("POST", QUESTION, KEY)):
        status, headers, _ = guarded.http(method, ROUTE, body, {"Origin": PAGE} | more)
        assert (status, headers["access-control-allow-origin"]) == (200, PAGE)


def test_urls_are_off_by_default(server, unlisted):
    with pytest.raises(openai.BadRequestError, match="--allow-image-host"):
        server.ask(image_at(f"http://{unlisted.host}/a.png"))
    assert unlisted.asked == []


@pytest.mark.parametrize("path", ["a.png", "moved"])
def test_an_image_comes_from_a_named_host(guarded, listed, path):
    assert guarded.ask(image_at(f"http://{listed.host}/{path}")).vlmcli["images"][0]["width"] == 84


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("http://{unlisted}/a.png", "image_url_not_allowed"),
        ("http://{listed}@{unlisted}/a.png", "image_url_not_allowed"),
        ("http://{listed}/away", "image_url_not_allowed"),
        ("http://{listed}/loop", "invalid_image"),
        ("http://{listed}/missing", "invalid_image"),
        ("http://{listed}/large", "request_too_large"),
    ],
)
def test_urls_that_give_no_image(guarded, listed, unlisted, url, code):
    with pytest.raises(openai.APIStatusError) as caught:
        guarded.ask(image_at(url.format(listed=listed.host, unlisted=unlisted.host)))
    assert (caught.value.code, unlisted.asked) == (code, [])


@pytest.mark.parametrize("host", ["*", "http://localhost", "localhost:port", "a,b", ""])
def test_an_image_host_is_one_plain_name(host):
    with pytest.raises(UsageError, match="HOST:PORT"):
        ImageHosts([host])
