package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A rotating session has a hold, and a waiter behind it.
type rotating struct {
	scene
	session coord.Session
	proxy   *faultproxy.Proxy
	rotate  func(password string)
	hold    coord.Hold
	waiter  chan error
}

// passwordSources open a session whose password is "old" until it is rotated.
var passwordSources = map[string]func(r *rotating){
	"file": func(r *rotating) {
		file := filepath.Join(r.TempDir(), "password")
		r.rotate = func(password string) { r.Must(os.WriteFile(file, []byte(password), 0o600)) }
		r.rotate("old")
		r.session = r.OpenURL("zk://app@" + r.proxy.Addr() + r.Namespace + "?password_file=" + url.QueryEscape(file))
	},
	"function": func(r *rotating) {
		r.session = r.OpenURL("zk://app@"+r.proxy.Addr()+r.Namespace, r.withSecret())
	},
}

func (r *rotating) withSecret() coord.Option {
	var current atomic.Pointer[string]
	r.rotate = func(password string) { current.Store(&password) }
	r.rotate("old")
	return coord.WithSecret(func(context.Context, string) (string, error) { return *current.Load(), nil })
}

func newRotating(t *testing.T, open func(*rotating)) *rotating {
	t.Parallel()
	r := &rotating{scene: scene{newScene(t, testserver.Shared(t, testserver.ZooKeeper)).Within(time.Minute)}}
	r.proxy = fixture.Proxy(t, r.Server.Addr())
	open(r)
	r.contend()
	return r
}

func onEachSource(t *testing.T, test func(*rotating)) {
	t.Parallel()
	for name, open := range passwordSources {
		t.Run(name, func(t *testing.T) { test(newRotating(t, open)) })
	}
}

func (r *rotating) contend() {
	r.hold, r.waiter = r.Lock(r.session, "/jobs/lock"), r.queueUp(r.session)
	r.AwaitLine(r.session.Mutex("/jobs/lock"), 2)
}

func (r *rotating) queueUp(session coord.Session) chan error {
	done := make(chan error, 1)
	r.Go(func() {
		done <- session.Mutex("/jobs/lock").Do(r.Ctx, func(context.Context, coord.Hold) error { return nil })
	})
	return done
}

// handOver shows that the hold and the waiter have lasted.
func (r *rotating) handOver() {
	r.Helper()
	r.Must(r.hold.Err())
	r.Must(r.hold.Release())
	r.Must(fixture.Receive(r.Fixture, r.waiter, "the waiter's turn"))
}

// reconnect returns once the session is served on a new connection.
func (r *rotating) reconnect() {
	r.Helper()
	r.proxy.Reset()
	r.Must(fixture.ErrOf(r.session.Nodes().Exists(r.Ctx, "/absent")))
}

func (r *rotating) openWith(password string) coord.Session {
	return r.OpenURL("zk://app:" + password + "@" + r.Server.Addr() + r.Namespace)
}

func identities(passwords ...string) (acl []zk.ACL) {
	for _, password := range passwords {
		acl = append(acl, zk.DigestACL(zk.PermAll, "app", password)...)
	}
	return acl
}

func (r *rotating) operator(passwords ...string) *zk.Conn {
	client := r.ZooKeeperClient()
	for _, password := range passwords {
		r.Must(client.AddAuth("digest", []byte("app:"+password)))
	}
	return client
}

// setTree replaces the user's passwords in a subtree's ACLs, as the manual's script does.
func (r *rotating) setTree(client *zk.Conn, path string, passwords ...string) {
	acl, stat, err := client.GetACL(path)
	if others := slices.DeleteFunc(slices.Clone(acl), func(a zk.ACL) bool { return strings.HasPrefix(a.ID, "app:") }); len(others) < len(acl) {
		_, err = client.SetACL(path, append(others, identities(passwords...)...), stat.Aversion)
	}
	children, _, listErr := client.Children(path)
	if err = errors.Join(err, listErr); !errors.Is(err, zk.ErrNoNode) {
		r.Must(err)
	}
	for _, child := range children {
		r.setTree(client, path+"/"+child, passwords...)
	}
}

// wantOnly checks that a node gives rights to these passwords and no others.
func (r *rotating) wantOnly(client *zk.Conn, path string, passwords ...string) {
	r.Helper()
	if acl := r.rightsOn(client, path); !slices.Equal(acl, identities(passwords...)) {
		r.Fatalf("%q has the ACL %v, want that of %q", path, acl, passwords)
	}
}

