"""Every limit that users can meet."""

MIB = 1024 * 1024
DAY_MS = 86_400_000

MAX_EVENT_BYTES = MIB
MAX_VALUE_BYTES = MIB
MAX_RESULT_BYTES = 8 * MIB
MAX_NODES_BYTES = 8 * MIB
# A record that fanin writes holds at most a result, or an event with its headers, and an envelope.
MAX_RECORD_BYTES = 11 * MIB
MAX_NESTING = 200
MAX_ID_BYTES = 256
MAX_BRANCHES = 50_000
MAX_CONDITIONS = 50
MAX_CHAIN_NODES = 16
MAX_TIMEOUT_SECONDS = 400 * 86_400
MAX_DEADLINE_MS = 3653 * DAY_MS
MAX_DIGITS = 60
