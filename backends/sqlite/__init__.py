"""SQLite, as the store of the embedded service."""
