-- Each statement here makes what is missing, so that one script installs, upgrades and repairs.
-- Prefer a new column to a new table, since roles are granted table by table.
--
-- Paths are bytes, with their namespace in front, so that no encoding or collation has a say in which are the same.

-- coord.state has one row. Each write but a renewal locks it until it commits, which puts them all in one order.
ALTER TABLE coord.state
	ADD IF NOT EXISTS salt            bytea NOT NULL,                -- keeps the channels' names from roles that cannot read this
	ADD IF NOT EXISTS boot            timestamptz,                   -- when the server that took the last write had started
	ADD IF NOT EXISTS writer          xid,                           -- the row's own xmin, unless it has been loaded from a dump
	ADD IF NOT EXISTS revision        integer NOT NULL DEFAULT 1,
	ADD IF NOT EXISTS oldest_client   integer NOT NULL DEFAULT 1,    -- a session that knows only earlier revisions is refused
	ADD IF NOT EXISTS timeline        text,                          -- of that server
	ADD IF NOT EXISTS durable         boolean NOT NULL DEFAULT true, -- that server has not been seen with fsync off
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

CREATE TABLE IF NOT EXISTS coord.entries (
	token    bigint PRIMARY KEY,
	path     bytea NOT NULL,
	place    bigint NOT NULL, -- its token, or the place of the entry that it joined beside
	lease    text NOT NULL REFERENCES coord.leases ON DELETE CASCADE,
	id       text NOT NULL,
	kind     text NOT NULL,
	data     bytea NOT NULL,
	original bytea,           -- the data that it joined with, once that has been replaced
	since    timestamptz NOT NULL DEFAULT now(),
	UNIQUE (lease, id)
);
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

-- The latest changes, for sessions that cannot hear NOTIFY.
CREATE TABLE IF NOT EXISTS coord.changes (
	id    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	event text NOT NULL,
	path  bytea NOT NULL,
	token bigint NOT NULL
);
-- A copy of the rows may have come without the sequence.
PERFORM setval('coord.changes_id_seq', max(id)) FROM coord.changes HAVING max(id) >= (SELECT last_value FROM coord.changes_id_seq);
INSERT INTO coord.changes (event, path, token) SELECT 'installed', '', 0 WHERE NOT EXISTS (SELECT FROM coord.changes);
