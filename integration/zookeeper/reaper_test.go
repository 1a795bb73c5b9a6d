package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The reaper lists the empty containers, and then deletes them one by one, by their paths.
// It does not notice that a persistent node has taken the place of one.
func TestANodeThatTheReaperHasListedIsKept(t *testing.T) {
	t.Parallel()
	set := func(s scene, session coord.Session, path string) error {
		return fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("kept")))
	}
	for name, keep := range map[string]func(s scene, session coord.Session, path string) error{
		"by a write": set,
		"by Create": func(s scene, session coord.Session, path string) error {
			_, err := session.Nodes().Create(s.Ctx, path, nil)
			if err == nil { // The container had been reaped.
				return coord.ErrNoNode
			}
			s.WantErr(err, coord.ErrExists)
			return set(s, session, path)
		},
		"by a leader that resigns": func(s scene, session coord.Session, path string) error {
			term, err := session.Election(path).Campaign(s.Ctx, "leader")
			s.Must(err)
			return errors.Join(set(s, session, path), term.Release())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"-Dznode.container.maxPerMinute=120"}}))
			session := s.Open()
			var kept []string
			for _, path := range s.listedForReaping(session) {
				switch err := keep(s, session, path); {
				case err == nil:
					kept = append(kept, path)
				case !errors.Is(err, coord.ErrNoNode): // Otherwise the reaper came first.
					s.Must(err)
				}
			}
			if len(kept) == 0 {
				t.Fatal("the reaper came first for every node")
			}
			s.awaitReaping()
			client := s.ZooKeeperClient()
			for _, path := range kept {
				if data, stat, err := client.Get(s.Namespace + path); err != nil || string(data) != "kept" || stat.NumChildren > 0 {
					t.Errorf("%s has %q and the stat %+v, with the error %v", path, data, stat, err)
				}
			}
		})
	}
}

func TestAReplacementThatIsGivenUpLeavesNoPin(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	job := s.newContainer("/job")
	ctx, giveUp := context.WithCancel(s.Ctx)
	defer giveUp()
	_, _ = job.interruptedBy(giveUp).Set(ctx, job.path, []byte("kept")) // Its outcome is unknown.
	job.awaitKeptWithoutPin()
}

// A Create that finds a container pins it, and then replaces it. Others come first at each step.
func TestAReplacementThatIsOvertakenLeavesNoPin(t *testing.T) {
	t.Parallel()
	idle, write := func(container) {}, container.write
	for name, before := range map[string]struct{ pinning, replacing func(container) }{
		"by a replacement":                     {write, idle},
		"by a write":                           {idle, write},
		"by a replacement and then the reaper": {write, container.awaitNoBriefPin},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
			job := s.newContainer("/job")
			nodes := job.interruptedBy(func() { before.pinning(job) }, func() { before.replacing(job) })
			s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, job.path, nil)), coord.ErrExists)
			job.awaitKeptWithoutPin()
		})
	}
}

// A container has our mark and has never had a child, so the reaper leaves it alone.
type container struct {
	scene
	path   string
	client *zk.Conn
	other  coord.Session
}

func (s scene) newContainer(path string) container {
	s.Helper()
	c := container{scene: s, path: path, client: s.ZooKeeperClient(), other: s.Open()}
	marked := append(zk.WorldACL(zk.PermAll), zk.ACL{Scheme: "ip", ID: "0.0.0.1"})
	s.Must(fixture.ErrOf(c.client.Create(s.Namespace, nil, 0, anyone)))
	s.Must(fixture.ErrOf(c.client.CreateContainer(s.Namespace+path, nil, zk.FlagContainer, marked)))
	return c
}

// interruptedBy opens a session that runs the next interruption before each write of a pin.
func (c container) interruptedBy(interruptions ...func()) coord.Nodes {
	c.Helper()
	pending := make(chan func(), len(interruptions))
	for _, interrupt := range interruptions {
		pending <- interrupt
	}
	close(pending)
	c.Cleanup(func() {
		if len(pending) > 0 {
			c.Errorf("%d interruptions did not happen", len(pending))
		}
	})
	tap := fixture.ZooKeeperTap(func(conn net.Conn, _ fixture.Op, frame []byte) (int, error) {
		if bytes.Contains(frame, []byte(c.Namespace+c.path+"/_coord_")) {
			if interrupt, ok := <-pending; ok {
				interrupt()
			}
		}
		return conn.Write(frame)
	})
	return c.OpenTapped(c.Server.Addr(), tap).Nodes()
}

func (c container) write() {
	if _, err := c.other.Nodes().Set(c.Ctx, c.path, []byte("kept")); err != nil {
		c.Error(err)
	}
}

func (c container) awaitNoBriefPin() {
	there, _, gone, err := c.client.ExistsW(c.Namespace + c.path + "/_coord_brief__2147483647")
	if err != nil {
		c.Error(err)
	} else if there {
		select {
		case <-gone:
		case <-c.Ctx.Done():
		}
	}
}

func (c container) awaitKeptWithoutPin() {
	c.Helper()
	fixture.AwaitEqual(c.Fixture, "the node", `"kept" []`, func() string {
		data, _, err := c.client.Get(c.Namespace + c.path)
		c.Must(err)
		children, _, err := c.client.Children(c.Namespace + c.path)
		c.Must(err)
		return fmt.Sprintf("%q %v", data, children)
	})
}

// listedForReaping returns some empty containers, once the reaper has begun to delete them.
func (s scene) listedForReaping(session coord.Session) (paths []string) {
	s.Helper()
	holder := s.Open()
	for i := range 12 {
		paths = append(paths, fmt.Sprint("/order-", i))
		s.Lock(holder, paths[i])
	}
	reaped := func(path string) bool {
		there, err := session.Nodes().Exists(s.Ctx, path)
		s.Must(err)
		return !there
	}
	// The reaper pauses after each delete, so its next list has all that are emptied meanwhile.
	s.lockAndClose("/first")
	s.Eventually("the reaper's pause", func() bool { return reaped("/first") })
	s.Must(holder.Close())
	s.Eventually("the reaper to begin", func() bool { return slices.ContainsFunc(paths, reaped) })
	return slices.DeleteFunc(paths, reaped)
}
