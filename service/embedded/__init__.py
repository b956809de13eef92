"""The whole of fanin in one process, on SQLite."""
