-- Each statement here makes what is missing, so that one script installs, upgrades and repairs.
-- Prefer a new column to a new table, since roles are granted table by table.
--
-- Paths are bytes, with their namespace in front, so that no encoding or collation has a say in which are the same.

-- coord.state has one row. A write takes its turn by locking that row until it commits. Renewals and the fast path do not.
ALTER TABLE coord.state
	ADD IF NOT EXISTS salt            bytea NOT NULL,                -- keeps the channels' names from roles that cannot read this
	ADD IF NOT EXISTS boot            timestamptz,                   -- when the server that took the last write had started
	ADD IF NOT EXISTS writer          xid,                           -- the row's own xmin, unless the row has come from elsewhere
	ADD IF NOT EXISTS revision        integer NOT NULL DEFAULT 1,
	ADD IF NOT EXISTS oldest_client   integer NOT NULL DEFAULT 1,    -- a session that knows only earlier revisions is refused
	ADD IF NOT EXISTS timeline        text,                          -- of that server
	ADD IF NOT EXISTS durable         boolean NOT NULL DEFAULT true, -- that server has not been seen with fsync off
	ADD IF NOT EXISTS database        oid,                           -- in which that write was made
	ADD IF NOT EXISTS new_salt        boolean NOT NULL DEFAULT false, -- no session has written here since the salt was made or replaced
	ADD IF NOT EXISTS longest_timeout interval NOT NULL DEFAULT '30 seconds'; -- at least that of any lease so far

CREATE SEQUENCE IF NOT EXISTS coord.tokens;

CREATE TABLE IF NOT EXISTS coord.leases (
	id        text PRIMARY KEY,
	namespace bytea NOT NULL,
	timeout   interval NOT NULL,
	beat      bigint NOT NULL DEFAULT 0,          -- each renewal gives it a new value
	renewed   timestamptz NOT NULL DEFAULT now(), -- says which leases to watch, never which to end
	epoch     bigint NOT NULL DEFAULT 0           -- writes that were sent in an earlier one are turned away
);
-- Sessions that have closed have watched this beat on this server, and have left the rest of the timeout to others.
ALTER TABLE coord.leases ADD IF NOT EXISTS watched_beat bigint, ADD IF NOT EXISTS watched_boot timestamptz, ADD IF NOT EXISTS watched_rest interval;
-- The hashes of the paths whose every change the lease has asked to hear of. A session of an
-- earlier revision never asks, and leaves this NULL. The fast path is not used while it has a lease.
ALTER TABLE coord.leases ADD IF NOT EXISTS lines integer[];
CREATE INDEX IF NOT EXISTS leases_unasking_idx ON coord.leases (id) WHERE lines IS NULL;
CREATE INDEX IF NOT EXISTS leases_asking_idx ON coord.leases (id) WHERE lines <> '{}';

CREATE TABLE IF NOT EXISTS coord.entries (
	token    bigint PRIMARY KEY,
	path     bytea NOT NULL,
	place    bigint NOT NULL, -- its token, or the place of the entry that it joined beside
	lease    text NOT NULL REFERENCES coord.leases ON DELETE CASCADE,
	id       text NOT NULL,
	kind     text NOT NULL,
	data     bytea NOT NULL,
	original bytea,           -- the data that it joined with, once that has been replaced
	since    timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE coord.entries
	ADD IF NOT EXISTS replicated boolean NOT NULL DEFAULT false, -- it has come from a publisher
	ADD IF NOT EXISTS askers     text[] NOT NULL DEFAULT '{}',   -- the leases that listen for it to leave
	ADD IF NOT EXISTS polled     boolean NOT NULL DEFAULT false; -- a session polls for it to leave
CREATE UNIQUE INDEX IF NOT EXISTS entries_lease_id_key ON coord.entries (lease, id);
CREATE INDEX IF NOT EXISTS entries_path_place_token_idx ON coord.entries (path, place, token);

CREATE TABLE IF NOT EXISTS coord.nodes (
	path     bytea PRIMARY KEY,
	parent   bytea,
	data     bytea NOT NULL DEFAULT '',
	version  bigint NOT NULL DEFAULT 0,
	created  bigint NOT NULL,
	sequence bigint NOT NULL DEFAULT 0, -- the number of its next sequential child
	lease    text REFERENCES coord.leases ON DELETE CASCADE
);
CREATE INDEX IF NOT EXISTS nodes_parent_created_idx ON coord.nodes (parent, created);
CREATE INDEX IF NOT EXISTS nodes_lease_idx ON coord.nodes (lease) WHERE lease IS NOT NULL;

CREATE TABLE IF NOT EXISTS coord.signposts (
	namespace bytea PRIMARY KEY,
	data      bytea NOT NULL,
	version   bigint NOT NULL
);

-- The latest changes, for sessions that cannot hear NOTIFY. Their ids come from coord.draw.
-- A row with a negative id is no change; see coord.mark_drawn.
-- The table's own sequence is unused, but a dump of an earlier revision's data sets it.
CREATE TABLE IF NOT EXISTS coord.changes (
	id    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	event text NOT NULL,
	path  bytea NOT NULL,
	token bigint NOT NULL
);
