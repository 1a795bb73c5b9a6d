-- Each write is a procedure that ends its own transaction, as the last thing that it does.
-- So a client that is frozen or cut off holds no lock. A procedure that has a _failure sets
-- it to the reason why it has changed nothing; an error would fill the server's log.

-- set_up begins a transaction, overriding what the server, the database or the role has set.
CREATE OR REPLACE PROCEDURE coord.set_up() LANGUAGE plpgsql AS $$
DECLARE
	_unused text; -- An assignment costs much less than PERFORM, which starts the executor.
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	_unused := set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)
		-- Only a warning tells of a commit that no standby has confirmed.
		|| set_config('client_min_messages', 'warning', true)
		-- While one commit hangs, the calls behind it must not use up the server's connections.
		|| set_config('lock_timeout', '5s', true)
		-- Plans are kept, and one that was made for an empty table must also serve a full one.
		|| set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('enable_seqscan', 'off', true) || set_config('jit', 'off', true)
		-- Only a plain scan of an index marks its dead rows, so that the next scan skips them.
		|| set_config('enable_bitmapscan', 'off', true);
END $$;

CREATE OR REPLACE PROCEDURE coord.finish(_failure text) LANGUAGE plpgsql AS $$
BEGIN
	IF _failure IS NULL THEN
		COMMIT;
	ELSE
		ROLLBACK;
	END IF;
END $$;

-- take_turn begins a write. The first on a server that has just started, or in a copy, takes stock.
CREATE OR REPLACE PROCEDURE coord.take_turn() LANGUAGE plpgsql AS $$
DECLARE
	_boot timestamptz;
BEGIN
	LOOP
		CALL coord.set_up();
		SELECT CASE WHEN writer = xmin AND database = coord.database() AND NOT new_salt AND (current_setting('fsync')::boolean OR NOT durable) THEN boot END
		INTO _boot FROM coord.state FOR UPDATE;
		PERFORM coord.shut_gate();
		EXIT WHEN _boot = pg_postmaster_start_time();
		PERFORM coord.take_stock();
		COMMIT;
	END LOOP;
END $$;

-- admit begins a write of a lease. A new epoch is committed first, so that it stands even if the write fails.
CREATE OR REPLACE PROCEDURE coord.admit(_lease text, _epoch bigint, INOUT _failure text) LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE PROCEDURE coord.open_lease(_lease text, _namespace bytea, _timeout interval, _asks boolean) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	INSERT INTO coord.leases (id, namespace, timeout, lines) VALUES (_lease, _namespace, _timeout, CASE WHEN _asks THEN '{}'::integer[] END);
	UPDATE coord.state SET longest_timeout = _timeout WHERE longest_timeout < _timeout;
	IF FOUND AND EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten') THEN
		PERFORM coord.hold_back(); -- A forgotten lease may have been of the same program.
	END IF;
	COMMIT;
END $$;

-- renew_lease takes the last beat that was confirmed, and the _boot that was returned with it. If
-- another server lacks that beat, it has lost commits, even though it has seen no sign of that itself.
CREATE OR REPLACE PROCEDURE coord.renew_lease(_lease text, _beat bigint, _confirmed bigint, INOUT _boot timestamptz, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.set_up();
	IF _confirmed > 0 AND _boot <> pg_postmaster_start_time() THEN
		IF NOT EXISTS (SELECT FROM coord.leases WHERE id = _lease AND beat >= _confirmed OR id = 'forgotten') THEN
			CALL coord.take_turn();
			PERFORM coord.hold_back();
		END IF;
	END IF;
	_boot := pg_postmaster_start_time();
	UPDATE coord.leases SET beat = _beat, renewed = now() WHERE id = _lease;
	_failure := CASE WHEN NOT FOUND THEN 'lease gone' END;
	COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE coord.close_lease(_lease text) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	DELETE FROM coord.leases WHERE id = _lease;
	COMMIT;
END $$;

-- reap ends the leases that still have the beats which the caller has seen on this same server.
CREATE OR REPLACE PROCEDURE coord.reap(_boot timestamptz, _leases text[], _beats bigint[]) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	DELETE FROM coord.leases l USING unnest(_leases, _beats) seen (id, beat)
	WHERE l.id = seen.id AND l.beat = seen.beat AND _boot = pg_postmaster_start_time();
	COMMIT;
END $$;

-- hand_on takes how much longer a session that is closing would have had to watch each of these beats.
CREATE OR REPLACE PROCEDURE coord.hand_on(_boot timestamptz, _leases text[], _beats bigint[], _rests interval[]) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.take_turn();
	UPDATE coord.leases l SET watched_boot = _boot, watched_beat = l.beat,
		watched_rest = least(seen.rest, CASE WHEN (watched_boot, watched_beat) = (_boot, l.beat) THEN watched_rest END)
	FROM unnest(_leases, _beats, _rests) seen (id, beat, rest)
	WHERE l.id = seen.id AND l.beat = seen.beat AND _boot = pg_postmaster_start_time();
	DELETE FROM coord.leases WHERE id = ANY (_leases) AND (watched_boot, watched_beat) = (pg_postmaster_start_time(), beat) AND watched_rest <= '0';
	COMMIT;
END $$;
