-- These take the turn. Most joins and leaves go to coord.change_lines instead.

-- join_line takes _outwaits from a caller that acts on _held_back, which says that no grant may
-- follow from the listing yet. Any other caller is turned away for that time.
CREATE OR REPLACE PROCEDURE coord.join_line(
	_lease text, _epoch bigint, _path bytea, _id text, _kind text, _data bytea, _beside bigint, _lists boolean, _outwaits boolean,
	INOUT _held_back boolean = false, INOUT _failure text = NULL, INOUT _token bigint = NULL, INOUT _tokens bigint[] = NULL, INOUT _kinds text[] = NULL
) LANGUAGE plpgsql AS $$
DECLARE
	_place bigint;
BEGIN
	CALL coord.admit(_lease, _epoch, _failure);
	IF _failure IS NULL AND NOT _outwaits AND _beside = 0 THEN
		PERFORM coord.refuse_if_held_back();
	END IF;
	SELECT token INTO _token FROM coord.entries WHERE lease = _lease AND id = _id;
	IF _failure IS NULL AND _token IS NULL AND _beside <> 0 THEN
		SELECT place INTO _place FROM coord.entries WHERE token = _beside AND path = _path AND lease = _lease;
		_failure := CASE WHEN NOT FOUND THEN 'no entry' END;
	END IF;
	IF _failure IS NULL AND _token IS NULL THEN
		_token := coord.draw();
		INSERT INTO coord.entries (token, path, place, lease, id, kind, data)
		VALUES (_token, _path, coalesce(_place, _token), _lease, _id, _kind, coalesce(_data, ''));
	END IF;
	IF _failure IS NULL AND _lists THEN
		SELECT array_agg(token ORDER BY place, token), array_agg(kind ORDER BY place, token), EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten')
		INTO _tokens, _kinds, _held_back FROM coord.entries WHERE path = _path;
	END IF;
	CALL coord.finish(_failure);
END $$;

CREATE OR REPLACE PROCEDURE coord.leave_line(_lease text, _epoch bigint, _id text, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.admit(_lease, _epoch, _failure);
	IF _failure IS NULL THEN
		DELETE FROM coord.entries WHERE lease = _lease AND id = _id;
		_failure := CASE WHEN NOT FOUND THEN 'no entry' END;
	END IF;
	CALL coord.finish(_failure);
END $$;

CREATE OR REPLACE PROCEDURE coord.evict(_lease text, _epoch bigint, _path bytea, _token bigint, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.admit(_lease, _epoch, _failure);
	IF _failure IS NULL THEN
		DELETE FROM coord.entries WHERE token = _token AND path = _path;
		_failure := CASE WHEN NOT FOUND THEN 'no entry' END;
	END IF;
	CALL coord.finish(_failure);
END $$;

CREATE OR REPLACE PROCEDURE coord.edit_entry(_lease text, _epoch bigint, _path bytea, _token bigint, _data bytea, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.admit(_lease, _epoch, _failure);
	IF _failure IS NULL THEN
		UPDATE coord.entries SET data = coalesce(_data, ''), original = coalesce(original, data) WHERE token = _token AND path = _path;
		_failure := CASE WHEN NOT FOUND THEN 'no entry' END;
	END IF;
	CALL coord.finish(_failure);
END $$;
