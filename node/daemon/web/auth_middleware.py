"""Rejects cross-site and unauthenticated requests to a daemon's HTTP server."""

import base64
import binascii
import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadword.node.daemon.config import is_loopback

MAX_BODY_BYTES = 65_536
RESPONSE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


class AuthMiddleware:
    """Wraps `app`. With `token`, every request must supply it; without, only loopback is served."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        app = self._app
        if rejection := self._validate_request(scope, Headers(scope=scope)):
            status, cause = rejection
            # The challenge makes a browser ask for the token, as the password of any user.
            challenge = {"www-authenticate": 'Basic realm="Roadword"'} if status == 401 else None
            app = JSONResponse({"error": cause}, status, challenge)
        await app(scope, receive, send_with_headers)

    def _validate_request(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        if _is_cross_site(scope, headers):
            return 403, "cross-site requests are not allowed"
        if self._token:
            if not hmac.compare_digest(_parse_token(headers), self._token):
                return 401, "the token is required, as `Authorization: Bearer TOKEN`"
        elif not _is_local(scope, headers):
            return 403, "without a token, only this machine is served, as localhost or 127.0.0.1"
        if "transfer-encoding" in headers:
            return 411, "a request body requires Content-Length"
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"Content-Length exceeds the limit of {MAX_BODY_BYTES} bytes"
        return None


def _is_cross_site(scope: Scope, headers: Headers) -> bool:
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower():
        return True
    is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation


def _is_local(scope: Scope, headers: Headers) -> bool:
    """Return whether the client and the Host header are loopback. The latter stops DNS rebinding."""
    host = headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    client, _ = scope.get("client") or ("", 0)
    return is_loopback(name) and is_loopback(client) and not any(key in headers for key in _PROXY_HEADERS)


def _parse_token(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(value).partition(b":")[2]
    except binascii.Error:
        return b""
