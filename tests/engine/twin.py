"""The contract's sections 3 to 5, written as plainly as possible, to check the real rules against."""

from dataclasses import dataclass, field


@dataclass
class Join:
    deadline: int | None
    latest: int
    count: int | None = None
    positional: bool | None = None
    # For each branch: its index, name, status, payload and time.
    branches: dict = field(default_factory=dict)


class Twin:
    def __init__(self, nodes):
        self.nodes = {node["_id"]: node for node in nodes}
        self.joins, self.ended = {}, {}
        self.results, self.reasons = [], []

    def run(self, timed_events):
        for at, event in timed_events:
            self.pass_deadlines(before=at)
            self.arrive(at, event)
        self.pass_deadlines(before=float("inf"))
        return self

    def pass_deadlines(self, before):
        order = list(self.nodes)
        while due := [
            (join.deadline, order.index(key[0]), key)
            for key, join in self.joins.items()
            if join.deadline is not None and join.deadline < before
        ]:
            deadline, _, key = min(due)
            self.end(key, "timed_out", deadline)

    def arrive(self, at, event):
        key = event["mergeNodeId"], event["executionId"]
        node, kind = self.nodes[key[0]], event.get("type", "branch")
        timeout = node["timeoutSeconds"] and node["timeoutSeconds"] * 1000
        if key not in self.joins and at <= self.ended.get(key, -1):
            return self.reasons.append("late")
        if key not in self.joins and kind == "release":
            return self.reasons.append("not_waiting")
        join = self.joins.get(key) or Join(timeout and at + timeout, at)
        if problem := self.problem(node, join, event):
            return self.reasons.append(problem)
        self.joins[key] = join
        join.count = event.get("expectedBranchCount", join.count)
        join.latest = at
        if kind == "branch":
            join.positional = "branchIndex" in event
            name, names = event.get("nodeId"), self.names(node)
            index = names.index(name) if names else event.get("branchIndex", len(join.branches))
            status = event.get("status", "success")
            join.branches[event.get("branchIndex", name)] = (
                index,
                name,
                status,
                event.get("payload"),
                at,
            )
            if timeout and node.get("timeoutFrom") == "last_event":
                join.deadline = at + timeout
        outcome = {"cancel": "cancelled", "release": "merged"}.get(kind) or self.outcome(node, join)
        return outcome and self.end(key, outcome, at)

    def names(self, node):
        return [given["nodeId"] for given in node["inputNodes"]]

    def problem(self, node, join, event):
        names, count = self.names(node), event.get("expectedBranchCount")
        indexes = [branch[0] for branch in join.branches.values()]
        if count is not None and (
            names or join.count not in (None, count) or max(indexes, default=-1) >= count
        ):
            return "count_conflict"
        if event.get("type", "branch") != "branch":
            return None
        positional, branch = "branchIndex" in event, event.get("branchIndex", event.get("nodeId"))
        if branch not in names if names else join.positional not in (None, positional):
            return "unknown_branch"
        if branch in join.branches:
            same = join.branches[branch][2] == event.get("status", "success")
            return "duplicate" if same else "status_conflict"
        size = (
            None if names else self.size(node, join.count if count is None else count, positional)
        )
        return (
            "unknown_branch"
            if size is not None and event.get("branchIndex", len(indexes)) >= size
            else None
        )

    def size(self, node, announced, positional):
        if announced is not None or node["mode"] != "wait_all":
            return announced
        return node.get("expectedBranchCount", None if positional else 2)

    def outcome(self, node, join):
        mode, names, selected = node["mode"], self.names(node), node.get("selectedBranches")
        wanted = {
            condition["nodeId"]: condition["statuses"] for condition in node.get("conditions", [])
        }
        mattering = selected or list(wanted) or names
        size = len(mattering) if names else self.size(node, join.count, join.positional)
        reports = [(b[1], b[2]) for b in join.branches.values() if not names or b[1] in mattering]
        statuses = [status for _, status in reports]
        if mode == "conditions":
            hits = [s for name, s in reports if s in wanted.get(name, ["success", "skipped"])]
            need = 1 if node["conditionRelation"] == "or" else size
        elif not selected and (
            mode != "wait_all" or (node.get("expectedBranchCount") or 99) < len(names)
        ):
            hits = [status for status in statuses if status == "success"]
            need = node["expectedBranchCount"] if mode == "wait_all" else 1
        else:
            allowed = node.get("maxFailures", 0)
            if isinstance(allowed, str):
                share = int(allowed[:-1])
                allowed = (99 if share else 0) if size is None else size * share // 100
            hits = [s for s in statuses if s != "failure"] + [
                s for s in statuses if s == "failure"
            ][:allowed]
            need = size
        if need is not None and len([hit for hit in hits if hit != "skipped"]) >= need:
            return "merged"
        if statuses and set(statuses) == {"skipped"} and mode != "conditions":
            return "skipped" if len(reports) == size else None
        if len(reports) == size:
            return "merged" if len(hits) >= need else "failed"
        if size is None:
            hopeless = need is None and len(hits) < len(reports)
        else:
            hopeless = len(hits) + size - len(reports) < need
        return "failed" if hopeless and node["failFast"] else None

    def end(self, key, outcome, at):
        join, (name, execution) = self.joins.pop(key), key
        self.ended[key] = at + self.nodes[name]["rememberSeconds"] * 1000
        branches = [(*branch[:3], branch[4]) for branch in sorted(join.branches.values())]
        self.results.append((name, execution, outcome, at, branches))
        status = {"merged": "success", "skipped": "skipped"}.get(outcome, "failure")
        for other in self.nodes.values():
            if {"nodeType": "merge-node", "nodeId": name} in other["inputNodes"]:
                self.arrive(
                    at,
                    {
                        "mergeNodeId": other["_id"],
                        "executionId": execution,
                        "nodeId": name,
                        "status": status,
                    },
                )
