"""The route by which a page learns that it is live, and what it may offer."""

from typing import Any

from ..schemas.status import DefaultTopics, ServerStatus
from ..schemas.times import format_time
from .routes import Answer, Call, Route, answer
from .tokens import Role

# A store that hangs is only found out by waiting, and a page asks every few seconds.
PATIENCE_S = 2.5


@Route("GET", "/api/status", Role.READ, {200: ServerStatus}, opening_s=PATIENCE_S)
async def get_status(call: Call) -> Answer:
    """The token's role, and which store this is. 503 within 3 s if a store is down or hangs."""
    service = call.service
    catalog = await service.check(PATIENCE_S)
    role: Any = call.role.name.lower()
    own = catalog.topics
    topics = DefaultTopics(own.events, own.merged, own.timeouts, own.failed, own.warnings)
    now = format_time(service.now_ms())
    return answer(ServerStatus(role, catalog.first_write_id, now, service.reads_topics, topics))
