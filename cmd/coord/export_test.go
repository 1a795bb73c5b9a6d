//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/testserver"
)

// exported is what fill leaves, on any backend.
const exported = `{"path":".","value":"top","total":9}
{"path":"blob","value_base64":"/wAK","counted":true}
{"path":"empty","value":"","counted":true}
{"path":"group","value":"","counted":true}
{"path":"queue","value":"","counted":true}
{"path":"queue/queue-0000000030","value_base64":"AAEAAQEAAAABYQI=","counted":true}
{"path":"queue/queue-0000000031","value_base64":"AAEAAQEAAAABYgI=","counted":true}
{"path":"text","value":"","counted":true}
{"path":"text/é <&>","value":"two\r\nlines","counted":true}
`

// fill makes a tree at /app, with locks, a group and a queue that has served 30 items.
func (s site) fill() {
	ctx, session := s.open()
	create := func(path, data string, opts ...coord.CreateOption) string {
		made, err := session.Nodes().Create(ctx, path, []byte(data), append(opts, coord.CreateParents)...)
		check(s.T, err)
		return made
	}
	create("/app", "top")
	create("/app-beside", "")
	create("/app/blob", "\xff\x00\n")
	create("/app/empty", "")
	create("/app/group/member", "here", coord.Ephemeral)
	create("/app/text/é <&>", "two\r\nlines")
	for range 30 {
		check(s.T, session.Nodes().Delete(ctx, create("/app/queue/queue-", "", coord.Sequential)))
	}
	items, err := queue.NewFIFO(session, "/app/queue")
	check(s.T, err)
	check(s.T, items.PutAll(ctx, [][]byte{[]byte("a"), []byte("b")}))
	for _, path := range []string{"/app/blob", "/app/empty", "/app/group/lock", "/app/jobs/nightly/lock", "/app/text/lock"} {
		_, err := session.Mutex(path).Lock(ctx)
		check(s.T, err)
	}
}

func TestExportImportsIntoEveryBackend(t *testing.T) {
	onEachServer(t, func(from site) {
		from.fill()
		file := from.start("export", "/app/").wantExit(0).wantOutput(exported)
		for _, kind := range testserver.Kinds() {
			to := newSite(from.T, kind)
			load := to.start("import", "/copy/of").finish(file.stdout.String()).wantExit(0).wantOutput("9 created, 0 replaced, 0 unchanged\n")
			to.start("export", "/copy/of").wantExit(0).wantOutput(exported)
			if said := file.stderr.String() + load.stderr.String(); said != "" {
				to.Errorf("a pipe was told %q", said)
			}

			ctx, session := to.open()
			items, err := queue.NewFIFO(session, "/copy/of/queue")
			check(to.T, err)
			check(to.T, items.Put(ctx, []byte("c")))
			for want := range strings.SplitSeq("abc", "") {
				item, err := items.Take(ctx)
				check(to.T, err)
				if string(item.Data) != want {
					to.Fatalf("on %v, took %q in place of %q", kind, item.Data, want)
				}
			}
		}
	})
}

func TestImportChecksBeforeItWrites(t *testing.T) {
	onEachServer(t, func(s site) {
		const root, first = `{"path":".","value":""}` + "\n", `{"path":"a","value":"1"}` + "\n"
		const changed = `{"path":"new","value":""}` + "\r\n\r\n" + `{"path":"a","value":"2"}`
		const farOn = `{"path":"q/queue-0000200000","value":""}`
		s.start("import", "/").finish("\ufeff" + first).wantExit(0)
		s.start("import", "/").finish(changed + "\n{").wantExit(exitUsage).wantMessage("line 4: ")
		s.start("import", "/").finish(changed).wantExit(exitConflict).wantMessage(`line 3: "/a" exists with another value; nothing was imported, and --overwrite`)
		s.start("import", "/").finish(farOn).wantExit(exitUsage).wantMessage("--max-skip 200000")
		s.start("export", "/").wantExit(0).wantOutput(`{"path":".","value":"","total":2}` + "\n" + `{"path":"a","value":"1","counted":true}` + "\n")

		s.start("import", "/", "--overwrite", "--leave-sequences").finish(root + changed + "\n" + farOn).
			wantExit(0).wantOutput("3 created, 1 replaced, 1 unchanged\n").wantMessage("the sequence of /q was left alone")
	})
}

func TestExportTellsOfNodesThatItCannotName(t *testing.T) {
	onEachServer(t, func(s site) {
		s.start("set", "/app/a", "1").wantExit(0)
		check(s.T, s.server.Fill(s.Context(), "", s.namespace+"/app/\u202eb"))
		file := s.start("export", "/app").wantExit(exitFailed).wantMessage(fmt.Sprintf("%q", "/app/\u202eb")).
			wantOutput(`{"path":".","value":"","total":3}` + "\n" + `{"path":"a","value":"1","counted":true}` + "\n").stdout.String()
		s.start("import", "/copy").finish(file).wantExit(exitUsage).wantMessage("2 of its 3 nodes")
		s.start("ls", "-r", "/app").wantExit(0).wantOutput("/app/a\n" + `/app/\u202eb` + "\n")
	})
}

func TestExportTellsOfWhatImportWouldRefuse(t *testing.T) {
	onEachServer(t, func(s site) {
		s.start("set", "/small", "1").wantExit(0)
		check(s.T, s.server.Fill(s.Context(), strings.Repeat("x", coord.MaxDataSize+1), s.namespace+"/large"))
		s.start("export", "/").wantExit(exitFailed).wantMessage(`import will refuse it: "large" has 262145 bytes`)
	})
}
