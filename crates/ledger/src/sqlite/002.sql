-- The latest small commits, in order. They are newer than all that the other tables hold.
CREATE TABLE journal (
    position  INTEGER PRIMARY KEY,
    id        BLOB NOT NULL, -- random, since positions are used again
    workspace TEXT NOT NULL,
    changes   BLOB NOT NULL  -- see encoding.rs
) STRICT;
