"""Exporting a front end's or worker's spans, as OpenTelemetry's own variables say."""

import logging
import os

from tenterhook.host import tracing

log = logging.getLogger("tenterhook")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def start_exporting() -> None:
    """A tracer provider that the hooks file has set is left as it is."""
    if tracing.is_on() or not any(map(os.environ.get, _ENDPOINTS)):
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        # Not an error: a platform may set that variable for every process.
        log.warning("an OTLP endpoint is set, but no spans are sent without the extra `otel`")
        return
    os.environ.setdefault("OTEL_SERVICE_NAME", "tenterhook")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
