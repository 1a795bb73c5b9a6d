-- Triggers see to it that an operator's own SQL takes its turn, and is heard of, as a session's writes are.

CREATE FUNCTION coord.wait_turn() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM coord.state FOR UPDATE;
	RETURN NULL;
END $$;

CREATE TRIGGER wait_turn BEFORE DELETE ON coord.leases EXECUTE FUNCTION coord.wait_turn();
CREATE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.entries EXECUTE FUNCTION coord.wait_turn();
CREATE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.nodes EXECUTE FUNCTION coord.wait_turn();
CREATE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.signposts EXECUTE FUNCTION coord.wait_turn();

-- ancestors returns the paths above one, from the empty path down to its parent.
CREATE FUNCTION coord.ancestors(_path bytea) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	_above bytea[] := '{}';
	_slash integer := 0;
	_ahead integer;
BEGIN
	LOOP
		_ahead := position('/' IN substr(_path, _slash + 1));
		EXIT WHEN _ahead = 0;
		_slash := _slash + _ahead;
		_above := _above || substr(_path, 1, _slash - 1);
	END LOOP;
	RETURN _above;
END $$;

-- announce records a change, and sends it on the channel of each topic.
CREATE FUNCTION coord.announce(_event text, _path bytea, _token bigint, _topics bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_id bigint;
BEGIN
	INSERT INTO coord.changes (event, path, token) VALUES (_event, _path, _token) RETURNING id INTO _id;
	IF _id % 128 = 0 THEN
		DELETE FROM coord.changes WHERE id <= _id - 768;
	END IF;
	PERFORM pg_notify('coord_' || left(encode(sha256(salt || topic), 'hex'), 32), concat_ws(' ', _event, _token, encode(_path, 'hex')))
	FROM coord.state, unnest(_topics) topic;
END $$;

CREATE FUNCTION coord.announce_entry() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	_path  bytea := coalesce(NEW.path, OLD.path);
	_event text := CASE TG_OP WHEN 'INSERT' THEN 'joined' WHEN 'UPDATE' THEN 'edited' ELSE 'left' END;
BEGIN
	PERFORM coord.announce(_event, _path, coalesce(NEW.token, OLD.token),
		ARRAY['line'::bytea || _path] || CASE TG_OP WHEN 'DELETE' THEN ARRAY['exit'::bytea || _path] END);
	RETURN NULL;
END $$;

CREATE FUNCTION coord.announce_node() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	_path  bytea := coalesce(NEW.path, OLD.path);
	_event text := CASE TG_OP WHEN 'INSERT' THEN 'created' WHEN 'UPDATE' THEN 'set' ELSE 'deleted' END;
BEGIN
	PERFORM coord.announce(_event, _path, 0,
		ARRAY['node'::bytea || _path] || ARRAY(SELECT 'tree'::bytea || top FROM unnest(coord.ancestors(_path) || _path) top));
	RETURN NULL;
END $$;

CREATE FUNCTION coord.announce_signpost() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM coord.announce('posted', NEW.namespace, 0, ARRAY['signpost'::bytea || NEW.namespace]);
	RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON coord.entries FOR EACH ROW EXECUTE FUNCTION coord.announce_entry();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF data OR DELETE ON coord.nodes FOR EACH ROW EXECUTE FUNCTION coord.announce_node();
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON coord.signposts FOR EACH ROW EXECUTE FUNCTION coord.announce_signpost();

-- tune is LISTEN and UNLISTEN with parameters.
CREATE FUNCTION coord.tune(_listen text[], _unlisten text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_channel text;
BEGIN
	FOREACH _channel IN ARRAY coalesce(_unlisten, '{}') LOOP
		EXECUTE format('UNLISTEN %I', _channel);
	END LOOP;
	FOREACH _channel IN ARRAY coalesce(_listen, '{}') LOOP
		EXECUTE format('LISTEN %I', _channel);
	END LOOP;
END $$;
