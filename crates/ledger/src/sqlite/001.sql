-- One row: the id in checkpoints' origins, and the fingerprint of the secrets that belong here.
CREATE TABLE ledger (
    id          TEXT NOT NULL,
    fingerprint BLOB NOT NULL
) STRICT;

CREATE TABLE heads (
    workspace  TEXT PRIMARY KEY,
    size       INTEGER NOT NULL,
    peaks      BLOB NOT NULL, -- the right edge of the Merkle tree
    chain_hash BLOB NOT NULL,
    time       INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    workspace     TEXT NOT NULL,
    seq           INTEGER NOT NULL,
    body          TEXT NOT NULL, -- exactly the bytes that were hashed
    content_hash  BLOB NOT NULL,
    previous_hash BLOB NOT NULL,
    signature     BLOB NOT NULL,
    key_id        TEXT NOT NULL,
    nodes         BLOB NOT NULL, -- the Merkle subtrees that end here, by level
    PRIMARY KEY (workspace, seq)
) STRICT;

CREATE TABLE payloads (
    workspace TEXT NOT NULL,
    erasable  INTEGER NOT NULL,
    seq       INTEGER NOT NULL,
    sealed    BLOB NOT NULL,
    PRIMARY KEY (workspace, erasable, seq)
) STRICT;

CREATE TABLE records (
    workspace TEXT NOT NULL,
    key       TEXT NOT NULL,
    status    TEXT,
    owner     TEXT,
    due       INTEGER,
    value     TEXT NOT NULL,
    PRIMARY KEY (workspace, key)
) STRICT;

CREATE INDEX records_by_status ON records (workspace, status, key) WHERE status IS NOT NULL;
CREATE INDEX records_by_owner ON records (workspace, owner, status, key) WHERE owner IS NOT NULL;
CREATE INDEX records_by_due ON records (workspace, due) WHERE due IS NOT NULL;
