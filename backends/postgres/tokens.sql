-- Tokens, nodes' "created", signposts' versions and the ids of coord.changes all come from the sequence coord.tokens.
-- A sequence can fall behind the rows: logical replication carries none, and setval resets one. But a change
-- or a mark is recorded after each draw that is kept, so coord.changes says how far the sequence had got.

-- leap moves the sequence past any number that is stored, or that lost commits could have drawn: to the
-- microseconds since 2026, which pass faster than numbers are drawn. If the clock is behind, it leaps by a billion.
CREATE OR REPLACE FUNCTION coord.leap() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	_drawn bigint := greatest(nextval('coord.tokens'),
		(SELECT max(greatest(id, token)) FROM coord.changes), (SELECT max(token) FROM coord.entries),
		(SELECT max(created) FROM coord.nodes), (SELECT max(version) FROM coord.signposts));
	_clock bigint := extract(epoch FROM clock_timestamp() - '2026-01-01 00:00 UTC') * 1000000;
BEGIN
	RETURN setval('coord.tokens', CASE WHEN _clock > _drawn THEN _clock ELSE _drawn + 1000000000 END);
END $$;

-- drawn returns the highest number on record.
CREATE OR REPLACE FUNCTION coord.drawn() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
	RETURN (SELECT greatest(max(id), -min(id)) FROM coord.changes);
END $$;

-- draw returns a number above all earlier ones.
CREATE OR REPLACE FUNCTION coord.draw() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	_drawn bigint := coord.drawn();
	_next  bigint := nextval('coord.tokens');
BEGIN
	RETURN CASE WHEN _next > _drawn THEN _next ELSE coord.leap() END;
END $$;

-- mark_drawn records a token of the fast path, where _before was the highest number on record. Marks are
-- not committed in order, so their ids are negative, which keeps them from pollers. Only the highest mark matters.
CREATE OR REPLACE FUNCTION coord.mark_drawn(_before bigint, _token bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO coord.changes OVERRIDING SYSTEM VALUE VALUES (-_token, 'drawn', '', _token);
	-- The range is short, since the rows beyond it are dead and may not have been vacuumed. coord.announce trims any that are not.
	IF _token / 32 > _before / 32 THEN
		DELETE FROM coord.changes WHERE id = ANY (ARRAY(
			SELECT id FROM coord.changes WHERE id > -_token AND id < least(4096 - _before, 0) FOR UPDATE SKIP LOCKED));
	END IF;
END $$;
