-- Joins and leaves have a fast path, on which they pass a gate side by side. Whoever takes the turn shuts that gate,
-- and so is still alone. The gate and the paths' locks are advisory locks, whose first key spells "coor".
--
-- Locks are taken in this order: the table coord.state, its row, the gate, the paths, the right to number changes.

-- shut_gate is for a caller that has locked the row of coord.state.
CREATE OR REPLACE FUNCTION coord.shut_gate() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(1668247410, -1);
END $$;

CREATE OR REPLACE FUNCTION coord.hash(_path bytea) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
	SELECT hashtext(encode(_path, 'hex'))
$$;

-- pass_gate locks paths, and turns off the triggers that would take the turn and announce every change.
-- Paths share 2,048 locks, so that batches cannot fill the server's table of locks.
CREATE OR REPLACE FUNCTION coord.pass_gate(_paths bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	LOCK coord.state IN ACCESS SHARE MODE;
	PERFORM pg_advisory_xact_lock_shared(1668247410, -1), set_config('coord.fast_path', 'on', true);
	PERFORM pg_advisory_xact_lock(1668247410, key) FROM (SELECT coord.hash(path) & 2047 FROM unnest(_paths) path ORDER BY 1) keys (key);
END $$;

-- announce_in_order is announce for the fast path. Pollers need the ids of changes to be in the order of their commits.
CREATE OR REPLACE FUNCTION coord.announce_in_order(_event text, _path bytea, _token bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(1668247410, -2);
	PERFORM coord.announce(_event, _path, _token, ARRAY['line'::bytea || _path]);
END $$;