func (r *rotating) rightsOn(client *zk.Conn, path string) []zk.ACL {
	r.Helper()
	acl, _, err := client.GetACL(r.Namespace + path)
	r.Must(err)
	return slices.DeleteFunc(acl, func(a zk.ACL) bool { return a.Perms == 0 })
}

func (r *rotating) newNode() string {
	r.Helper()
	path, err := r.session.Nodes().Create(r.Ctx, "/sample-", []byte("x"), coord.Sequential)
	r.Must(err)
	return path
}

// awaitNewNodesFor waits until the session makes its nodes for these passwords and no others.
func (r *rotating) awaitNewNodesFor(client *zk.Conn, passwords ...string) {
	r.Helper()
	r.Eventually(fmt.Sprint("new nodes for ", passwords), func() bool {
		path := r.newNode()
		acl := r.rightsOn(client, path)
		r.Must(client.Delete(r.Namespace+path, -1))
		return slices.Equal(acl, identities(passwords...))
	})
}

// The steps are those of docs/zookeeper.md.
func TestAPasswordIsRotatedWithNoDenial(t *testing.T) {
	onEachSource(t, func(r *rotating) {
		operator := r.operator("old", "new")
		r.Must(fixture.ErrOf(r.session.Nodes().Create(r.Ctx, "/data", []byte("a"))))

		r.Must(fixture.ErrOf(operator.SetACL(r.Namespace, identities("old", "new"), -1)))
		r.awaitNewNodesFor(operator, "old", "new")
		r.setTree(operator, r.Namespace, "old", "new")

		// Sessions on either side of the rotation can use each other's new locks.
		restarted := r.openWith("new")
		for i, pair := range [][2]coord.Session{{r.session, restarted}, {restarted, r.session}} {
			path := fmt.Sprint("/new", i, "/lock")
			r.Lock(pair[0], path)
			r.AwaitLine(pair[1].Mutex(path), 1)
		}
		behind := r.queueUp(restarted)
		r.AwaitLine(restarted.Mutex("/jobs/lock"), 3)

		r.rotate("new")
		r.reconnect()
		r.Must(fixture.ErrOf(operator.SetACL(r.Namespace, identities("new"), -1)))
		r.awaitNewNodesFor(operator, "new")
		r.setTree(operator, r.Namespace, "new")
		r.reconnect()

		r.WantErr(fixture.ErrOf(r.openWith("old").Mutex("/jobs/lock").TryLock(r.Ctx)), coord.ErrDenied)
		r.Must(fixture.ErrOf(r.session.Nodes().Set(r.Ctx, "/data", []byte("b"), coord.IfHeld(r.hold))))
		r.handOver()
		r.Must(fixture.Receive(r.Fixture, behind, "the turn of the session with the new password"))
	})
}

func TestThePasswordChangesFirst(t *testing.T) {
	test := func(r *rotating) {
		r.Must(fixture.ErrOf(r.session.Nodes().Create(r.Ctx, "/data", []byte("a"))))
		r.rotate("new")
		r.reconnect()
		r.Lock(r.session, "/other")
		operator := r.operator("old", "new")
		r.setTree(operator, r.Namespace, "new")
		r.awaitNewNodesFor(operator, "new")
		restarted := r.openWith("new")
		behind := r.queueUp(restarted)
		r.AwaitLine(restarted.Mutex("/jobs/lock"), 3)
		r.Must(fixture.ErrOf(r.session.Nodes().Set(r.Ctx, "/data", []byte("b"))))
		r.Must(fixture.ErrOf(r.session.Nodes().Create(r.Ctx, "/later", []byte("a"))))
		r.Must(fixture.ErrOf(restarted.Nodes().Set(r.Ctx, "/later", []byte("b"))))
		r.handOver()
		r.Must(fixture.Receive(r.Fixture, behind, "the turn of the session with the new password"))
	}
	onEachSource(t, test)
	t.Run("settings", func(t *testing.T) {
		test(newRotating(t, func(r *rotating) {
			r.Must(fixture.ErrOf(r.ZooKeeperClient().Create(r.Namespace, nil, zk.FlagPersistent, identities("old"))))
			r.session = r.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{Servers: []string{r.proxy.Addr()}, User: "app"}),
				coord.WithNamespace(r.Namespace), r.withSecret())
		}))
	})
}

