-- A database gets copied: by a dump, as a template, or by logical replication. The copy lacks what has happened
-- since, so coord.take_stock must know it for one. These routines let rows arrive, and leave the signs that it reads.

-- database returns the oid of this one. Not every server lets a role read pg_database.
CREATE OR REPLACE FUNCTION coord.database() RETURNS oid LANGUAGE sql STABLE AS $$
	SELECT split_part(pg_relation_filepath('coord.state'), '/', -2)::oid
$$;

-- refill makes the row of coord.state if it is missing, as in a copy with no data. It runs as the schema's owner,
-- since sessions may not insert there. It calls no other routine, since a repair may have yet to put those back.
CREATE OR REPLACE FUNCTION coord.refill() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	INSERT INTO coord.state (version, salt, writer, new_salt)
	SELECT 1, uuid_send(gen_random_uuid()), '0', true WHERE NOT EXISTS (SELECT FROM coord.state);
END $$;

-- refuse_if_incomplete keeps writes out of a restore, which brings keys and triggers last.
CREATE OR REPLACE FUNCTION coord.refuse_if_incomplete() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	IF (SELECT count(*) < 8 FROM pg_constraint WHERE connamespace = 'coord'::regnamespace AND contype IN ('p', 'f'))
		OR (SELECT count(*) < 3 FROM pg_trigger WHERE tgname = 'announce' AND tgrelid = ANY ('{coord.entries, coord.nodes, coord.signposts}'::regclass[]))
	THEN
		RAISE object_in_use USING MESSAGE = 'the schema "coord" is being restored, or needs the repair that "coord schema" prints';
	END IF;
END $$;

-- Two rows have the same key in every database. When one arrives from elsewhere, it replaces the one that is here.
CREATE OR REPLACE FUNCTION coord.replace_state() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	NEW.writer := '0';
	NEW.new_salt := NEW.new_salt OR EXISTS (SELECT FROM coord.state WHERE salt <> NEW.salt AND NOT new_salt);
	DELETE FROM coord.state WHERE true;
	RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION coord.replace_lease() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	DELETE FROM coord.leases WHERE id = NEW.id;
	RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER replace_row BEFORE INSERT ON coord.state FOR EACH ROW EXECUTE FUNCTION coord.replace_state();
CREATE OR REPLACE TRIGGER replace_row BEFORE INSERT ON coord.leases FOR EACH ROW WHEN (NEW.id = 'forgotten') EXECUTE FUNCTION coord.replace_lease();

-- pg_restore --data-only may bring a row before its lease. One such row would fail the load of its whole
-- table, so it is left out. Its holder is then among the forgotten.
CREATE OR REPLACE FUNCTION coord.skip_orphan() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	RETURN CASE WHEN EXISTS (SELECT FROM coord.leases WHERE id = NEW.lease) THEN NEW END;
END $$;

CREATE OR REPLACE TRIGGER skip_orphan BEFORE INSERT ON coord.entries FOR EACH ROW WHEN (NEW.since <> now()) EXECUTE FUNCTION coord.skip_orphan();
CREATE OR REPLACE TRIGGER skip_orphan BEFORE INSERT ON coord.nodes FOR EACH ROW WHEN (NEW.lease IS NOT NULL) EXECUTE FUNCTION coord.skip_orphan();

-- note_publisher runs on a subscriber, for each sign that a session is at work on the publisher. The next
-- write then starts the wait again, so a subscriber grants nothing until those sessions have gone.
CREATE OR REPLACE FUNCTION coord.note_publisher() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	UPDATE coord.state SET writer = '0' WHERE writer = xmin;
	RETURN NULL;
END $$;

-- take_entry runs on a subscriber, for each entry from the publisher. That entry may hold, and its session may move here.
-- A session that has joined the same line here may have seen itself first, and only be waiting out the wait. So its lease ends.
CREATE OR REPLACE FUNCTION coord.take_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM coord.state FOR UPDATE;
	PERFORM coord.shut_gate();
	DELETE FROM coord.leases WHERE id IN (SELECT lease FROM coord.entries WHERE path = NEW.path AND NOT replicated);
	NEW.replicated := true;
	RETURN NEW;
END $$;

-- The conditions are for pg_restore --disable-triggers, which leaves every trigger an ordinary one.
CREATE OR REPLACE TRIGGER note_publisher AFTER INSERT OR UPDATE OR DELETE ON coord.leases FOR EACH ROW
	WHEN (current_setting('session_replication_role') = 'replica') EXECUTE FUNCTION coord.note_publisher();
CREATE OR REPLACE TRIGGER take_entry BEFORE INSERT OR UPDATE ON coord.entries FOR EACH ROW
	WHEN (current_setting('session_replication_role') = 'replica') EXECUTE FUNCTION coord.take_entry();

ALTER TABLE coord.state ENABLE ALWAYS TRIGGER replace_row;
ALTER TABLE coord.leases ENABLE ALWAYS TRIGGER replace_row, ENABLE REPLICA TRIGGER note_publisher;
ALTER TABLE coord.entries ENABLE REPLICA TRIGGER take_entry;
