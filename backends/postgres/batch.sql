-- change_lines makes first tries of joins, and leaves, each on another path. _tokens has the joins' tokens, and
-- _left has the ids of the entries that were there to leave. The last three arrays have a column each of the joins' lines.
--
-- Its plans are kept however the tables grow, so each lookup is a subquery that can only use its index.
CREATE OR REPLACE PROCEDURE coord.change_lines(
	_lease text, _epoch bigint, _paths bytea[], _ids text[], _kinds text[], _data bytea[], _lists boolean, _leave_paths bytea[], _leave_ids text[],
	INOUT _held_back boolean = false, INOUT _failure text = NULL, INOUT _tokens bigint[] = NULL, INOUT _left text[] = NULL,
	INOUT _line_joins bigint[] = NULL, INOUT _line_tokens bigint[] = NULL, INOUT _line_kinds text[] = NULL
) LANGUAGE plpgsql AS $$
DECLARE
	_fast    boolean;
	_watched integer[];
	_drawn   bigint;
	_gone    record;
	_unused  text; -- see coord.set_up
BEGIN
	LOOP
		CALL coord.set_up();
		_unused := coord.pass_gate(_paths, _leave_paths);
		-- The lease 'forgotten' has never asked either, so the fast path is not used while grants are held back.
		SELECT (SELECT epoch = _epoch FROM coord.leases WHERE id = _lease) AND NOT EXISTS (SELECT FROM coord.leases WHERE lines IS NULL)
			AND writer = xmin AND boot = pg_postmaster_start_time() AND database = coord.database() AND NOT new_salt AND (current_setting('fsync')::boolean OR NOT durable),
			ARRAY(SELECT unnest(lines) FROM coord.leases WHERE lines <> '{}')
		INTO _fast, _watched FROM coord.state;
		IF _fast IS NOT true THEN
			ROLLBACK;
			CALL coord.admit(_lease, _epoch, _failure);
			IF _failure IS NOT NULL THEN
				ROLLBACK;
				RETURN;
			END IF;
			_held_back := EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten');
		END IF;
		EXIT WHEN _ids = '{}';
		-- The table is locked before coord.changes is, as a TRUNCATE of both would lock them.
		LOCK coord.entries IN ROW EXCLUSIVE MODE;
		_drawn := coord.drawn();
		FOR _i IN 1 .. cardinality(_ids) LOOP
			_tokens[_i] := nextval('coord.tokens');
		END LOOP;
		EXIT WHEN _drawn < ALL (_tokens);
		-- The sequence has fallen behind. A change that is recorded in turn makes it leap.
		ROLLBACK;
		CALL coord.take_turn();
		PERFORM coord.announce('installed', '', 0, '{}');
		COMMIT;
	END LOOP;

	-- In turn, the triggers announce everything.
	IF _leave_ids <> '{}' THEN
		FOR _gone IN
			DELETE FROM coord.entries WHERE token = ANY (ARRAY(
				SELECT (SELECT CASE WHEN e.path = leaving.path THEN token END FROM coord.entries e WHERE lease = _lease AND e.id = leaving.id)
				FROM (SELECT unnest(_leave_paths), unnest(_leave_ids)) leaving (path, id)))
			RETURNING id, path, token, askers, polled OR coord.hash(path) = ANY (_watched) AS watched
		LOOP
			_left := _left || _gone.id;
			IF _fast AND _gone.watched THEN
				PERFORM coord.announce_in_order('left', _gone.path, _gone.token);
			END IF;
			IF _fast AND _gone.askers <> '{}' THEN
				PERFORM coord.tell_askers(_gone.askers, _gone.path, _gone.token);
			END IF;
		END LOOP;
	END IF;
	IF _ids <> '{}' THEN
		INSERT INTO coord.entries (token, path, place, lease, id, kind, data)
		SELECT token, path, token, _lease, id, kind, coalesce(data, '')
		FROM (SELECT unnest(_tokens), unnest(_paths), unnest(_ids), unnest(_kinds), unnest(_data)) joining (token, path, id, kind, data);
		IF _lists THEN
			SELECT array_agg(i), array_agg(token), array_agg(kind) INTO _line_joins, _line_tokens, _line_kinds
			FROM (SELECT unnest(_paths), generate_subscripts(_paths, 1)) joining (path, i),
				LATERAL (SELECT token, kind FROM coord.entries e WHERE e.path = joining.path ORDER BY place, token) line;
		END IF;
		IF _fast AND _watched <> '{}' THEN
			PERFORM coord.announce_in_order('joined', path, token) FROM unnest(_paths, _tokens) joined (path, token) WHERE coord.hash(path) = ANY (_watched);
		END IF;
		IF _fast THEN
			_unused := coord.mark_drawn(_drawn, _tokens[cardinality(_tokens)]);
		END IF;
	END IF;
	COMMIT;
END $$;
