"""What each event, timer and change of nodes does to a join.

    none --event--> waiting --verdict, cancel, release or deadline--> marker --expiry--> none
                       ^                                                 |
                       +---------------- an `open` of a later attempt ---+

A warning leaves a join waiting. An event that comes past a timer first waits for that (`holding.py`).
"""

from typing import Final, cast, final

from msgspec import Raw

from ...schemas.events import Event, Status
from ...schemas.jsontext import dumps
from ...schemas.nodes import Outcome
from ..nodes.catalog import Catalog
from ..nodes.inputs import InputKey
from ..nodes.plan import Plan
from ..records import Output, Record, trace_headers
from ..state import due_at
from ..step import Loads, Step
from . import admission
from .admission import PENDING, Refusal
from .arrivals import Arrival, arrival
from .cache import PAGE_BYTES, JoinCache
from .holding import hold, must_wait, stop_holding
from .join import Join, Report
from .markers import encode_marker, marker_at
from .opening import opening_header
from .publishing import publish_own
from .rejections import returned, turned_away
from .results import Ending, build_result, tells_opening
from .shapes import shape_headers
from .slots import Slot
from .stats import count_ending
from .stored import branch_key
from .timers import pass_warning, set_timers, warning_due
from .verdict import verdict
from .versions import Instead, Unclaimed, for_opening, for_waiting, with_siblings

_CHAINED_STATUS: Final[dict[str, Status]] = {"merged": "success", "skipped": "skipped"}
_REQUESTED: Final[dict[str | None, Outcome]] = {"cancel": "cancelled", "release": "merged"}


