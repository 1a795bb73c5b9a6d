package zookeeper

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/go-zookeeper/zk"
)

// This file writes the bodies of the requests that bypass the client, and reads their replies.

// An edit makes or deletes one node.
type edit struct {
	op   uint32 // opCreate or opDelete
	path string
	// For a create. The ACL is encoded.
	data, acl []byte
	flags     int32
	// For a delete.
	version int32
}

func appendInts(b []byte, values ...uint32) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func encodeACL(acl []zk.ACL) []byte {
	b := appendInts(make([]byte, 0, 64), uint32(len(acl)))
	for _, a := range acl {
		b = appendString(appendString(appendInts(b, uint32(a.Perms)), a.Scheme), a.ID)
	}
	return b
}

// size is no less than what the edit takes up in a transaction.
func (e edit) size() int { return len(e.path) + len(e.data) + len(e.acl) + 32 }

func (e edit) appendBody(b []byte) []byte {
	b = appendString(b, e.path)
	if e.op == opDelete {
		return appendInts(b, uint32(e.version))
	}
	b = append(append(appendInts(b, uint32(len(e.data))), e.data...), e.acl...)
	return appendInts(b, uint32(e.flags))
}

// appendMulti writes a transaction. Each part begins with its kind, whether it is the end, and an unused error code.
func appendMulti(b []byte, edits []edit) []byte {
	for _, e := range edits {
		b = e.appendBody(appendInts(append(appendInts(b, e.op), 0), math.MaxUint32))
	}
	return appendInts(append(appendInts(b, opError), 1), math.MaxUint32)
}

// A reply is the server's answer to one request.
type reply struct {
	zxid uint64
	body []byte
	err  error
}

// outcome reads the reply to a write. It returns the paths of the entries that were made, in order.
func (r reply) outcome(edits []edit) (entries []string, _ error) {
	if r.err != nil {
		return nil, r.err
	}
	d := decoder{rest: r.body}
	for _, e := range edits {
		op := e.op
		if len(edits) > 1 {
			op = d.uint32()
			d.take(5) // the rest of the part's header
		}
		switch {
		case d.err != nil:
			return nil, d.err
		case op == opError: // Then all parts are errors. Those before the one that failed have the code zero.
			if err := errorOf(int32(d.uint32())); err != nil {
				return nil, err
			}
			r.err = errNotZooKeeper // unless a later part names the failure
		case e.op == opCreate && (op == opCreate || op == opCreate2):
			if path := d.text(); e.flags&zk.FlagEphemeral != 0 {
				entries = append(entries, string(path))
			}
			if op == opCreate2 {
				d.take(statLen)
			}
		case op != e.op:
			return nil, errNotZooKeeper
		}
	}
	if err := cmp.Or(r.err, d.err); err != nil {
		return nil, err
	}
	return entries, nil
}

// parseStrings reads a count, and that many strings with their lengths.
func parseStrings(body []byte) ([]string, error) {
	d := decoder{rest: body}
	count := max(int(int32(d.uint32())), 0)
	all := make([]string, 0, min(count, len(body)/4))
	for ; count > 0 && d.err == nil; count-- {
		all = append(all, string(d.text()))
	}
	if d.err != nil {
		return nil, d.err
	}
	return all, nil
}

const statLen = 68

// parseOutline reads the reply to a request for an ACL.
func parseOutline(body []byte) (outline, error) {
	d, node := decoder{rest: body}, outline{Stat: new(zk.Stat)}
	for count := int32(d.uint32()); count > 0 && d.err == nil; count-- {
		node.acl = append(node.acl, zk.ACL{Perms: int32(d.uint32()), Scheme: string(d.text()), ID: string(d.text())})
	}
	if _, err := binary.Decode(d.take(statLen), binary.BigEndian, node.Stat); err != nil {
		return outline{}, errNotZooKeeper
	}
	return node, nil
}

// A decoder reads a body from its start. After its first failure it returns only zero values.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.rest, d.err = nil, errNotZooKeeper
		return nil
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) text() []byte { return d.take(int(int32(d.uint32()))) }
