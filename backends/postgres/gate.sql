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
-- A line has one lock for its joins, and another for its leaves and the asks about those. So a hand-off waits for no join.
-- Paths share 1,024 locks of each kind, so that batches cannot fill the server's table of locks.
CREATE OR REPLACE FUNCTION coord.pass_gate(_joins bytea[], _leaves bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_unused text; -- see coord.set_up
BEGIN
	LOCK coord.state IN ACCESS SHARE MODE;
	_unused := pg_advisory_xact_lock_shared(1668247410, -1) || set_config('coord.fast_path', 'on', true);
	IF cardinality(_joins || _leaves) = 1 THEN -- There is nothing to sort.
		_unused := pg_advisory_xact_lock(1668247410, coalesce(coord.hash(_joins[1]) & 1023, coord.hash(_leaves[1]) & 1023 | 1024));
	ELSE
		PERFORM pg_advisory_xact_lock(1668247410, key) FROM (
			SELECT coord.hash(unnest(_joins)) & 1023 UNION ALL SELECT coord.hash(unnest(_leaves)) & 1023 | 1024 ORDER BY 1) keys (key);
	END IF;
END $$;

-- announce_in_order is announce for the fast path. Pollers need the ids of changes to be in the order of their commits.
CREATE OR REPLACE FUNCTION coord.announce_in_order(_event text, _path bytea, _token bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(1668247410, -2);
	PERFORM coord.announce(_event, _path, _token, ARRAY['line'::bytea || _path]);
END $$;
