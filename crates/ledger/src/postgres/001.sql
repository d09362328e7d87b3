-- The tables are those of sqlite/001.sql. What a caller can name is bytea: it sorts by its bytes, and may hold a NUL.

-- One row: the id in checkpoints' origins, and the fingerprint of the secrets that belong here.
CREATE TABLE wardkey_ledger (
    is_only     boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    id          text NOT NULL,
    fingerprint bytea NOT NULL
);

-- Every commit updates a row here, so there is room for the new version on the same page.
CREATE TABLE wardkey_heads (
    workspace  text COLLATE "C" PRIMARY KEY,
    size       bigint NOT NULL,
    peaks      bytea NOT NULL,
    chain_hash bytea NOT NULL,
    time       bigint NOT NULL
) WITH (fillfactor = 30);

CREATE TABLE wardkey_events (
    workspace     text COLLATE "C" NOT NULL,
    seq           bigint NOT NULL,
    body          bytea NOT NULL,
    content_hash  bytea NOT NULL,
    previous_hash bytea NOT NULL,
    signature     bytea NOT NULL,
    key_id        text NOT NULL,
    nodes         bytea NOT NULL,
    PRIMARY KEY (workspace, seq)
);

CREATE TABLE wardkey_payloads (
    workspace text COLLATE "C" NOT NULL,
    erasable  boolean NOT NULL,
    seq       bigint NOT NULL,
    sealed    bytea NOT NULL,
    PRIMARY KEY (workspace, erasable, seq)
);

-- Encrypted bytes do not compress.
ALTER TABLE wardkey_payloads ALTER sealed SET STORAGE EXTERNAL;

CREATE TABLE wardkey_records (
    workspace text COLLATE "C" NOT NULL,
    key       bytea NOT NULL,
    status    text COLLATE "C",
    owner     bytea,
    due       bigint,
    value     bytea NOT NULL,
    PRIMARY KEY (workspace, key)
);

CREATE INDEX wardkey_records_by_status ON wardkey_records (workspace, status, key) WHERE status IS NOT NULL;
CREATE INDEX wardkey_records_by_owner ON wardkey_records (workspace, owner, status, key) WHERE owner IS NOT NULL;
CREATE INDEX wardkey_records_by_due ON wardkey_records (workspace, due) WHERE due IS NOT NULL;
