-- This installs the schema "coord", upgrades it to revision {{revision}}, or repairs it. Sessions may be at work meanwhile.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_min_messages = warning;

DO $install$
DECLARE
	_session boolean := {{by session}}; -- and not an administrator
	_tries   integer := CASE WHEN _session THEN 1 ELSE 300 END;
	_fresh   boolean := to_regclass('coord.state') IS NULL;
	_whole   boolean := num_nulls(to_regclass('coord.leases'), to_regclass('coord.entries'), to_regclass('coord.nodes'), to_regclass('coord.signposts')) = 0;
	_found   integer;
	_command text;
BEGIN
-- A dump that is being loaded brings the routines first and the keys last. A session must keep out of its way.
IF _session AND to_regproc('coord.take_turn') IS NOT NULL AND to_regclass('coord.state_pkey') IS NULL THEN
	RAISE object_in_use USING MESSAGE = 'the schema "coord" is being restored, or needs the repair that "coord schema" prints';
END IF;

IF _fresh THEN
	-- IF NOT EXISTS would ask for the right to create a schema even if this one is there.
	IF to_regnamespace('coord') IS NULL THEN
		CREATE SCHEMA coord;
	END IF;
	-- Of several that get here at once, the others wait for the first, and then fail.
	CREATE TABLE coord.state (version integer PRIMARY KEY);
	_fresh := to_regclass('coord.leases') IS NULL;
END IF;

-- A request for a lock that queues, as behind pg_dump, blocks all who come after it. So it soon gives way.
SET LOCAL lock_timeout = '100ms';
FOR _try IN 1 .. _tries LOOP
BEGIN
-- Writes lock this table first. Once it is ours, none is under way.
LOCK coord.state;
_found := (SELECT coalesce(to_jsonb(s) ->> 'revision', '1') FROM coord.state s);
IF _found > {{revision}} OR _found = {{revision}} AND _session THEN
	RETURN;
END IF;

{{definitions}}
-- To drop coord.leases drops the keys that refer to it.
FOR _command IN
	SELECT format('DELETE FROM %1$s WHERE lease NOT IN (SELECT id FROM coord.leases) AND lease IS NOT NULL;
		ALTER TABLE %1$s ADD FOREIGN KEY (lease) REFERENCES coord.leases ON DELETE CASCADE', name)
	FROM unnest('{coord.entries, coord.nodes}'::regclass[]) name
	WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = name AND contype = 'f')
LOOP
	EXECUTE _command;
END LOOP;
EXIT;
EXCEPTION WHEN lock_not_available THEN
	IF _try = _tries THEN
		RAISE lock_not_available USING MESSAGE = 'the schema "coord" is in use by a long transaction, such as that of pg_dump';
	END IF;
	PERFORM pg_sleep(1);
END;
END LOOP;

-- What is new gets the owner of what was there, who can then make the next upgrade. Whoever may call one routine may call all.
FOR _command IN
	SELECT format('ALTER ROUTINE %s OWNER TO %s', p.oid::regprocedure, state.relowner::regrole)
	FROM pg_proc p, pg_class state
	WHERE state.oid = 'coord.state'::regclass AND p.pronamespace = state.relnamespace AND p.proowner <> state.relowner
	UNION ALL
	SELECT DISTINCT format('GRANT EXECUTE ON ALL ROUTINES IN SCHEMA coord TO %s', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
	FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) WHERE oid = 'coord.take_turn'::regproc
LOOP
	EXECUTE _command;
END LOOP;

IF _found IS NULL THEN
	INSERT INTO coord.state (version, salt) VALUES (1, uuid_send(gen_random_uuid()));
END IF;
PERFORM coord.take_stock();
-- Holders have gone with a table, or sessions listen on the channels of another salt. So every lease ends.
IF NOT _fresh AND (_found IS NULL OR NOT _whole) THEN
	PERFORM coord.hold_back();
	DELETE FROM coord.leases WHERE id <> 'forgotten';
END IF;
UPDATE coord.state SET revision = {{revision}}, oldest_client = {{oldest client}} WHERE true;
END $install$;