@final
class Machine:
    def __init__(self, step: Step, catalog: Catalog) -> None:
        self._step = step
        self._catalog = catalog
        self.cache = JoinCache(step, catalog)
        self._result_bytes = catalog.topics.limits.result_bytes
        # Everything up to this time has been seen, so an event of this time waits for nothing.
        self.settled_ms = -1

    def arrive(self, arrived: Arrival) -> Loads:
        slot = self.cache.read(arrived.slot)
        if slot.join is not None and slot.node.has_migrations:
            yield from self.migrate(slot)
        if must_wait(self.cache, arrived, self.settled_ms):
            hold(self._step, self.cache, arrived)
            return

        join = slot.join
        if arrived.input is not None and (instead := self._instead_of(arrived, join)) is not None:
            for own in instead:
                if isinstance(own, Arrival):
                    yield from self.arrive(own)
                else:
                    self._turn_away(arrived, own)
            return

        if join is not None:
            plan = self._plan_of(slot, join)
        else:
            ended = marker_at(self._step.get(slot.marker_key), arrived.record.at)
            opening = for_opening(self._catalog, arrived, ended, self._step.budget)
            if not isinstance(opening, Plan):
                self._turn_away(arrived, opening)
                return
            plan, join = opening, Join(opening.version, arrived.record.at, None, [])
            set_timers(plan, join)
            if arrived.record.headers:
                join.trace = trace_headers(arrived.record.headers) or None

        if slot.was_paged or join.list_parts:
            yield from self._load_for(arrived, join)
        if (refusal := self._admit(plan, join, arrived)) is not None:
            self._turn_away(arrived, refusal)
            return
        slot.join, slot.has_changed = join, True
        if arrived.terms is not None or (plan.requires_open and arrived.type == "open"):
            yield from self._sift(slot, plan, join, arrived)
        outcome = _REQUESTED.get(arrived.type) or verdict(plan, join)
        if outcome is not None or join.size > self._result_bytes:
            ending = Ending(outcome or "failed", join.latest_at, released=arrived.type == "release")
            if arrived.type == "cancel" and arrived.payload not in (b"", b"null"):
                ending.cancellation = arrived.payload
            yield from self._end(slot, plan, join, ending, arrived)
            return
        if join.unpaged_size > PAGE_BYTES:
            self.cache.turn_pages(slot, plan, join)
        if arrived.terms is not None and arrived.terms.deadline_ms is not None:
            # The new deadline may have put some moments in the past.
            yield from self._warn_until(arrived.record.at - 1, slot, plan, join)
        self._note_timers(join)

    def resume_held(self, arrived: Arrival) -> Loads:
        stop_holding(self.cache, arrived)
        yield from self.arrive(arrived)

    def fail(self, slot: Slot, at: int | None, why: str, *, tells_chain: bool) -> Loads:
        """End a join on which the rules raise. A failed result takes the least to build."""
        if (join := self.cache.read(slot).join) is None:
            return
        plan, ending = self._plan_of(slot, join), Ending("failed", at or join.latest_at)
        ending.error = why
        if tells_chain:
            yield from self._end(slot, plan, join, ending)
        else:
            yield from self._take_in(slot, plan, join)
            self._publish(slot, plan, join, ending)

    def time_out(self, slot: Slot) -> Loads:
        yield from self.migrate(slot)
        join = slot.join
        if join is None or join.deadline is None or join.deadline > self.settled_ms:
            return
        plan = self._plan_of(slot, join)
        # Only a migration leaves any, by moving them into the past together with the deadline.
        yield from self._warn_until(join.deadline, slot, plan, join)
        yield from self._end(slot, plan, join, Ending("timed_out", join.deadline))

    def warn(self, slot: Slot) -> Loads:
        yield from self.migrate(slot)
        if (join := slot.join) is not None:
            yield from self._warn_until(self.settled_ms, slot, self._plan_of(slot, join), join)
            self._note_timers(join)

    def migrate(self, slot: Slot) -> Loads:
        """Follow a change that was made with applyToPending."""
        join = self.cache.read(slot).join
        if join is None:
            return
        old = self._plan_of(slot, join)
        if (plan := self._catalog.migrated(old)) is old:
            return
        unpaged = join.reports
        yield from self.cache.gather(slot, join)
        admission.migrate(join, old, plan)
        join.reports = unpaged
        slot.has_changed = True
        if outcome := verdict(plan, join):
            yield from self._end(slot, plan, join, Ending(outcome, join.latest_at))
        else:
            self._note_timers(join)

    def branch_keys(self, arrived: Arrival) -> list[bytes]:
        """Where an earlier report of this branch would be noted, if its join has pages."""
        slot, join = arrived.slot, arrived.slot.join
        if join is None or not slot.was_paged or arrived.type != "branch":
            return []
        branch = self._identify(self._plan_of(slot, join), join, arrived)
        return [branch_key(slot.marker_key, branch)] if isinstance(branch, int | str) else []

    def _instead_of(self, arrived: Arrival, join: Join | None) -> list[Instead] | None:
        catalog, budget, instead = self._catalog, self._step.budget, None
        if join is not None:
            instead = for_waiting(catalog, self._plan_of(arrived.slot, join), arrived, budget)
        if instead is None and arrived.has_siblings:
            return with_siblings(catalog, arrived, budget)
        return instead

    def _load_for(self, arrived: Arrival, join: Join) -> Loads:
        names = None if arrived.terms is None else arrived.terms.branches
        # A list of another length differs in any case, and a short one must not cost a long read.
        if names is not None and len(names) == join.announced:
            yield from self.cache.read_list(arrived.slot, join)
        yield from self._step.need(self.cache.list_keys(arrived))
        yield from self._step.need(self.branch_keys(arrived))

    def _identify(self, plan: Plan, join: Join, arrived: Arrival) -> int | str | Refusal:
        keys = self.cache.list_keys(arrived) if join.list_parts else None
        return admission.identify(plan, join, arrived, self._step.require(keys[0]) if keys else b"")

    def _plan_of(self, slot: Slot, join: Join) -> Plan:
        plan = slot.node.current
        if plan is not None and plan.version == join.version:
            return plan
        return self._catalog.plan(slot.node.id, join.version)

    def _note_timers(self, join: Join) -> None:
        step = self._step
        if join.deadline is not None and (due := due_at(join.deadline, 1)) < step.earliest:
            step.earliest = due
        if join.next_warning is not None:
            step.earliest = min(step.earliest, warning_due(join.next_warning))

    def _admit(self, plan: Plan, join: Join, arrived: Arrival) -> Refusal | None:
        """Change the join by this event, or change nothing and say why not."""
        count, terms = arrived.count, arrived.terms
        if terms is not None and (refusal := admission.check_deadline(arrived)):
            return refusal
        if terms is not None and terms.branches is not None:
            if refusal := admission.check_list(plan, join, terms.branches, count):
                return refusal
        elif count is not None and (refusal := admission.check_count(plan, join, count)):
            return refusal
        if arrived.type == "branch":
            if refusal := self._admit_branch(plan, join, arrived):
                return refusal
        elif arrived.type == "open":
            is_news = admission.add_open(plan, join, arrived)
            if not is_news and count in (None, join.announced):
                return None
        if count is not None:
            join.announced = count
        if arrived.record.at > join.latest_at:
            join.latest_at = arrived.record.at
        return None

    def _admit_branch(self, plan: Plan, join: Join, arrived: Arrival) -> Refusal | None:
        branch = self._identify(plan, join, arrived)
        if isinstance(branch, Refusal):
            return branch
        first = None
        if join.reported or join.pending:
            first = self.cache.earlier_status(arrived.slot, join, branch)
        if first is not None and first != "pending":
            return admission.repeat(first, arrived)
        if not plan.inputs and (
            refusal := admission.check_room(plan, join, arrived.index, arrived.count)
        ):
            return refusal
        if arrived.status != "pending":
            admission.add_branch(plan, join, arrived, branch)
        else:
            self._turn_away(arrived, PENDING)
            if first is None:
                admission.add_pending(plan, join, arrived, branch)
        admission.restart(plan, join, arrived.record.at)
        return None

    def _sift(self, slot: Slot, plan: Plan, join: Join, opening: Arrival) -> Loads:
        """An `open` has been admitted. Branches that came before it may turn out not to be the join's."""
        names = None if opening.terms is None or join.list_parts else opening.terms.branches
        count = plan.count(join.announced) if names is None else len(names)
        if count is None or (names is None and join.highest_index < count):
            return
        yield from self._take_in(slot, plan, join)
        strays = admission.sift(plan, join, names, count)
        problem = f"the join has {count} branches, counted from 0"
        if names is not None:
            problem = "this branch had reported, but expectedBranches does not list it"
        self._return(slot, join, strays, Refusal("unknown_branch", problem))
        if names is not None:
            self.cache.write_list(slot, join, names)

    def _warn_until(self, time_ms: int, slot: Slot, plan: Plan, join: Join) -> Loads:
        step, unpaged = self._step, join.reports
        while join.next_warning is not None and join.next_warning <= time_ms:
            yield from self.cache.gather(slot, join)
            still = Ending("waiting", max(join.next_warning, join.latest_at))
            text = build_result(step, plan, slot.execution, join, still, self._result_bytes)
            step.publish(Output(plan.warning_topic, slot.execution, text, join.trace or ()))
            step.stats.counts["warnings", plan.id] += 1
            publish_own(step, self._catalog.topics, plan, slot.execution, join, still, text)
            join.reports, slot.has_changed = unpaged, True
            pass_warning(plan, join)

    def _turn_away(self, arrived: Arrival, why: Refusal | Unclaimed) -> None:
        if isinstance(why, Unclaimed):
            self._step.stats.counts["unclaimed", arrived.node_id] += 1
        else:
            self._step.reject(turned_away(self._catalog.topics, arrived, why))

    def _return(self, slot: Slot, join: Join, reports: list[Report], why: Refusal) -> None:
        for report in reports:
            if report.status != "pending":
                self._step.reject(returned(self._catalog.topics, slot, join, report, why))

    def _end(
        self, slot: Slot, plan: Plan, join: Join, ending: Ending, cause: Arrival | None = None
    ) -> Loads:
        if join.pages or join.list_parts:
            yield from self._take_in(slot, plan, join)
        has_cancellation = ending.cancellation is not None
        text, key = self._publish(slot, plan, join, ending), slot.execution
        publish_own(self._step, self._catalog.topics, plan, key, join, ending, text)
        if ending.has_outgrown and has_cancellation and cause is not None:
            self._turn_away(cause, Refusal("too_large", ending.error or ""))
        for name in slot.node.below:
            status = _CHAINED_STATUS.get(ending.outcome, "failure")
            event = Event(name, key.decode(), "branch", plan.id, None, status, Raw(text))
            trace = join.trace or ()
            record = Record("", f"node:{plan.id}", 0, ending.at, key, dumps(event), trace)
            yield from self.arrive(
                self._chained(record, event, self.cache.relative(slot, name), cause)
            )

    def _take_in(self, slot: Slot, plan: Plan, join: Join) -> Loads:
        """Move all that the join has outside its slot into memory."""
        yield from self.cache.gather(slot, join)
        self.cache.drop_outer(slot, plan, join)

    def _publish(self, slot: Slot, plan: Plan, join: Join, ending: Ending) -> bytes:
        step, key = self._step, slot.execution
        text = build_result(step, plan, key, join, ending, self._result_bytes)
        outcome = cast(Outcome, ending.outcome)
        result = Output(plan.result_topics[outcome], key, text, join.trace or ())
        if not plan.inputs and outcome in ("timed_out", "failed"):
            result.headers = [*result.headers, *shape_headers(join)]
        if not tells_opening(join, ending):
            result.headers = [*result.headers, opening_header(join.opened_at)]
        result.opened_ms = join.opened_at
        step.publish(result)
        step.results[slot.marker_key] = result
        count_ending(step.stats, slot, plan, join, ending)
        slot.join, slot.has_changed = None, True
        step.changes[slot.marker_key] = encode_marker(
            step.scratch(),
            outcome,
            plan.version,
            key,
            ending.at,
            step.now_ms,
            plan.remember_ms,
            join.attempt,
        )
        if ending.has_outgrown:
            self._return(slot, join, join.reports, Refusal("too_large", ending.error or ""))
        return text

    def _chained(self, record: Record, event: Event, slot: Slot, cause: Arrival | None) -> Arrival:
        """A result on its way down a chain. It is judged as of the reading of the event that caused it."""
        link, below = InputKey("branch", str(event.node_id), None), slot.node.current
        arrived = arrival(record, event, link)
        arrived.slot, arrived.revision = slot, slot.node.revision
        if cause is not None:
            record.origin, record.offset = cause.record.origin, cause.record.offset
            record.timed_by = cause.record.timed_by
            if cause.revision != arrived.revision:
                then = self._catalog.plan_at(slot.node.id, cause.revision)
                if then is not None and link in then.definitions:
                    below, arrived.revision = then, cause.revision
        arrived.version = 0 if below is None else below.version
        arrived.is_offer = below is None or link not in below.definitions
        return arrived
