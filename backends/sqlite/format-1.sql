-- The entries of `engine/state.py`. `due` and `forget` repeat what the value starts with.
CREATE TABLE state (
    kind TEXT NOT NULL,
    key BLOB NOT NULL,
    value BLOB NOT NULL,
    in_index BLOB,
    due INTEGER,
    forget INTEGER,
    PRIMARY KEY (kind, key)
);
CREATE INDEX state_by_due ON state (kind, due, key) WHERE due IS NOT NULL;
CREATE INDEX state_by_index ON state (kind, in_index, due, key) WHERE due IS NOT NULL;
CREATE INDEX state_by_forget ON state (forget) WHERE forget IS NOT NULL;

CREATE TABLE node_writes (id INTEGER PRIMARY KEY, write BLOB NOT NULL);

-- Results, discards and dead letters.
CREATE TABLE published (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    topic TEXT NOT NULL,
    execution BLOB,
    key BLOB,
    value BLOB,
    headers BLOB NOT NULL
);
CREATE INDEX published_by_execution ON published (execution, id);
CREATE INDEX published_by_topic ON published (topic, id);

-- One row: the latest time given to an input, and how many inputs there have been.
CREATE TABLE clock (at INTEGER NOT NULL, inputs INTEGER NOT NULL);
INSERT INTO clock VALUES (0, 0);
