-- Where nodes stand on the console's canvas. Format 1 had a write of nodes for each drag.
CREATE TABLE canvas (node TEXT PRIMARY KEY, x REAL NOT NULL, y REAL NOT NULL);

INSERT OR REPLACE INTO canvas
SELECT position.key, json_extract(position.value, '$.x'), json_extract(position.value, '$.y')
FROM node_writes, json_each(CAST(write AS TEXT), '$.positions') AS position
ORDER BY node_writes.id;

DELETE FROM node_writes WHERE json_array_length(CAST(write AS TEXT), '$.edits') = 0;