func TestTheACLsChangeFirst(t *testing.T) {
	onEachSource(t, func(r *rotating) {
		r.Eventually("the waiter to need no more reads", func() bool {
			watched, err := r.Server.Members()[0].FourLetterWord(r.Ctx, "wchp")
			return err == nil && strings.Count(watched, r.Namespace+"/jobs/lock/") == 2
		})
		r.setTree(r.operator("old", "new"), r.Namespace, "new")
		r.WantErr(fixture.ErrOf(r.session.Mutex("/other").Lock(r.Ctx)), coord.ErrDenied)
		r.rotate("new")
		r.Lock(r.session, "/other") // No new connection is needed.
		r.reconnect()
		r.handOver()
	})
}

func TestADeniedListingInABatchLooksForANewPassword(t *testing.T) {
	t.Parallel()
	r := &rotating{scene: newScene(t, testserver.Shared(t, testserver.ZooKeeper))}
	var password atomic.Value
	password.Store("old")
	conn, err := zookeeper.FromSettings(zookeeper.Settings{Servers: r.Server.Addrs(), User: "app"}).Connect(driver.Config{
		Namespace: r.Namespace, SessionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Secret: func(context.Context, string) (string, error) { return password.Load().(string), nil },
	})
	r.Must(err)
	r.Cleanup(func() { _ = conn.Close() })
	lease, err := conn.OpenLease(r.Ctx, func(error) {})
	r.Must(err)
	r.Cleanup(func() { _ = lease.Close(context.Background()) })
	newJoin := func() *driver.JoinRequest { return &driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock} }
	operator, calls := r.operator("old"), []driver.LineCall{{Path: "/a", Join: newJoin()}, {Path: "/b", Join: newJoin()}}
	for _, call := range calls {
		r.Must(fixture.ErrOf(lease.Join(r.Ctx, call.Path, *newJoin()))) // The batch then knows that the path exists.
		onlyNewLists := append(identities("new"), zk.DigestACL(zk.PermAll&^zk.PermRead, "app", "old")...)
		r.Must(fixture.ErrOf(operator.SetACL(r.Namespace+call.Path, onlyNewLists, -1)))
	}

	password.Store("new")
	results, err := lease.(driver.Batcher).Batch(r.Ctx, calls)
	r.Must(err)
	for i, call := range calls {
		if err := results[i].Err; err != nil { // A periodic look may have found the password first.
			r.WantErr(err, driver.ErrUnavailable)
			line, err := lease.Join(r.Ctx, call.Path, *call.Join)
			r.Must(err)
			results[i].Line = line
		}
		fixture.Equal(t, "entries", len(results[i].Line), 2)
	}
}

func TestAPasswordThatWasNotAdmittedGetsNoRights(t *testing.T) {
	onEachSource(t, func(r *rotating) {
		operator := r.operator("old")
		for i := range 12 { // A session presents fewer than that.
			r.rotate(fmt.Sprint("mistyped", i))
			r.reconnect()
			r.wantOnly(operator, r.newNode(), "old")
		}
		for _, path := range []string{"", "/jobs", "/jobs/lock"} {
			r.wantOnly(operator, path, "old")
		}
		r.handOver()
	})
}

func TestARevokedPasswordThatComesBackGetsNoRights(t *testing.T) {
	onEachSource(t, func(r *rotating) {
		operator := r.operator("old", "new")
		r.rotate("new")
		r.reconnect()
		r.setTree(operator, r.Namespace, "new")
		r.awaitNewNodesFor(operator, "new")
		r.rotate("old")
		r.reconnect()
		for _, path := range []string{r.newNode(), "", "/jobs/lock"} {
			r.wantOnly(operator, path, "new")
		}
		r.handOver()
	})
}

func TestNewNodesGiveNoRightsThatTheNamespaceDoesNot(t *testing.T) {
	t.Parallel()
	for name, acl := range map[string][]zk.ACL{
		"a password with fewer rights": append(identities("old"), zk.DigestACL(zk.PermRead|zk.PermAdmin, "app", "other")...),
		"another user":                 append(identities("old"), zk.DigestACL(zk.PermAll, "apple", "other")...),
		"a namespace that is open":     append(identities("other"), anyone...),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &rotating{scene: newScene(t, testserver.Shared(t, testserver.ZooKeeper))}
			r.Must(fixture.ErrOf(r.ZooKeeperClient().Create(r.Namespace, nil, zk.FlagPersistent, acl)))
			r.session = r.openWith("old")
			r.wantOnly(r.operator("old"), r.newNode(), "old")
		})
	}
}

