-- Each write is a procedure that ends its own transaction, as the last thing that it does.
-- So a client that is frozen or cut off holds no lock. A procedure that has a _failure sets
-- it to the reason why it has changed nothing; an error would fill the server's log.

-- set_up begins a transaction, overriding what the server, the database or the role has set.
CREATE PROCEDURE coord.set_up() LANGUAGE plpgsql AS $$
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	PERFORM
		set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
		-- Only a warning tells of a commit that no standby has confirmed.
		set_config('client_min_messages', 'warning', true),
		-- While one commit hangs, the calls behind it must not use up the server's connections.
		set_config('lock_timeout', '5s', true),
		-- Plans are kept, and one that was made for an empty table must also serve a full one.
		set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true);
END $$;

CREATE PROCEDURE coord.finish(_failure text) LANGUAGE plpgsql AS $$
BEGIN
	IF _failure IS NULL THEN
		COMMIT;
	ELSE
		ROLLBACK;
	END IF;
END $$;

-- take_turn begins a write. A server that has just started or loaded a dump may lack some
-- commits, so tokens first leap past any that those could have drawn: to the microseconds
-- since 2026, which pass faster than tokens are drawn. If the clock has been set back, they
-- leap by a billion.
CREATE PROCEDURE coord.take_turn() LANGUAGE plpgsql AS $$
DECLARE
	_boot  timestamptz;
	_clock bigint;
	_token bigint;
BEGIN
	LOOP
		CALL coord.set_up();
		SELECT CASE WHEN writer = xmin THEN boot END INTO STRICT _boot FROM coord.state FOR UPDATE;
		EXIT WHEN _boot = pg_postmaster_start_time();
		_clock := extract(epoch FROM clock_timestamp() - '2026-01-01 00:00 UTC') * 1000000;
		_token := nextval('coord.tokens');
		PERFORM setval('coord.tokens', CASE WHEN _clock > _token THEN _clock ELSE _token + 1000000000 END);
		UPDATE coord.state SET boot = pg_postmaster_start_time(), writer = pg_current_xact_id()::xid WHERE true;
		COMMIT;
	END LOOP;
END $$;

-- admit begins a write of a lease. A new epoch is committed first, so that it stands even if the write fails.
CREATE PROCEDURE coord.admit(_lease text, _epoch bigint, INOUT _failure text) LANGUAGE plpgsql AS $$
DECLARE
	_current bigint;
BEGIN
	LOOP
		CALL coord.take_turn();
		SELECT epoch INTO _current FROM coord.leases WHERE id = _lease;
		EXIT WHEN NOT FOUND OR _current >= _epoch;
		UPDATE coord.leases SET epoch = _epoch WHERE id = _lease;
		COMMIT;
	END LOOP;
	_failure := CASE WHEN _current IS NULL THEN 'lease gone' WHEN _current > _epoch THEN 'old epoch' END;
END $$;

CREATE PROCEDURE coord.open_lease(_lease text, _namespace bytea, _timeout interval) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	INSERT INTO coord.leases (id, namespace, timeout) VALUES (_lease, _namespace, _timeout);
	COMMIT;
END $$;

CREATE PROCEDURE coord.renew_lease(_lease text, _beat bigint, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.set_up();
	UPDATE coord.leases SET beat = _beat, renewed = now() WHERE id = _lease;
	_failure := CASE WHEN NOT FOUND THEN 'lease gone' END;
	COMMIT;
END $$;

CREATE PROCEDURE coord.close_lease(_lease text) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	DELETE FROM coord.leases WHERE id = _lease;
	COMMIT;
END $$;

-- reap ends the leases that still have the beats which the caller has seen on this same server.
CREATE PROCEDURE coord.reap(_boot timestamptz, _leases text[], _beats bigint[]) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	DELETE FROM coord.leases l USING unnest(_leases, _beats) seen (id, beat)
	WHERE l.id = seen.id AND l.beat = seen.beat AND _boot = pg_postmaster_start_time();
	COMMIT;
END $$;
