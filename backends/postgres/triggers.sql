-- Triggers see to it that an operator's own SQL takes its turn, and is heard of, as a session's writes are.
-- The fast path turns those of coord.entries off for its own transaction.

CREATE OR REPLACE FUNCTION coord.wait_turn() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM coord.state FOR UPDATE;
	PERFORM coord.shut_gate();
	RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER wait_turn BEFORE INSERT OR DELETE ON coord.leases EXECUTE FUNCTION coord.wait_turn();
CREATE OR REPLACE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.entries
	WHEN (current_setting('coord.fast_path', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION coord.wait_turn();
CREATE OR REPLACE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.nodes EXECUTE FUNCTION coord.wait_turn();
CREATE OR REPLACE TRIGGER wait_turn BEFORE INSERT OR UPDATE OR DELETE ON coord.signposts EXECUTE FUNCTION coord.wait_turn();

-- ancestors returns the paths above one, from the empty path down to its parent.
CREATE OR REPLACE FUNCTION coord.ancestors(_path bytea) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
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

CREATE OR REPLACE FUNCTION coord.channel(_salt bytea, _topic bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
	SELECT 'coord_' || left(encode(sha256(_salt || _topic), 'hex'), 32)
$$;

-- inbox returns the topic on which a lease hears of its own entries, and of those that it has asked about.
CREATE OR REPLACE FUNCTION coord.inbox(_lease text) RETURNS bytea LANGUAGE sql STABLE AS $$
	SELECT convert_to('inbox' || _lease, 'SQL_ASCII')
$$;

-- topics returns those of an entry's change. Only sessions of earlier revisions listen on 'exit'.
CREATE OR REPLACE FUNCTION coord.topics(_event text, _path bytea, _leases text[]) RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN ARRAY['line'::bytea || _path] || CASE _event WHEN 'left' THEN ARRAY['exit'::bytea || _path] END
		|| ARRAY(SELECT coord.inbox(lease) FROM unnest(_leases) lease WHERE _event <> 'joined');
END $$;

-- announce records a change, and sends it on the channel of each topic.
CREATE OR REPLACE FUNCTION coord.announce(_event text, _path bytea, _token bigint, _topics bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_id    bigint;
	_trims boolean;
BEGIN
	-- Ids have gaps, so the change that trims is the first past a multiple of 128. The subquery does not see the new row.
	INSERT INTO coord.changes OVERRIDING SYSTEM VALUE VALUES (coord.draw(), _event, _path, _token)
	RETURNING id, id / 128 > (SELECT max(id) FROM coord.changes) / 128 INTO _id, _trims;
	IF _trims THEN
		DELETE FROM coord.changes WHERE id > -_id AND id <= (SELECT id FROM coord.changes ORDER BY id DESC OFFSET 768 LIMIT 1);
	END IF;
	PERFORM pg_notify(coord.channel(salt, topic), concat_ws(' ', _event, _token, encode(_path, 'hex')))
	FROM coord.state, unnest(_topics) topic;
END $$;

CREATE OR REPLACE FUNCTION coord.announce_entry() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	_entry record := coalesce(NEW, OLD);
	_event text := CASE TG_OP WHEN 'INSERT' THEN 'joined' WHEN 'UPDATE' THEN 'edited' ELSE 'left' END;
BEGIN
	PERFORM coord.announce(_event, _entry.path, _entry.token, coord.topics(_event, _entry.path, _entry.askers || _entry.lease));
	RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION coord.announce_node() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	_path  bytea := coalesce(NEW.path, OLD.path);
	_event text := CASE TG_OP WHEN 'INSERT' THEN 'created' WHEN 'UPDATE' THEN 'set' ELSE 'deleted' END;
BEGIN
	PERFORM coord.announce(_event, _path, 0,
		ARRAY['node'::bytea || _path] || ARRAY(SELECT 'tree'::bytea || top FROM unnest(coord.ancestors(_path) || _path) top));
	RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION coord.announce_signpost() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	_namespace bytea := coalesce(NEW.namespace, OLD.namespace);
BEGIN
	PERFORM coord.announce('posted', _namespace, 0, ARRAY['signpost'::bytea || _namespace]);
	RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON coord.entries FOR EACH ROW
	WHEN (current_setting('coord.fast_path', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION coord.announce_entry();
CREATE OR REPLACE TRIGGER announce AFTER INSERT OR UPDATE OF data OR DELETE ON coord.nodes FOR EACH ROW EXECUTE FUNCTION coord.announce_node();
CREATE OR REPLACE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON coord.signposts FOR EACH ROW EXECUTE FUNCTION coord.announce_signpost();

-- announce_truncation announces what deleting each row would. It must not wait for the turn: whoever has
-- that may be waiting for the table. The lock on coord.changes keeps its ids in the order of their commits.
CREATE OR REPLACE FUNCTION coord.announce_truncation() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	LOCK coord.changes IN EXCLUSIVE MODE;
	CASE TG_TABLE_NAME
	WHEN 'entries' THEN
		PERFORM coord.announce('left', path, token, coord.topics('left', path, askers || lease)) FROM coord.entries;
	WHEN 'nodes' THEN
		PERFORM coord.announce('deleted', path, 0,
			ARRAY['node'::bytea || path] || ARRAY(SELECT 'tree'::bytea || top FROM unnest(coord.ancestors(path) || path) top)) FROM coord.nodes;
	WHEN 'signposts' THEN
		PERFORM coord.announce('posted', namespace, 0, ARRAY['signpost'::bytea || namespace]) FROM coord.signposts;
	END CASE;
	RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER announce_truncation BEFORE TRUNCATE ON coord.entries EXECUTE FUNCTION coord.announce_truncation();
CREATE OR REPLACE TRIGGER announce_truncation BEFORE TRUNCATE ON coord.nodes EXECUTE FUNCTION coord.announce_truncation();
CREATE OR REPLACE TRIGGER announce_truncation BEFORE TRUNCATE ON coord.signposts EXECUTE FUNCTION coord.announce_truncation();

-- keep_writer keeps an update of coord.state from looking as if a dump had been loaded.
CREATE OR REPLACE FUNCTION coord.keep_writer() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	NEW.writer := pg_current_xact_id()::xid;
	RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER keep_writer BEFORE UPDATE ON coord.state FOR EACH ROW WHEN (OLD.writer = OLD.xmin) EXECUTE FUNCTION coord.keep_writer();

-- tune is LISTEN and UNLISTEN with parameters.
CREATE OR REPLACE FUNCTION coord.tune(_listen text[], _unlisten text[]) RETURNS void LANGUAGE plpgsql AS $$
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
