package zookeeper

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// lastVersion is -1 on the wire, where that means any version.
const lastVersion = math.MaxUint32

// aged returns a scene whose nodes have the versions, and the sequences, that are given by path.
func aged(t *testing.T, versions, sequences map[string]uint32) scene {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{testserver.ZooKeeperUndigested}}))
	session, client, numbers := s.Open(), s.ZooKeeperClient(), map[string]uint32{}
	for path, version := range versions {
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, path, nil)))
		s.Must(fixture.ErrOf(client.Set(s.Namespace+path, make([]byte, 8), -1)))
		numbers[s.Namespace+path] = version
	}
	for path, sequence := range sequences {
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, path+"/old", nil, coord.CreateParents)))
		s.Must(session.Nodes().Delete(s.Ctx, path+"/old"))
		numbers[s.Namespace+path+"/old"] = sequence
	}
	s.Must(session.Close())
	s.Must(s.Server.AgeZooKeeper(numbers))
	return scene{s.Within(30 * time.Second)}
}

// part runs a subtest in the scene's namespace.
func (s scene) part(t *testing.T, name string, test func(s scene, session coord.Session)) {
	t.Run(name, func(t *testing.T) {
		part := scene{fixture.New(t, s.Server, 30*time.Second)}
		part.Namespace = s.Namespace
		test(part, part.Open())
	})
}

func (s scene) nodeAt(session coord.Session, path string, version int64) coord.Node {
	s.Helper()
	node, err := session.Nodes().Get(s.Ctx, path)
	if s.Must(err); node.Version != version {
		s.Fatalf("%s has the version %d, want %d", path, node.Version, version)
	}
	return node
}

func TestVersionsWrap(t *testing.T) {
	s := aged(t, map[string]uint32{
		"/negative": math.MaxInt32 - 1, "/last": lastVersion, "/crowd": lastVersion - 2, "/nearly": lastVersion - 1,
		"/set": lastVersion, "/delete": lastVersion, "/txn-set": lastVersion, "/txn-delete": lastVersion, "/check": lastVersion,
	}, nil)

	for _, path := range []string{"/negative", "/last", "/crowd"} {
		s.part(t, "counter at "+path[1:], func(s scene, session coord.Session) {
			const writers, each = 4, 5
			done, await := make(chan error, writers*each), s.Cache(session, path)
			for range writers {
				c, err := counter.New[int64](s.Open(), path)
				s.Must(err)
				s.Go(func() {
					for range each {
						done <- fixture.ErrOf(c.Add(s.Ctx, 1))
					}
				})
			}
			for range writers * each {
				s.Must(fixture.Receive(s.Fixture, done, "an addition"))
			}
			await("map[" + path + ":" + string([]byte{7: writers * each}) + "]")
		})
	}
	s.part(t, "Set", func(s scene, session coord.Session) {
		read, hold := s.nodeAt(session, "/set", lastVersion), s.Lock(session, "/lock")
		version, err := session.Nodes().Set(s.Ctx, "/set", []byte("first"), coord.IfUnchanged(read), coord.IfHeld(hold))
		s.Must(err)
		s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/set", []byte("second"), coord.IfVersion(lastVersion))), coord.ErrBadVersion)
		s.WantErr(session.Nodes().Delete(s.Ctx, "/set", coord.IfUnchanged(read)), coord.ErrBadVersion)
		if node := s.nodeAt(session, "/set", version); string(node.Data) != "first" {
			s.Errorf("the node has %q", node.Data)
		}
	})
	s.part(t, "Delete", func(s scene, session coord.Session) {
		s.Must(session.Nodes().Delete(s.Ctx, "/delete", coord.IfVersion(lastVersion)))
	})
	s.part(t, "Transact", func(s scene, session coord.Session) {
		var txn coord.Txn
		txn.Set("/txn-set", []byte("new"), coord.IfVersion(lastVersion))
		txn.Delete("/txn-delete", coord.IfVersion(lastVersion))
		results, err := session.Nodes().Transact(s.Ctx, txn)
		s.Must(err)
		s.nodeAt(session, "/txn-set", results[0].Version)

		var missing, check coord.Txn
		missing.Delete("/txn-delete", coord.IfVersion(lastVersion))
		s.WantErr(fixture.ErrOf(session.Nodes().Transact(s.Ctx, missing)), coord.ErrNoNode)
		check.Check("/check", coord.IfVersion(lastVersion))
		s.WantErr(fixture.ErrOf(session.Nodes().Transact(s.Ctx, check)), coord.ErrRefused, "4294967295")
		s.nodeAt(session, "/check", lastVersion)
	})
	s.part(t, "no other version matches the last but one", func(s scene, session coord.Session) {
		other := s.nodeAt(session, "/nearly", lastVersion-1)
		other.Created--
		for _, cond := range []coord.Condition{coord.IfVersion(lastVersion), coord.IfVersion(1 << 40), coord.IfUnchanged(other)} {
			s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/nearly", nil, cond)), coord.ErrBadVersion)
			s.WantErr(session.Nodes().Delete(s.Ctx, "/nearly", cond), coord.ErrBadVersion)
		}
	})
}

func TestUsedUpSequencesAreRefused(t *testing.T) {
	const cause, oneLeft = "used up its sequence numbers", math.MaxInt32 - 1
	s := aged(t, nil, map[string]uint32{"/lock": oneLeft, "/nodes": oneLeft, "/clash": math.MaxInt32, "/queue": oneLeft})

	s.part(t, "lock", func(s scene, session coord.Session) {
		do := func() error {
			return session.Mutex("/lock").Do(s.Ctx, func(context.Context, coord.Hold) error { return nil })
		}
		s.Must(do())
		s.WantErr(do(), coord.ErrRefused, cause)
		s.Must(session.Nodes().Delete(s.Ctx, "/lock"))
		s.Must(do())
	})
	s.part(t, "nodes", func(s scene, session coord.Session) {
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/nodes/n", nil, coord.Sequential)))
		s.WantErr(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/nodes/n", nil, coord.Sequential)), coord.ErrRefused, cause)
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/clash/n2147483647", nil)))
		s.WantErr(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/clash/n", nil, coord.Sequential)), coord.ErrRefused, cause)
	})
	s.part(t, "queue", func(s scene, session coord.Session) {
		q, err := queue.NewFIFO(session, "/queue")
		s.Must(err)
		s.Must(q.Put(s.Ctx, []byte("last")))
		s.WantErr(q.Put(s.Ctx, []byte("late")), coord.ErrRefused, cause)
		s.WantErr(q.PutAll(s.Ctx, [][]byte{[]byte("late"), []byte("later")}), coord.ErrRefused, cause)
		if items, err := session.Nodes().Children(s.Ctx, "/queue"); err != nil || len(items) != 1 {
			s.Errorf("the queue has %q, with the error %v; want one item", items, err)
		}
	})
}
