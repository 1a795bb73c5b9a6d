//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/rig/testserver"
)

func TestImportRefusesAnExportThatIsCutShort(t *testing.T) {
	onEachServer(t, func(s site) {
		const byHand = `{"path":"a","value":"1"}` + "\n" + `{"path":"b","value":"2"}` + "\n" + `{"path":"c","value":"3"}`
		s.start("import", "/conf").finish(byHand).wantExit(0)
		lines := slices.Collect(strings.Lines(s.start("export", "/conf").wantExit(0).stdout.String()))
		head, tail := strings.Join(lines[:3], ""), strings.Join(lines[1:], "")
		for _, part := range []string{head, tail, head[:len(head)-5]} {
			s.start("import", "/copy").finish(part).wantExit(exitUsage).wantMessage("cut short")
		}
		s.start("get", "/copy").wantExit(exitNoNode)
		s.start("import", "/copy", "--partial").finish(head[:len(head)-5]).wantExit(exitUsage)
		s.start("import", "/copy", "--partial").finish(head).wantExit(0).wantOutput("3 created, 0 replaced, 0 unchanged\n")
	})
}

func TestExportIsOfOneMomentOrFails(t *testing.T) {
	onEachServer(t, func(s site) {
		ctx, session := s.open()
		const first, last = "/app/a", "/app/z/z/z"
		for _, path := range []string{first, last} {
			_, err := session.Nodes().Create(ctx, path, []byte("0"), coord.CreateParents)
			check(s.T, err)
		}
		_, err := session.Nodes().Set(ctx, "/app", []byte("0"))
		check(s.T, err)
		var writer sync.WaitGroup
		defer writer.Wait()
		writing, stop := context.WithCancel(ctx)
		defer stop()
		writer.Go(func() {
			for i := 1; writing.Err() == nil; i++ {
				var txn coord.Txn
				for _, path := range []string{"/app", first, last} {
					txn.Set(path, fmt.Append(nil, i))
				}
				if _, err := session.Nodes().Transact(ctx, txn); err != nil {
					s.Error(err)
					return
				}
			}
		})
		for range 3 {
			p := s.start("export", "/app")
			if <-p.ended; !p.cmd.ProcessState.Success() && s.server.Kind() != testserver.Etcd {
				p.wantExit(exitConflict).wantOutput("").wantMessage("--allow-changes")
				continue
			}
			nodes, err := subtree.Parse(strings.NewReader(p.wantExit(0).stdout.String()))
			check(s.T, err)
			if top := string(nodes[0].Data); string(nodes[1].Data) != top || string(nodes[4].Data) != top {
				s.Errorf("the export has part of a transaction:\n%s", p.stdout)
			}
		}
		s.start("export", "/app", "--allow-changes").wantExit(0)
	})
}
