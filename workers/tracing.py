"""A span for each join that had traced events, linked to its branches. Needs the `otel` extra."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.step import JoinSpan

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_NS_PER_MS = 1_000_000
MOST_LINKS = 128


def start_tracing() -> Callable[[Sequence[JoinSpan]], None] | None:
    """None unless OpenTelemetry's own variables say where spans go."""
    if not any(map(os.environ.get, _ENDPOINTS)):
        return None
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
    except ImportError:
        # Platforms set these variables for every container, so this is no reason to refuse to start.
        logging.getLogger(__name__).warning(
            "no spans are sent: fanin was installed without its otel extra"
        )
        return None

    name = os.environ.get("OTEL_SERVICE_NAME", "fanin")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer, propagator = provider.get_tracer("fanin"), TraceContextTextMapPropagator()

    def context_of(traceparent: bytes | None) -> Any:
        return propagator.extract({"traceparent": (traceparent or b"").decode("latin-1")})

    def send(joins: Sequence[JoinSpan]) -> None:
        for join in joins:
            links = [
                trace.Link(
                    trace.get_current_span(context_of(parent)).get_span_context(),
                    {"fanin.branch": branch},
                )
                for branch, parent in join.branches[:MOST_LINKS]
            ]
            names = {"fanin.node": join.node_id, "fanin.execution_id": join.execution_id}
            span = tracer.start_span(
                f"join {join.node_id}",
                context_of(join.parent),
                attributes=names | {"fanin.outcome": join.outcome},
                links=links,
                start_time=join.opened_ms * _NS_PER_MS,
            )
            if join.outcome in ("failed", "timed_out"):
                span.set_status(trace.StatusCode.ERROR, join.outcome)
            span.end(join.completed_ms * _NS_PER_MS)

    return send
