"""What becomes of a request to a model API: who sent it, whether it is admitted, and which way it goes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from time import monotonic

from aiohttp import web

from tenterhook.host import Header, tracing
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.admission import Admission
from tenterhook_service.frontend.errors import Invalid
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.gateway import identity
from tenterhook_service.gateway.errors import error_response, problem_in
from tenterhook_service.gateway.exchange import Exchange, outcome_of
from tenterhook_service.gateway.metrics import GatewayMetrics
from tenterhook_service.gateway.points import Coverages, GatewayPoints
from tenterhook_service.gateway.reply import ReplyJudge
from tenterhook_service.gateway.request import Request
from tenterhook_service.gateway.routes import ANTHROPIC, MODELS, OPENAI, REFUSED, Route, Routes, split_ids
from tenterhook_service.gateway.upstream import Providers, Upstream
from tenterhook_service.wires.http import HttpRefused, check_is_json, expected_size, read_body


class Gateway:
    def __init__(
        self, front_end: FrontEnd, settings: Settings, routes: Routes, upstreams: Mapping[str, Upstream]
    ) -> None:
        self.metrics = GatewayMetrics()
        self._front_end, self._routes, self._providers = front_end, routes, Providers(upstreams)
        self._coverages = Coverages()
        # Apart from the other wires', since a request holds its place for as long as the model takes.
        self._admission = Admission(settings.max_in_flight, settings.max_in_flight_bytes)

    async def close(self) -> None:
        await self._providers.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        arrived, headers, route, outcome = monotonic(), request.headers, REFUSED, "cancelled"
        path, mark, query = request.raw_path.partition("?")
        org_id, agent_id, path = split_ids(path)
        self.metrics.open += 1
        try:
            caller = identity.caller_of(self._front_end, headers)
            if headers.get("Upgrade", "").lower() == "websocket":  # At this status, Codex falls back to HTTP.
                raise HttpRefused(426, "route_not_governed", "hooks do not govern WebSockets: use HTTP")
            route = self._routes.find(request.method, path)
            ids = identity.org_and_agent(caller, headers, org_id, agent_id)
            upstream = self._providers.choose(route.provider, headers)
            exchange = Exchange(request, self._providers, upstream, path + mark + query)
            if route.api:
                check_is_json(request)
            with self._admission.admitted(expected_size(request), ids[0]) as admitted:
                body = await read_body(request, admitted)
                if body and route is MODELS:
                    raise Invalid("a request for models has no body")
                response = await self._forward(request, route, ids, exchange, body)
            outcome = exchange.outcome
            return response
        except ConnectionResetError:
            return web.Response(status=499)  # Nobody is there to read it.
        except Exception as error:
            problem = problem_in(error)
            outcome = outcome_of(problem.status, error)
            is_anthropic = "anthropic-version" in headers or path.startswith("/v1/messages")
            return error_response(problem, route.provider or (ANTHROPIC if is_anthropic else OPENAI), headers)
        finally:
            self.metrics.open -= 1
            self.metrics.observe(route.name, outcome, monotonic() - arrived)

    async def _forward(
        self, request: web.BaseRequest, route: Route, ids: tuple[str, str], exchange: Exchange, body: bytes
    ) -> web.StreamResponse:
        front_end, session_id = self._front_end, identity.named_session(request.headers)
        coverage = self._coverages.of(front_end.hook_set, *ids)
        front_end.count_call(ids[0])
        if not (route.api and coverage.watched):
            with _span(route, (*ids, session_id), request.headers):
                return await exchange.passed(body)
        work = await front_end.work_in_turn(ids[0], len(body))
        read = Request(route.api, body)
        points = GatewayPoints(front_end, coverage, (*ids, session_id or read.derived_session(work)), work)
        with _span(route, points.ids, request.headers):
            judge = None
            try:
                screened = await read.screened(points, has_reply=route.has_reply)
                judge = ReplyJudge(points, screened.call, screened.hidden_tools)
                if not (route.has_reply and judge.reads):
                    return await exchange.passed(screened.body)
                return await exchange.governed(
                    screened.body, route.api, judge, is_stream=read.is_stream, hides_usage=screened.hides_usage
                )
            except ConnectionResetError:
                raise
            except Exception as error:
                return exchange.refusal(error, judge)


def _span(route: Route, ids: tuple[str, str, str], headers: Mapping[str, str]) -> AbstractContextManager[None]:
    if not tracing.is_on():
        return tracing.NO_SPAN
    parent = {key: headers[key] for key in ("traceparent", "tracestate") if key in headers}
    return tracing.span(f"gateway {route.name}", "SERVER", Header("", 0.0, "", *ids), parent)
