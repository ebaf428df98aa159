"""Distributed training as mapped Airflow tasks, which find each other on whatever workers they land."""

import functools
import importlib
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from ringdoctor.connectors.peers.launchers import require_shape
from ringdoctor.connectors.stores import VARIABLE, Location
from ringdoctor.model.addresses import with_port
from ringdoctor.model.errors import InputError

if TYPE_CHECKING:
    from ringdoctor.options.member import MemberOptions

__all__ = ["distributed_task"]

_LIMITS = ("max_active_tis_per_dag", "max_active_tis_per_dagrun")
_TLS_EXTRAS = ("ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")


def distributed_task(
    *,
    world_size: int,
    store: Location | None = None,
    conn_id: str | None = None,
    timeout: float | timedelta = 300,
    options: "MemberOptions | None" = None,
    **task_options: Any,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function into `world_size` mapped tasks that run inside `ringdoctor.join`.

    The function gets the `Group`, then the arguments that it is called with in the DAG. Each task's rank is
    its map index. The store is `store`, else the Redis connection `conn_id`, else $RINGDOCTOR_STORE, else
    the Celery broker if that is Redis, else `join`'s default. `options` go to `join`, and every other keyword
    to Airflow's `@task`.
    """
    require_shape(world_size, None)
    if store is not None and conn_id is not None:
        raise InputError("give store or conn_id, not both")
    for name in _LIMITS:
        if (task_options.get(name) or world_size) < world_size:
            raise InputError(f"{name} is {task_options[name]}, so {world_size} ranks can never run at once")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # The store stays in this closure. As an argument it would be shown among the rendered fields.
        def member(rank: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
            from ringdoctor.inprocess.join import join  # the scheduler parses DAGs again and again

            task = _airflow("get_current_context", "operators.python")()["ti"]
            with join(
                store or _find_store(conn_id),
                # Not the try number: when one task is retried alone, the others are still on their first.
                run_id=f"{task.dag_id}/{task.task_id}/{task.run_id}",
                world_size=world_size,
                rank=rank,
                timeout=timeout,
                **(options or {}),
            ) as group:
                return function(group, *args, **kwargs)

        member.__name__, member.__doc__ = function.__name__, function.__doc__

        @functools.wraps(function)
        def add_to_dag(*args: Any, **kwargs: Any) -> Any:
            task = _airflow("task", "decorators")(**task_options)(member)
            return task.partial(args=list(args), kwargs=kwargs).expand(rank=list(range(world_size)))

        return add_to_dag

    return decorate


def _airflow(name: str, home_in_version_2: str) -> Any:
    for module in ("sdk", home_in_version_2):
        try:
            return getattr(importlib.import_module(f"airflow.{module}"), name)
        except (ImportError, AttributeError):
            continue
    raise InputError("ringdoctor.airflow needs Airflow: pip install 'ringdoctor[airflow]'")


def _find_store(conn_id: str | None) -> str | None:
    if conn_id is not None:
        return _redis_url(_airflow("BaseHook", "hooks.base").get_connection(conn_id))
    if os.environ.get(VARIABLE):
        return None
    broker = _airflow("conf", "configuration").get("celery", "broker_url", fallback="") or ""
    return broker.partition(";")[0] if broker.startswith(("redis://", "rediss://")) else None


def _redis_url(connection: Any) -> str:
    """The connection has the fields that Airflow's Redis provider gives it."""
    extra = connection.extra_dejson
    tls = str(extra.get("ssl", "")).lower() in ("true", "1")
    login = f"{quote(connection.login or '', safe='')}:{quote(connection.password or '', safe='')}@"
    query = urlencode({name: extra[name] for name in _TLS_EXTRAS if tls and extra.get(name) is not None})
    server = with_port(connection.host or "", connection.port or 6379)
    return (
        f"{'rediss' if tls else 'redis'}://{login.removeprefix(':@')}{server}/{extra.get('db') or 0}?{query}"
    )