func TestTheAuthSchemeLeavesOutEarlierPasswords(t *testing.T) {
	r := newRotating(t, func(r *rotating) {
		settings := zookeeper.Settings{Servers: []string{r.proxy.Addr()}, User: "app", ACL: zk.AuthACL(zk.PermAll)}
		r.session = r.OpenDriver(zookeeper.FromSettings(settings), coord.WithNamespace(r.Namespace), r.withSecret())
	})
	r.rotate("new")
	r.reconnect()
	r.wantOnly(r.operator("new"), r.newNode(), "new")
	r.handOver()
}

func TestKazoosPersistentEntryHoldsThroughAChangeOfItsACL(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session, client := s.Open(), s.ZooKeeperClient()
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/lock", nil)))
	entry, err := client.Create(s.Namespace+"/lock/"+strings.Repeat("a", 32)+"__lock__", nil, zk.FlagSequence, anyone)
	s.Must(err)
	s.Must(fixture.ErrOf(client.SetACL(entry, anyone, -1)))
	s.WantErr(fixture.ErrOf(session.Mutex("/lock").TryLock(s.Ctx)), coord.ErrLocked)
}

func TestAnEmptyNodeIsNoScaffoldAfterARotation(t *testing.T) {
	t.Parallel()
	r := &rotating{scene: newScene(t, testserver.Shared(t, testserver.ZooKeeper))}
	r.session = r.openWith("old")
	r.Must(fixture.ErrOf(r.session.Nodes().Create(r.Ctx, "/lock", nil)))
	r.Lock(r.session, "/lock")
	r.setTree(r.operator("old"), r.Namespace, "old", "new")
	surveyor := core.Of(r.session).Lease()
	var lines []driver.LineInfo
	r.Must(surveyor.Survey(r.Ctx, "/lock", false, func(found ...driver.LineInfo) { lines = append(lines, found...) }))
	if len(lines) != 1 || lines[0].Scaffolds != 0 {
		t.Errorf("the survey found %+v, want one line with no scaffold", lines)
	}
}

// Curator's containers have no mark, and nor have those of the first release.
func TestAWriteToAnUnmarkedContainerIsKeptDuringARotation(t *testing.T) {
	t.Parallel()
	r := &rotating{scene: newScene(t, testserver.Shared(t, testserver.ZooKeeper))}
	operator, dir := r.operator("old"), r.Namespace+"/theirs"
	r.Must(fixture.ErrOf(operator.Create(r.Namespace, nil, zk.FlagPersistent, identities("old"))))
	r.Must(fixture.ErrOf(operator.CreateContainer(dir, []byte{}, zk.FlagContainer, identities("old"))))
	r.Must(fixture.ErrOf(operator.Create(dir+"/child", nil, zk.FlagPersistent, identities("old"))))
	r.setTree(operator, r.Namespace, "old", "new")

	nodes := r.openWith("old").Nodes()
	r.Must(fixture.ErrOf(nodes.Set(r.Ctx, "/theirs", []byte("kept"))))
	r.Must(operator.Delete(dir+"/child", -1))
	r.wantData(nodes, "/theirs", "kept")
}

func TestCertificatesAreRotated(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"files first", "server first"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			r := &rotating{scene: newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Secure: true}))}
			r.proxy = fixture.Proxy(t, r.Server.Addr())
			dir, c := t.TempDir(), r.Server.Credentials()
			params := url.Values{}
			install := func() {
				for param, from := range map[string]string{"tls_ca_file": c.CAFile, "tls_cert_file": c.CertFile, "tls_key_file": c.KeyFile} {
					content, err := os.ReadFile(from)
					r.Must(errors.Join(err, os.WriteFile(filepath.Join(dir, param), content, 0o600)))
					params.Set(param, filepath.Join(dir, param))
				}
			}
			install()
			r.session = r.OpenURL("zk://"+c.User+":"+c.Password+"@"+r.proxy.Addr()+r.Namespace+"?"+params.Encode(), coord.WithSessionTimeout(time.Minute))
			r.contend()

			r.Must(r.Server.Reissue())
			if order == "files first" {
				install()
			}
			r.Must(r.Server.Members()[0].Restart())
			if order == "server first" {
				tried := r.proxy.Stats().Accepted
				r.Eventually("the old certificates to fail", func() bool { return r.proxy.Stats().Accepted > tried+2 })
				install()
			}
			r.Eventually("the session to be back", func() bool { return r.session.State() == coord.Reconnected })
			r.handOver()
		})
	}
}
