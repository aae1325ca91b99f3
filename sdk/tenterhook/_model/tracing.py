"""OpenTelemetry spans. It never imports OpenTelemetry first, so a process that does not use it pays nothing."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from tenterhook._model.events import Header
from tenterhook._model.failures import ids_of
from tenterhook.errors import Denied

Carrier = Mapping[str, str]
"""W3C trace context: `traceparent`, and perhaps `tracestate`."""

NO_SPAN = nullcontext()


def is_on() -> bool:
    """Whether this process has a tracer provider."""
    api = sys.modules.get("opentelemetry.trace")
    return api is not None and not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)


def current() -> dict[str, str] | None:
    """The running span, to be continued in another process."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None or not (span := api.get_current_span().get_span_context()).is_valid:
        return None
    carrier = {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
    return carrier | {"tracestate": span.trace_state.to_header()} if span.trace_state else carrier


@contextmanager
def span(name: str, kind: str, header: Header, parent: Carrier | None, **attributes: str | int) -> Iterator[None]:
    """With no `parent` it is a child of the running span. It records an exception's type, never its text."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with trace.get_tracer("tenterhook").start_as_current_span(
        name,
        None if parent is None else TraceContextTextMapPropagator().extract(parent),
        trace.SpanKind[kind],
        {f"tenterhook.{key}": value for key, value in {**ids_of(header), **attributes}.items()},
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        try:
            yield
        except Denied:
            started.set_attribute("tenterhook.denied", True)
            raise
        except BaseException as error:
            started.set_attribute("error.type", type(error).__name__)
            started.set_status(trace.StatusCode.ERROR)
            raise
