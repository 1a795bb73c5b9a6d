//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

// unruly has a C0 and a C1 control, a new line, and a change of direction.
const unruly = "é\x1b[2J\u009b\n\u202e"

func TestNodes(t *testing.T) {
	onEachServer(t, func(s site) {
		s.start("set", "/config/rate", "41").wantExit(0).wantOutput("")
		s.start("set", "/config/rate", "42", "--if-version", "0").wantExit(0)
		s.start("set", "/config/rate", "43", "--if-version", "0").wantExit(exitConflict)
		s.start("get", "/config/rate", "--json").wantExit(0).wantOutput(`{"value":"42","version":1,"ephemeral":false}` + "\n")

		s.start("set", "/config/blob").finish("\xff\x00\n").wantExit(0)
		s.start("get", "/config/blob").wantExit(0).wantOutput("\xff\x00\n")
		s.start("get", "/config/blob", "--json").wantExit(0).stdout.await(`{"value_base64":"/wAK",`)
		s.start("ls", "/config").wantExit(0).wantOutput("blob\nrate\n")
		s.start("ls", "-r").wantExit(0).wantOutput("/config\n/config/blob\n/config/rate\n")

		s.start("rm", "/config").wantExit(exitConflict)
		s.start("rm", "-r", "/config").wantExit(0)
		s.start("get", "/config/rate").wantExit(exitNoNode).wantOutput("")
		s.start("ls", "--json").wantExit(0).wantOutput("[]\n")
	})
}

func TestGetFollowsANode(t *testing.T) {
	onEachServer(t, func(s site) {
		text, json := s.start("get", "/a", "--watch"), s.start("get", "/a", "--watch", "--json")
		text.stderr.await("there is no node at /a")
		json.stdout.await("null\n")

		ctx, session := s.open()
		_, err := session.Nodes().Create(ctx, "/a", []byte(unruly))
		check(s.T, err)
		text.stdout.await(`é\x1b[2J\u009b\n\u202e` + "\n")
		json.stdout.await(`\u202e","version":0,"ephemeral":false}` + "\n")

		check(s.T, session.Nodes().Delete(ctx, "/a"))
		text.stderr.await("there is no node at /a")
		json.stdout.await("null\n")
	})
}

func TestCounter(t *testing.T) {
	onEachServer(t, func(s site) {
		ctx, session := s.open()
		wantStored := func(path, want string) {
			s.Helper()
			if node, err := session.Nodes().Get(ctx, path); err != nil || string(node.Data) != want {
				s.Errorf("%s holds %q (%v), want %q", path, node.Data, err, want)
			}
		}
		s.start("set", "/long", "10000000").wantExit(0)
		s.start("counter", "add", "/long", "1").wantExit(exitConflict).wantMessage(`holds the text "10000000"`)
		s.start("counter", "set", "/long", "10000000").wantExit(0).wantOutput("")
		s.start("counter", "add", "/long/", "-10000002", "--timeout", "1m").wantExit(0).wantOutput("-2\n")
		wantStored("/long", "\xff\xff\xff\xff\xff\xff\xff\xfe")

		s.start("counter", "--bits", "32", "add", "/a/int", " +258").wantExit(0).wantOutput("258\n")
		s.start("counter", "add", "/a/int", "2147483647").wantExit(exitUsage).wantMessage("overflows")
		s.start("counter", "get", "/a/int").wantExit(0).wantOutput("258\n")
		wantStored("/a/int", "\x00\x00\x01\x02")
	})
}

func TestCounterSize(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		data        string
		verb        counterVerb
		given, want counterBits
		message     string
	}{
		{"", counterGet, 0, 64, ""},
		{"1000", counterGet, 32, 32, ""},
		{"1000", counterSet, 0, 0, "give --bits 32"},
		{"42\n", counterSet, 0, 0, "coord rm"},
		{"true", counterAdd, 0, 0, `holds the text "true"`},
		{"\x00ello", counterSet, 64, 0, "holds 5 bytes"},
		{"\x00\x00\x00\x01", counterSet, 64, 0, "32 bits, not 64"},
	} {
		call := counterCall{verb: c.verb, bits: c.given}
		if got, err := call.bitsOf([]byte(c.data)); got != c.want || !strings.Contains(fmt.Sprint(err), c.message) {
			t.Errorf("%+v: got %d, %v", c, got, err)
		}
	}
}

func TestValueLimit(t *testing.T) {
	t.Parallel()
	largest := strings.Repeat("x", coord.MaxDataSize)
	start(t, inMemory, "set", "/a").finish(largest).wantExit(0)
	start(t, inMemory, "set", "/a").finish(largest + "x").wantExit(exitUsage).wantMessage("over the limit")
}

func TestStatusFollowsChangesAndEscapesIDs(t *testing.T) {
	onEachServer(t, func(s site) {
		text, json := s.start("status", "--watch", "/job"), s.start("status", "--watch", "--json", "/job")
		text.stdout.await("free\n")
		json.stdout.await("[]\n")

		hold := s.lock("/job", unruly)
		text.stdout.await(fmt.Sprint("holding  ", hold.Token()))
		text.stdout.await(`  é\x1b[2J\u009b\n\u202e` + "\n")
		json.stdout.await(`[{"id":"é\u001b[2J\u009b\n\u202e",`)

		check(s.T, hold.Release())
		text.stdout.await("free\n")
		json.stdout.await("[]\n")
		text.signal(syscall.SIGINT).wantExit(130)
		json.signal(syscall.SIGTERM).wantExit(143)
	})
}

func TestWatchTellsOfAnOutage(t *testing.T) {
	t.Parallel()
	proxy, url := newSite(t, testserver.Etcd).viaProxy()
	p := start(t, url, "status", "--watch", "/job")
	p.stdout.await("free")
	proxy.Refuse()
	p.stderr.await("the session is suspended")
	proxy.Heal()
	p.stderr.await("the session is reconnected")
}

func TestWrongPasswordIsDenied(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Etcd, testserver.Options{Secure: true})
	c := server.Credentials()
	url := server.URL("/secure", "tls_ca_file="+c.CAFile, "tls_cert_file="+c.CertFile, "tls_key_file="+c.KeyFile)
	as := func(password string) *process {
		return start(t, strings.Replace(url, "://", "://"+c.User+":"+password+"@", 1), "lock", "/job", "--", "echo", "ran")
	}
	as(c.Password).wantExit(0).wantOutput("ran\n")
	if said := as("hunter2").wantExit(exitDenied).wantOutput("").stderr.String(); strings.Contains(said, "hunter2") {
		t.Errorf("the password is in %q", said)
	}
}
