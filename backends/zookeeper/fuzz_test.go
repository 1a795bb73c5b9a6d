package zookeeper

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

const someID = "367cd829-fc40-415d-8969-d1c9c2733422"

func TestLineIsOrderedBySequenceWhateverTheMarker(t *testing.T) {
	want := []string{
		"_c_" + someID + "-latch-0000000001",
		"_c_" + someID + "-__WRIT__0000000002",
		"_c_" + someID + "-__READ__0000000002",
		"_c_" + strings.ReplaceAll(someID, "-", "") + "-lock-0000000010",
		"_c_" + someID + "-lock--2147483648",
	}
	children := append(slices.Clone(want), "0", "config", "item-0000000000", "_c_", "_c_"+someID+"-n-0000000000")
	slices.Reverse(children)
	line, err := new(lease).lineAmong(t.Context(), "/lock", children)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range line {
		got = append(got, e.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the line is %q, want %q", got, want)
	}
}

// A name that a user can give a node must never stand in line.
func FuzzParseEntry(f *testing.F) {
	for _, kind := range []driver.Kind{driver.Lock, driver.Latch, driver.Read, driver.Write, driver.Permit} {
		prefix, _ := namePrefix(someID, kind)
		f.Add(prefix + "0000000007")
		f.Add(prefix + "-000000007")
		f.Add(prefix + "+000000007")
	}
	f.Fuzz(func(t *testing.T, name string) {
		c, ok := parseName(name)
		if !ok {
			return
		}
		if _, err := names.Clean("/" + name); err == nil {
			t.Errorf("%q is both an entry and a legal node", name)
		}
		if prefix, _ := namePrefix(c.id, markers[c.marker].kind); !strings.HasPrefix(name, prefix) {
			t.Errorf("%q is read as one that starts with %q", name, prefix)
		}
	})
}

func FuzzParseForeign(f *testing.F) {
	for _, prefix := range []string{strings.Repeat("a", 32) + "__rlock__", "x-72057594037927936-", "lock-", "n_", ""} {
		f.Add(prefix + "0000000007")
		f.Add(prefix + "+000000007")
	}
	f.Fuzz(func(t *testing.T, name string) {
		c, ok := parseForeign(name)
		if ok && (c.marker < 0 || len(name) <= sequenceLen || !strings.HasSuffix(name, fmt.Sprintf("%010d", c.sequence))) {
			t.Errorf("%q is read as %+v", name, c)
		}
	})
}

type fakeSocket struct {
	net.Conn
	in  io.Reader
	out *bytes.Buffer
}

func (s fakeSocket) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s fakeSocket) Write(p []byte) (int, error) { return s.out.Write(p) }

func frame(body ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...) //nolint:gosec // It is short.
}

// The client must get the server's bytes as they are, however they are cut up.
func FuzzWireRead(f *testing.F) {
	greeting := frame(slices.Concat(make([]byte, 4), bytes.Repeat([]byte{1}, 32), []byte{0})...)
	f.Add(slices.Concat(greeting, frame(make([]byte, 16)...), frame(make([]byte, 90)...)))
	f.Add(slices.Concat(greeting, frame(1, 2, 3), make([]byte, 30)))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		greetings, failures := 0, 0
		w := newWire(fakeSocket{in: iotest.OneByteReader(bytes.NewReader(sent))}, &taps{},
			func(handshake) error { greetings++; return nil }, nil, func(error) { failures++ })
		got, err := io.ReadAll(w)
		switch {
		case !bytes.HasPrefix(sent, got):
			t.Errorf("read %x of %x", got, sent)
		case !driverr.Is(err, errNotZooKeeper, errNotServing) && len(sent)-len(got) >= 4+maxHandshakeLen:
			t.Errorf("%d bytes were held back, with the error %v", len(sent)-len(got), err)
		case greetings != min(len(got), 1) || failures != 1:
			t.Errorf("%d handshakes and %d failures after %d bytes", greetings, failures, len(got))
		}
	})
}

func FuzzProbeRead(f *testing.F) {
	f.Add(frame(make([]byte, 30)...))
	f.Add(frame(1, 2, 3))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, sent []byte) {
		p := probe{greeted: &greeted{in: bufio.NewReader(bytes.NewReader(sent))}}
		if got, err := p.readFrame(); err == nil && (len(got) < replyHeaderLen || !bytes.HasPrefix(sent, got)) {
			t.Errorf("read %x of %x", got, sent)
		}
	})
}

// The client panics on a session that has no timeout.
func FuzzParseHandshake(f *testing.F) {
	f.Add(frame(slices.Concat(make([]byte, 6), bytes.Repeat([]byte{1}, 30))...))
	f.Add(frame(slices.Concat(make([]byte, 8), bytes.Repeat([]byte{1}, 28))...))
	f.Add(frame(slices.Concat(make([]byte, 4), bytes.Repeat([]byte{0xff}, 32))...))
	f.Fuzz(func(t *testing.T, answer []byte) {
		if h, err := parseHandshake(answer); err == nil && h.session != 0 && h.timeout <= 0 {
			t.Errorf("a session has the timeout %v", h.timeout)
		}
	})
}

