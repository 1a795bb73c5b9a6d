-- The schema of coord, version 1. Paths are bytes, with their namespace in front,
-- so that no encoding or collation has a say in which are the same.

DO $$ BEGIN
	-- IF NOT EXISTS would ask for the right to create a schema even if this one is there.
	IF to_regnamespace('coord') IS NULL THEN
		CREATE SCHEMA coord;
	END IF;
END $$;

-- One row. Each write but a renewal locks it until it commits, which puts them all in one order.
CREATE TABLE coord.state (
	version integer PRIMARY KEY,
	salt    bytea NOT NULL, -- keeps the channels' names from roles that cannot read this
	boot    timestamptz,    -- when the server that took the last write had started
	writer  xid             -- the row's own xmin, unless it has been loaded from a dump
);
INSERT INTO coord.state VALUES (1, uuid_send(gen_random_uuid()));

CREATE SEQUENCE coord.tokens;

CREATE TABLE coord.leases (
	id        text PRIMARY KEY,
	namespace bytea NOT NULL,
	timeout   interval NOT NULL,
	beat      bigint NOT NULL DEFAULT 0,          -- each renewal gives it a new value
	renewed   timestamptz NOT NULL DEFAULT now(), -- says which leases to watch, never which to end
	epoch     bigint NOT NULL DEFAULT 0           -- writes that were sent in an earlier one are turned away
);

CREATE TABLE coord.entries (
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
CREATE INDEX ON coord.entries (path, place, token);

CREATE TABLE coord.nodes (
	path     bytea PRIMARY KEY,
	parent   bytea,
	data     bytea NOT NULL DEFAULT '',
	version  bigint NOT NULL DEFAULT 0,
	created  bigint NOT NULL,
	sequence bigint NOT NULL DEFAULT 0, -- the number of its next sequential child
	lease    text REFERENCES coord.leases ON DELETE CASCADE
);
CREATE INDEX ON coord.nodes (parent, created);
CREATE INDEX ON coord.nodes (lease) WHERE lease IS NOT NULL;
INSERT INTO coord.nodes (path, created) VALUES ('', 0);

CREATE TABLE coord.signposts (
	namespace bytea PRIMARY KEY,
	data      bytea NOT NULL,
	version   bigint NOT NULL
);

-- The latest changes, for sessions that cannot hear NOTIFY. It is never empty.
CREATE TABLE coord.changes (
	id    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	event text NOT NULL,
	path  bytea NOT NULL,
	token bigint NOT NULL
);
INSERT INTO coord.changes (event, path, token) VALUES ('installed', '', 0);
