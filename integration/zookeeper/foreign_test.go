package zookeeper

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// kazoo takes a lock in a Python process. testdata/kazoo_lock.py lists the arguments.
func (s scene) kazoo(args ...string) fixture.Party {
	python, modules := testserver.Python.Need(s), testserver.KazooPath.Need(s)
	args = append([]string{"-B", filepath.Join("testdata", "kazoo_lock.py"), s.Server.Addr(), s.Namespace + path}, args...)
	return func() (func() error, error) {
		cmd := exec.CommandContext(s.Ctx, python, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH="+modules), os.Stderr
		input, inErr := cmd.StdinPipe()
		output, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			return nil, err
		}
		_, err := bufio.NewReader(output).ReadString('\n')
		return func() error { return errors.Join(input.Close(), cmd.Wait()) }, err
	}
}

// waitsFor checks that our mutex is kept out until another client lets go.
func (s scene) waitsFor(mutex coord.Mutex, holder *fixture.Attempt) {
	s.Helper()
	s.WantErr(fixture.ErrOf(mutex.TryLock(s.Ctx)), coord.ErrLocked)
	waiter := s.Start(s.Ours(mutex.Lock))
	s.AwaitLine(mutex, 2)
	waiter.MustWait()
	holder.MustRelease()
	waiter.MustSucceed().MustRelease()
}

func TestWeWaitForKazoo(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"Lock ephemeral", "Lock persistent", "ReadLock ephemeral"} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			session := s.OpenWith()
			holder := s.Start(s.kazoo(strings.Fields(args)...)).MustSucceed()
			fixture.Equal(t, "the holder", s.Leader(session.Election(path)), "kazoo")

			lock, err := rwlock.New(session, path)
			s.Must(err)
			if reader, err := lock.Reader().TryLock(s.Ctx); strings.HasPrefix(args, "ReadLock") {
				s.Must(err)
				s.Must(reader.Release())
			} else {
				s.WantErr(err, coord.ErrLocked)
			}
			s.waitsFor(session.Mutex(path), holder)
		})
	}
}

func TestKazooWaitsForUsIfGivenOurPattern(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	holder := s.Start(s.Ours(s.OpenWith().Mutex(path).Lock)).MustSucceed()
	waiter := s.Start(s.kazoo("Lock", "ephemeral", "-lock-", "-latch-", "__WRIT__", "__READ__"))
	s.AwaitEntries(path, 2)
	waiter.MustWait()
	holder.MustRelease()
	waiter.MustSucceed().MustRelease()
}

func TestWellKnownNamesStandInLineUnlessTheyAreData(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{
		"x-72057594037927936-", "x--72057594037927936-", "x-01000a2b3c4d0001-", "n_", "guid-n_", "lock-", "guid-lock-", "latch-",
		"read-", "write-", "__READ__", "__WRIT__", strings.Repeat("a", 32) + "__lock__",
	} {
		t.Run(prefix, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			session, client := s.OpenWith(), s.ZooKeeperClient()
			mutex, nodes := session.Mutex(path), session.Nodes()
			s.Must(fixture.ErrOf(nodes.Create(s.Ctx, path+"/"+prefix, []byte("data"), coord.Sequential|coord.CreateParents)))
			s.Start(s.Ours(mutex.TryLock)).MustSucceed().MustRelease()
			children, err := nodes.Children(s.Ctx, path)
			s.Must(err)
			fixture.Equal(t, "the children", strings.Join(children, ","), prefix+"0000000000")

			s.waitsFor(mutex, s.Start(s.foreignEntry(client, prefix)).MustSucceed())
		})
	}
}

// foreignEntry joins an empty line as a client with such names would.
func (s scene) foreignEntry(client *zk.Conn, prefix string) fixture.Party {
	return func() (func() error, error) {
		made, err := client.Create(s.Namespace+path+"/"+prefix, nil, zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
		return func() error { return client.Delete(made, -1) }, err
	}
}

func TestAForeignNameThatComesBackIsANewEntry(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	session, client := s.OpenWith(), s.ZooKeeperClient()
	for range 2 {
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, path, nil, coord.CreateParents)))
		s.waitsFor(session.Mutex(path), s.Start(s.foreignEntry(client, "lock-")).MustSucceed())
		s.Must(session.Nodes().Delete(s.Ctx, path))
	}
}
