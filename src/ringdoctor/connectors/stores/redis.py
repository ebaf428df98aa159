"""A store in Redis, such as a Celery broker. Its keys start with `ringdoctor-`, and all of them expire."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from ringdoctor.connectors.stores.base import LIFETIME, Unavailable
from ringdoctor.model.addresses import with_port
from ringdoctor.model.errors import InputError

_CALL_SECONDS = 5
_UNREADABLE = (
    "the store's URL is not of the form redis://[[USER]:PASSWORD@]HOST[:PORT][/DB][?OPTIONS]. "
    "In a password, write / ? # [ ] and @ as %2F %3F %23 %5B %5D and %40."
)


class RedisStore:
    """Keeps a run's entries on a Redis server."""

    hosted = False
    advice = "Every member must use the same server and database."

    def __init__(self, url: str, space: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise InputError("a redis:// store needs redis-py: pip install 'ringdoctor[redis]'") from None
        self.space, self._errors = space, redis.exceptions
        client = None
        # The refusal is raised outside, so that it has no context: a parser's error quotes its input.
        with contextlib.suppress(ValueError, TypeError, redis.RedisError):
            url, self.label, self._secrets = _read(url)
            client = redis.Redis.from_url(
                url,
                socket_timeout=_CALL_SECONDS,
                socket_connect_timeout=_CALL_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        if client is None:
            raise InputError(_UNREADABLE)
        self._client: Any = client

    def put(self, key: str, value: bytes) -> None:
        with self._translated():
            self._client.set(self._key(key), value, ex=LIFETIME)

    def get(self, key: str) -> bytes | None:
        with self._translated():
            value: bytes | None = self._client.get(self._key(key))
        return value

    def push(self, box: str, payload: bytes) -> None:
        with self._translated():
            self._client.pipeline().rpush(self._key(box), payload).expire(self._key(box), LIFETIME).execute()

    def take(self, box: str) -> list[bytes]:
        with self._translated():
            if not self._client.exists(self._key(box)):
                return []
            payloads, _ = (
                self._client.pipeline().lrange(self._key(box), 0, -1).delete(self._key(box)).execute()
            )
        return list(payloads)

    def discard(self, box: str) -> None:
        with self._translated():
            self._client.delete(self._key(box))

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _key(self, name: str) -> str:
        return f"{self.space}:{name}"

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        errors = self._errors
        try:
            yield
        except errors.AuthenticationError:
            raise Unavailable("the user name or password is wrong or missing", final=True) from None
        except (errors.RedisError, OSError, TypeError, ValueError) as error:
            why = str(error)
            for secret in self._secrets:
                why = why.replace(secret, "***")
            if isinstance(error, TypeError):
                why = f"redis-py does not take an option of the URL: {why}"
            passing = isinstance(error, errors.ConnectionError | errors.TimeoutError | errors.ReadOnlyError)
            raise Unavailable(why.rstrip("."), final=not passing or "CERTIFICATE_VERIFY" in why) from None


def _read(url: str) -> tuple[str, str, list[str]]:
    """The URL as redis-py wants it, its label, and its secrets."""
    parts = urlsplit(url)
    database = parts.path.strip("/") or "0"
    # An @ beyond the host means that a password ended the host early, and its start would pass for one.
    if not parts.hostname or url.count("@") != parts.netloc.count("@") or not database.isdecimal():
        raise ValueError
    options = dict(parse_qsl(parts.query))
    options.pop("decode_responses", None)
    if "ssl_cert_reqs" in options:  # Celery also takes the names of Python's constants
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    secrets = [parts.password or "", unquote(parts.password or "")]
    secrets += [value for name, value in options.items() if "password" in name]
    label = f"{parts.scheme}://{with_port(parts.hostname, parts.port or 6379)}/{database}"
    return parts._replace(query=urlencode(options)).geturl(), label, list(filter(None, secrets))