func FuzzParseStrings(f *testing.F) {
	f.Add(appendString(appendString([]byte{0, 0, 0, 2}, "/a"), "/b/c"))
	f.Add([]byte{0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 9, '/'})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, body []byte) {
		all, err := parseStrings(body)
		var again []byte
		for _, text := range all {
			again = appendString(again, text)
		}
		if err == nil && !bytes.HasPrefix(body[4:], again) {
			t.Errorf("%x is read as %q", body, all)
		}
	})
}

// Only the watch flag of a tapped request may change.
func FuzzWireWrite(f *testing.F) {
	tapped := frame(0, 0, 0, 7, 0, 0, 0, opGetData, 0, 0, 0, 2, '/', 'a', 0)
	f.Add(tapped)
	f.Add(frame(0, 0, 0, 7, 0, 0, 0, opGetData, 0, 0, 0, 2, '/', 'b', 0))
	f.Add(frame(0, 0, 0, 7, 0, 0, 0, opGetData, 0xff, 0xff, 0xff, 0xff))
	f.Fuzz(func(t *testing.T, request []byte) {
		var ts taps
		ts.add(watching(opGetData, "/a"))
		socket := fakeSocket{out: new(bytes.Buffer)}
		w := newWire(socket, &ts, nil, nil, nil)
		want := slices.Concat(request, request) // The first frame is the handshake.
		if len(request) >= 18 && bytes.Equal(request[8:18], tapped[8:18]) {
			want[len(want)-1] = 1
		}
		for range 2 {
			if _, err := w.Write(slices.Clone(request)); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(socket.out.Bytes(), want) {
			t.Errorf("wrote %x, want %x", socket.out, want)
		}
	})
}

// The server takes a digest user only with exactly one colon.
func FuzzOriginal(f *testing.F) {
	f.Add([]byte("host:42"), "user:hash")
	f.Add([]byte{0xff}, originalPrefix+"!:x")
	f.Fuzz(func(t *testing.T, data []byte, user string) {
		kept := originalACL(data)
		if kept.Perms != 0 || strings.Count(kept.ID, ":") != 1 {
			t.Errorf("%q is kept as %+v", data, kept)
		}
		if got := parseOriginal(append(zk.AuthACL(zk.PermAll), zk.ACL{Scheme: originalScheme, ID: user, Perms: zk.PermRead}, kept)); !bytes.Equal(got, data) {
			t.Errorf("%q is read as %q", data, got)
		}
		if got := parseOriginal([]zk.ACL{{Scheme: originalScheme, ID: user}}); got != nil && !strings.HasPrefix(user, originalPrefix) {
			t.Errorf("the user %q is read as %q", user, got)
		}
	})
}

// A reply that is taken for a success must name each new entry.
func FuzzOutcome(f *testing.F) {
	part := func(op uint32) []byte { return append(appendInts(nil, op), 0, 0, 0, 0, 0) }
	made := slices.Concat(appendString(part(opCreate2), "/a"), make([]byte, statLen), appendString(part(opCreate), "/a/b"), part(opDelete))
	failed := slices.Concat(appendInts(part(opError), 0), appendInts(part(opError), math.MaxUint32-109), appendInts(part(opError), math.MaxUint32-1))
	edits := []edit{{op: opCreate, flags: zk.FlagContainer}, {op: opCreate, flags: zk.FlagEphemeralSequential}, {op: opDelete}}
	if entries, err := (reply{body: made}).outcome(edits); err != nil || !slices.Equal(entries, []string{"/a/b"}) {
		f.Errorf("a success is read as %q and %v", entries, err)
	}
	if _, err := (reply{body: failed}).outcome(edits); !errors.Is(err, driver.ErrExists) {
		f.Errorf("a failure is read as %v", err)
	}
	f.Add(made)
	f.Add(made[:len(made)-1])
	f.Add(failed)
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, edits := range [][]edit{edits, edits[1:2]} {
			if entries, err := (reply{body: body}).outcome(edits); err == nil && (len(entries) != 1 || !bytes.Contains(body, []byte(entries[0]))) {
				t.Errorf("%x is read as %q", body, entries)
			}
		}
	})
}

func FuzzParseOutline(f *testing.F) {
	f.Add(append(encodeACL(marked(zk.WorldACL(zk.PermAll), containerMark)), make([]byte, statLen)...))
	f.Add([]byte{0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 9, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, body []byte) {
		if node, err := parseOutline(body); err == nil && !bytes.HasPrefix(body[4:], encodeACL(node.acl)[4:]) {
			t.Errorf("%x is read as %v", body, node.acl)
		}
	})
}
