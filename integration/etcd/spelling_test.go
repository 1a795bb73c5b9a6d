package etcd

import (
	"bufio"
	"os/exec"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) stockSession() *concurrency.Session {
	session, err := concurrency.NewSession(s.operator)
	s.Must(err)
	s.Cleanup(func() { _ = session.Close() })
	return session
}

// etcdctl returns once the command has printed its key, and so holds.
func (s *scene) etcdctl(args ...string) {
	cmd := exec.CommandContext(s.Ctx, testserver.Etcdctl.Need(s), append([]string{"--endpoints", s.Server.Addr()}, args...)...)
	out, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	s.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.Must(fixture.ErrOf(bufio.NewReader(out).ReadString('\n')))
}

func TestNoSpellingOfAStockClientsLockIsTaken(t *testing.T) {
	t.Parallel()
	for client, hold := range map[string]func(s *scene, name string){
		"Mutex": func(s *scene, name string) { s.Must(concurrency.NewMutex(s.stockSession(), name).Lock(s.Ctx)) },
		"Election": func(s *scene, name string) {
			s.Must(concurrency.NewElection(s.stockSession(), name).Campaign(s.Ctx, ""))
		},
		"etcdctl lock":  func(s *scene, name string) { s.etcdctl("lock", name) },
		"etcdctl elect": func(s *scene, name string) { s.etcdctl("elect", name, "them") },
	} {
		t.Run(client, func(t *testing.T) {
			fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
				s := newScene(t, testserver.Shared(t, kind))
				session, rooted, bare := s.Open(), s.Namespace, s.Namespace[1:]
				hold(s, rooted+"/a")
				s.WantErr(fixture.ErrOf(session.Mutex("/a").TryLock(s.Ctx)), coord.ErrLocked)
				for path, name := range map[string]string{"/b": rooted + "/b/", "/c": bare + "/c", "/d": bare + "/d/"} {
					hold(s, name)
					s.WantErr(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), coord.ErrRefused, `"`+name+`"`, `"`+rooted+path+`"`)
					if left := s.Entries(path); len(left) > 0 {
						t.Errorf("the refusal has left %v", left)
					}
				}
			})
		})
	}
}

func TestOtherKeysUnderAnotherSpellingStopNoLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	bare, stock := s.Namespace[1:], s.stockSession()
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, bare+"/job/1234567890abcdef", "no lease")))
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, bare+"/job/fedcba9876543210", "another lease", clientv3.WithLease(stock.Lease()))))
	s.Must(concurrency.NewMutex(stock, bare+"/job/below").Lock(s.Ctx))
	s.Lock(s.Open(), "/job")
}

func TestOverlappingNamespacesShareALock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	s.Lock(s.Open(), "/app/a")
	for namespace, path := range map[string]string{s.Namespace + "/app": "/a", "": s.Namespace + "/app/a"} {
		s.WantErr(fixture.ErrOf(s.OpenURL(s.Server.URL(namespace)).Mutex(path).TryLock(s.Ctx)), coord.ErrLocked)
	}
}
