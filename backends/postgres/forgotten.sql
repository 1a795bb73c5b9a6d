-- A server that has lost commits may have forgotten a holder, whose deadline is still ahead. The lease
-- 'forgotten' then stands for all such holders. Nobody renews it, so sessions reap it as they do any other,
-- after watching it for its whole timeout by their own clocks. Nothing new is granted while it is there.

-- hold_back makes that lease, or starts its time again.
CREATE OR REPLACE FUNCTION coord.hold_back() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_timeout interval;
BEGIN
	SELECT greatest(longest_timeout, (SELECT max(timeout) FROM coord.leases)) INTO STRICT _timeout FROM coord.state FOR UPDATE;
	DELETE FROM coord.leases WHERE id = 'forgotten';
	INSERT INTO coord.leases (id, namespace, timeout, beat, renewed) VALUES ('forgotten', '', _timeout, coord.draw(), now() - _timeout);
END $$;

-- held_back is for reads, which may come before any write has taken stock.
CREATE OR REPLACE FUNCTION coord.held_back() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten')
		OR NOT EXISTS (SELECT FROM coord.state WHERE writer = xmin AND boot = pg_postmaster_start_time() AND database = coord.database() AND NOT new_salt);
END $$;

-- refuse_if_held_back fails with a code that sessions of every revision take as a reason to try again.
CREATE OR REPLACE FUNCTION coord.refuse_if_held_back() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	IF EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten') THEN
		RAISE lock_not_available USING CONSTRAINT = 'forgotten',
			MESSAGE = 'the server may have lost commits, and grants nothing until any holder that it has forgotten must have stopped';
	END IF;
END $$;

-- timeline returns the server's, which a promotion or a recovery from an archive changes. It is NULL if the server will not say.
CREATE OR REPLACE FUNCTION coord.timeline(OUT _timeline text, OUT _recovered boolean, OUT _from_backup boolean) LANGUAGE plpgsql AS $$
BEGIN
	_timeline := left(pg_walfile_name(pg_current_wal_insert_lsn()), 8);
	_recovered := pg_last_wal_replay_lsn() IS NOT NULL;
	-- A base backup that is simply started stays on its timeline. But its log ends with a whole segment, as a crash's seldom does.
	_from_backup := _recovered AND (pg_last_wal_replay_lsn() - '0/0') % pg_size_bytes(current_setting('wal_segment_size')) = 0;
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
	_timeline := NULL;
END $$;

-- recovered_before reports whether recovery is known to have ended by a moment. The server
-- does not say when it did, but does say when its latest checkpoint began.
CREATE OR REPLACE FUNCTION coord.recovered_before(_moment timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
	RETURN EXISTS (SELECT FROM pg_control_checkpoint() WHERE redo_lsn >= pg_last_wal_replay_lsn() AND checkpoint_time < _moment);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
	RETURN false;
END $$;

-- take_stock holds grants back if the database may lack commits, and records which server and database this is.
-- It must not run in a subtransaction, whose id would be the row's xmin.
CREATE OR REPLACE FUNCTION coord.take_stock() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_server   record := coord.timeline();
	_fsync    boolean := current_setting('fsync');
	_new_salt boolean;
	_copy     boolean;
	_lost     boolean;
BEGIN
	-- A new schema has one change. Any more have been loaded, without the row of coord.state.
	SELECT new_salt, writer <> xmin OR database <> coord.database() OR new_salt AND (SELECT count(*) > 1 FROM coord.changes), CASE
		WHEN boot = pg_postmaster_start_time() THEN false
		-- The schema is new. An earlier one may have been lost whole, which matters only for as long as its holders last.
		WHEN boot IS NULL THEN _server._recovered AND (_server._from_backup OR _server._timeline <> '00000001' OR NOT _fsync)
			AND NOT coord.recovered_before(now() - longest_timeout)
		WHEN _server._timeline IS NULL OR _server._from_backup OR NOT (durable AND _fsync) THEN true
		ELSE _server._timeline <> coalesce(timeline, '00000001')
	END INTO _new_salt, _copy, _lost FROM coord.state FOR UPDATE;
	IF NOT FOUND THEN
		RAISE undefined_table USING MESSAGE = 'coord.state has lost its row';
	END IF;
	IF _copy THEN
		PERFORM coord.refuse_if_incomplete();
	END IF;
	-- The leap is recorded, since a restore that is under way may yet set the sequence back.
	INSERT INTO coord.changes OVERRIDING SYSTEM VALUE VALUES (coord.leap(), 'installed', '', 0);
	UPDATE coord.state SET
		durable = _fsync AND (durable OR boot IS DISTINCT FROM pg_postmaster_start_time()),
		boot = pg_postmaster_start_time(), timeline = _server._timeline, database = coord.database(), writer = pg_current_xact_id()::xid,
		new_salt = false, longest_timeout = greatest(longest_timeout, (SELECT max(timeout) FROM coord.leases))
	WHERE true;
	IF _copy OR _lost THEN
		PERFORM coord.hold_back();
	END IF;
	IF _copy THEN
		-- A dump that was loaded under live sessions lacks their latest asks.
		PERFORM pg_notify(coord.channel(salt, 'copy'), 'installed 0 ') FROM coord.state;
		-- Sessions that know another salt listen on the wrong channels.
		DELETE FROM coord.leases WHERE _new_salt AND id <> 'forgotten';
		-- Replication checks no foreign key.
		DELETE FROM coord.entries WHERE NOT EXISTS (SELECT FROM coord.leases l WHERE l.id = lease);
		DELETE FROM coord.nodes WHERE lease IS NOT NULL AND NOT EXISTS (SELECT FROM coord.leases l WHERE l.id = lease);
	END IF;
END $$;
