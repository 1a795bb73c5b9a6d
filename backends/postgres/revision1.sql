-- Sessions of revision 1 call these, so they keep their signatures and their meaning.

CREATE OR REPLACE PROCEDURE coord.open_lease(_lease text, _namespace bytea, _timeout interval) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.open_lease(_lease, _namespace, _timeout, false);
END $$;

CREATE OR REPLACE PROCEDURE coord.renew_lease(_lease text, _beat bigint, INOUT _failure text = NULL) LANGUAGE plpgsql AS $$
DECLARE
	_boot timestamptz;
BEGIN
	CALL coord.renew_lease(_lease, _beat, 0, _boot, _failure);
END $$;

CREATE OR REPLACE PROCEDURE coord.join_line(
	_lease text, _epoch bigint, _path bytea, _id text, _kind text, _data bytea, _beside bigint, _lists boolean,
	INOUT _failure text = NULL, INOUT _token bigint = NULL, INOUT _tokens bigint[] = NULL, INOUT _kinds text[] = NULL
) LANGUAGE plpgsql AS $$
DECLARE
	_held_back boolean;
BEGIN
	CALL coord.join_line(_lease, _epoch, _path, _id, _kind, _data, _beside, _lists, false, _held_back, _failure, _token, _tokens, _kinds);
END $$;

CREATE OR REPLACE PROCEDURE coord.write_nodes(
	_lease text, _epoch bigint, _namespace bytea, _guards bigint[], _signpost bigint,
	_actions text[], _paths bytea[], _data bytea[], _versions bigint[], _ephemeral boolean[],
	INOUT _failure text = NULL, INOUT _numbers bigint[] = '{}'
) LANGUAGE plpgsql AS $$
BEGIN
	CALL coord.write_nodes(_lease, _epoch, _namespace, _guards, _signpost, _actions, _paths, _data, _versions, _ephemeral, '{}'::bigint[], _failure, _numbers);
END $$;
