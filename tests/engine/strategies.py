"""Random nodes, and events for them."""

from hypothesis import strategies as st

from tests.support import chained, event, node

STATUSES = ["success", "skipped", "failure"]


@st.composite
def nodes(draw, name, upstream=None):
    inputs = list("ABCD"[: draw(st.integers(0, 4))])
    names = [*inputs, upstream] if upstream else inputs
    modes = ["wait_all", "wait_all", "first", "wait_any", *(["conditions"] if names else [])]
    fields = {
        "mode": (mode := draw(st.sampled_from(modes))),
        "failFast": draw(st.booleans()),
        "timeoutSeconds": draw(st.sampled_from([None, 2, 5, 20])),
        "timeoutFrom": draw(st.sampled_from(["open", "last_event"])),
        "rememberSeconds": draw(st.sampled_from([3, 1000])),
    }
    some = st.lists(st.sampled_from(names), unique=True) if names else st.just([])
    if draw(st.booleans()):
        fields["expectedBranchCount"] = draw(st.none() | st.integers(1, len(names) or 4))
    if mode == "conditions":
        wanted = st.lists(st.sampled_from(STATUSES), min_size=1, unique=True)
        fields["conditions"] = [{"nodeId": name, "statuses": draw(wanted)} for name in draw(some)]
        fields["conditionRelation"] = draw(st.sampled_from(["or", "and"]))
    elif mode != "first" and draw(st.booleans()):
        fields["selectedBranches"] = draw(some)
    is_quorum = (fields.get("expectedBranchCount") or 99) < len(names)
    if fields.get("selectedBranches") or (mode == "wait_all" and not is_quorum):
        fields["maxFailures"] = draw(st.sampled_from([0, 0, 1, 2, "0%", "34%", "50%", "100%"]))
    return node(name, [*inputs, *([chained(upstream)] if upstream else [])], **fields)


@st.composite
def scenarios(draw):
    """Nodes, of which each may feed the next, and events with their times in order."""
    names = "xyz"[: draw(st.integers(1, 3))]
    made = [
        draw(nodes(name, names[place - 1] if place and draw(st.booleans()) else None))
        for place, name in enumerate(names)
    ]
    rng, at, events = draw(st.randoms(use_true_random=True)), 0, []
    for serial in range(draw(st.integers(1, 60))):
        at += rng.choice([0, 0, 0, 1, 1000, 1000, 2000])
        target, execution = rng.choice(made), rng.choice(["e1", "e2"])
        is_open = not target["inputNodes"]
        fields = (
            {"expectedBranchCount": rng.randint(0, 4)}
            if rng.random() < (0.2 if is_open else 0.02)
            else {}
        )
        if rng.random() < 0.12:
            branch, fields["type"] = None, rng.choice(["open", "open", "open", "cancel", "release"])
        else:
            positional = is_open and (execution == "e1") != (rng.random() < 0.05)
            branch = rng.randint(0, 3) if positional else rng.choice("ABCD")
            fields["status"] = rng.choice([*STATUSES, "success"])
            # Some payloads are large enough to put a join's reports on pages.
            fields["payload"] = "x" * 5000 if rng.random() < 0.2 else serial
        events.append((at, event(branch, execution, target["_id"], **fields)))
    return made, events
