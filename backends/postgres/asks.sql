-- The fast path announces only what a session has asked to hear of. Asking takes a lock that the change needs too.
-- So either the change sees the ask, or the session's next read sees the change.

-- ask_about_lines replaces the lines of which a lease hears every change.
CREATE OR REPLACE PROCEDURE coord.ask_about_lines(_lease text, _epoch bigint, _paths bytea[], INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.admit(_lease, _epoch, _failure);
	UPDATE coord.leases SET lines = ARRAY(SELECT coord.hash(path) FROM unnest(_paths) path) WHERE id = _lease AND _failure IS NULL;
	CALL coord.finish(_failure);
END $$;

-- ask_about_entries returns the tokens of the entries that are still in line. If all are, the lease hears when one leaves.
-- A lease need not ask about its own entries: anyone else who removes them takes the turn, and tells their lease.
CREATE OR REPLACE PROCEDURE coord.ask_about_entries(
	_lease text, _polls boolean, _path bytea, _tokens bigint[], INOUT _there bigint[] = NULL, INOUT _held_back boolean = false
) LANGUAGE plpgsql AS $$
DECLARE
	_unasked bigint[];
BEGIN
	CALL coord.set_up();
	LOOP
		SELECT array_agg(token), array_agg(token) FILTER (WHERE lease <> _lease AND path = _path AND NOT CASE WHEN _polls THEN polled ELSE _lease = ANY (askers) END)
		INTO _there, _unasked FROM coord.entries WHERE token = ANY (_tokens);
		EXIT WHEN _unasked IS NULL OR NOT _there @> _tokens;
		PERFORM coord.pass_gate('{}', ARRAY[_path]);
		-- A crash that loses a listener's ask also breaks its link, so it asks again. A pooler can hide the crash from a poller.
		IF NOT _polls THEN
			SET LOCAL synchronous_commit = off;
		END IF;
		-- Leases that have ended are dropped, or they would pile up in an entry that stays for long.
		UPDATE coord.entries SET polled = polled OR _polls,
			askers = CASE WHEN _polls THEN askers ELSE ARRAY(SELECT id FROM coord.leases WHERE id = ANY (askers)) || _lease END
		WHERE token = ANY (_unasked);
	END LOOP;
	IF _there IS NULL OR NOT _there @> _tokens THEN
		_held_back := coord.held_back();
	END IF;
	COMMIT;
END $$;

-- tell_askers sends word that an entry has left on the fast path, with the front of its line. The caller has the lock for leaves,
-- so those entries are still there when it commits. A lock is granted on this word alone, so the word is signed with the salt.
CREATE OR REPLACE FUNCTION coord.tell_askers(_askers text[], _path bytea, _token bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_word text := concat_ws(' ', 'left', _token, encode(_path, 'hex'),
		array_to_string(ARRAY(SELECT token FROM coord.entries WHERE path = _path ORDER BY place, token LIMIT 160), ','));
BEGIN
	PERFORM pg_notify(coord.channel(salt, coord.inbox(asker)), _word || ' ' || left(encode(sha256(salt || convert_to(_word, 'SQL_ASCII')), 'hex'), 32))
	FROM coord.state, unnest(_askers) asker;
END $$;
