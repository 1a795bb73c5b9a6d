//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/testserver"
)

// A listedLock is what a script reads from "locks --json".
type listedLock struct {
	Path    string
	Entries []struct {
		ID, Kind         string
		Token            uint64
		Holding, Revoked bool
		Since            *time.Time
		Age              *int `json:"age_seconds"`
	}
}

func (s site) locks(prefix ...string) (locks []listedLock) {
	s.Helper()
	check(s.T, json.Unmarshal([]byte(s.start(append([]string{"locks", "--json"}, prefix...)...).wantExit(0).stdout.String()), &locks))
	return locks
}

func TestStuckHolderIsFoundAndBroken(t *testing.T) {
	onEachServer(t, func(s site) {
		const locks, stuckPath = 1000, "/jobs/7/stuck"
		began := time.Now()
		stuck := s.start("lock", stuckPath, "--id", "stuck", "--", "sh", "-c", tokenThenWait)
		stuckToken := stuck.stdout.number()
		next := s.start("lock", stuckPath, "--", "sh", "-c", tokenThenWait)
		ctx, session := s.open()
		var others errgroup.Group
		others.SetLimit(16)
		for i := range locks - 1 {
			others.Go(func() error {
				_, err := session.Mutex(fmt.Sprint("/jobs/", i%10, "/", i)).Lock(ctx)
				return err
			})
		}
		check(s.T, others.Wait())
		s.awaitLine(stuckPath, 2)

		// The operator knows only the URL, and looks for a lock that someone waits for.
		var found listedLock
		all := s.locks()
		for _, lock := range all {
			if len(lock.Entries) > 1 {
				found = lock
			}
		}
		if len(all) != locks || found.Path != stuckPath {
			s.Fatalf("%d locks are listed, and the one with a waiter is %+v", len(all), found)
		}
		holder := found.Entries[0]
		if holder.ID != "stuck" || holder.Kind != "lock" || !holder.Holding || holder.Token != stuckToken || found.Entries[1].Holding {
			s.Fatalf("the line is %+v", found.Entries)
		}
		eventually(s.T, func() error {
			if holder = s.locks(stuckPath)[0].Entries[0]; holder.Since == nil {
				return fmt.Errorf("%+v has no age", holder)
			}
			return nil
		})
		if holder.Since.Before(began.Add(-3*time.Second)) || holder.Age == nil || *holder.Age > int(time.Since(began).Seconds())+3 {
			s.Errorf("the holder joined after %v, but is listed since %v", began, holder.Since)
		}

		token := fmt.Sprint(holder.Token)
		s.start("break", "/jobs/7", "--token", token).wantExit(exitNoEntry).wantOutput("").wantMessage(`that token is at "/jobs/7/stuck"`)
		next.wantOutput("")
		s.start("break", found.Path, "--token", token).wantExit(0).wantMatch(`removed the holder "stuck" \(token ` + token + `.*\n.*told only afterwards.*\n`)
		if nextToken := next.stdout.number(); nextToken <= stuckToken {
			s.Errorf("token %d followed token %d", nextToken, stuckToken)
		}
		stuck.wantExit(exitLost)

		s.start("break", found.Path, "--token", token).wantExit(exitNoEntry).wantMessage("nothing changed; it is held by")
		next.finish("0\n").wantExit(0)
	})
}

func TestLocksFollowsChangesAndEscapesIDs(t *testing.T) {
	onEachServer(t, func(s site) {
		const shown = `é\x1b[2J\u009b\n\u202e`
		text, json := s.start("locks", "--watch"), s.start("locks", "/jobs/", "--watch", "--json")
		text.stdout.await("no locks at or below /\n")
		json.stdout.await("[]\n")

		hold := s.lock("/jobs/a", unruly)
		token := fmt.Sprint(hold.Token())
		text.stdout.await(shown + "\n")
		json.stdout.await(`[{"path":"/jobs/a","entries":[{"id":"é\u001b[2J\u009b\n\u202e","token":` + token + `,"holding":true,"kind":"lock","revoked":false,"since":`)
		s.start("locks").wantExit(0).wantMatch(`PATH +KIND +STATE +TOKEN +AGE +ID\n/jobs/a +lock +holding +` + token + ` +(-|\w+s) +` + regexp.QuoteMeta(shown) + "\n")
		s.start("lock", "-n", "/jobs/a/", "--", "true").wantExit(exitBusy).wantMessage(`locked by another owner: "` + shown + `" (token ` + token)
		if s.server.Kind() != testserver.ZooKeeper { // There a lock's parents are nodes.
			s.start("ls", "/jobs").wantExit(exitNoNode).wantMessage(`no such node, but "coord locks /jobs" shows 1 lock`)
		}

		check(s.T, hold.Release())
		text.stdout.await("no locks at or below /\n")
		json.stdout.await("[]\n")
		text.signal(syscall.SIGINT).wantExit(130)
	})
}

func TestRevokedCommandStopsUnderItsLock(t *testing.T) {
	onEachServer(t, func(s site) {
		polite := s.start("lock", "/job", "--revocable", "--id", "polite", "--", "sh", "-c", `
			trap 'echo stopping; read code; exit $code' TERM
			echo $COORD_FENCING_TOKEN
			while :; do sleep 0.1; done`)
		token := fmt.Sprint(polite.stdout.number())
		deaf := s.start("lock", "/job", "--id", "deaf", "--", "sh", "-c", tokenThenWait)
		s.awaitLine("/job", 2)

		s.start("revoke", "/job").wantExit(0).stdout.await(`asked "polite" (token ` + token)
		polite.stdout.await("stopping")
		s.start("locks").wantExit(0).wantMatch(`PATH.*\n/job +lock +holding,revoked +` + token + ` +\S+ +polite\n/job +lock +waiting .* deaf\n`)
		s.start("status", "/job").wantExit(0).wantMatch(`STATE +TOKEN +ID\nholding +` + token + ` +__REVOKE__\nwaiting +\d+ +deaf\n`)
		deaf.wantOutput("")
		polite.finish("3\n").wantExit(3).wantMessage("asked to let go of /job")

		deaf.stdout.number()
		s.start("revoke", "/job").wantExit(0).stdout.await(`asked "deaf"`)
		deaf.finish("0\n").wantExit(0)
	})
}

func TestRevokeSparesTheWaiterBehindAStockLock(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Consul)
	client, err := s.server.ConsulClient()
	check(t, err)
	stock, err := client.LockKey(strings.TrimPrefix(s.namespace, "/") + "/job")
	check(t, err)
	_, err = stock.Lock(nil)
	check(t, err)
	waiter := s.start("lock", "--url", s.server.URL(s.namespace, "native_locks=true"), "/job", "--revocable", "--", "true")
	s.awaitLine("/job", 1)

	s.start("revoke", "/job").wantExit(exitNoEntry).wantMessage("cannot be asked")
	s.start("locks").wantExit(0).wantMatch(`PATH.*\n/job +lock +holding .*\n/job +lock +waiting .*\n`)
	check(t, stock.Unlock())
	waiter.wantExit(0)
}

func TestSemaphoreIsShownAndBrokenByItsOwnPath(t *testing.T) {
	onEachServer(t, func(s site) {
		watch := s.start("status", "--watch", "/pool")
		watch.stdout.await("free\n")
		ctx, session := s.open()
		acquire := func(id string) (coord.Hold, error) {
			pool, err := semaphore.New(session, "/pool", 2, coord.WithID(id))
			if err != nil {
				return nil, err
			}
			return pool.Acquire(ctx, 1)
		}
		a, err := acquire("a")
		check(s.T, err)
		b, err := acquire("b")
		check(s.T, err)
		s.awaitLine("/pool/locks", 0)
		const leases = `STATE +TOKEN +ID\nholding +\d+ +a\nholding\? +\d+ +b\n2 leases; .* may still be waiting.*\n`
		s.start("status", "/pool").wantExit(0).wantMatch(leases)
		s.start("status", "/pool/leases").wantExit(0).wantMatch(leases)
		s.start("status", "/pool", "--json").wantExit(0).wantOutput(fmt.Sprintf(
			`[{"id":"a","token":%d,"holding":true,"kind":"lease"},{"id":"b","token":%d,"holding":true,"kind":"lease","may_be_waiting":true}]`+"\n", a.Token(), b.Token()))
		watch.stdout.await("2 leases")

		var waiter errgroup.Group
		waiter.Go(func() error {
			_, err := acquire("c")
			return err
		})
		s.awaitLine("/pool/leases", 3)
		s.start("status", "/pool").wantExit(0).wantMatch(`.*\nholding .* a\nholding .* b\nholding\? .* c\nwaiting .* c\n3 leases.*\n`)
		s.start("revoke", "/pool").wantExit(exitUsage).wantMessage("is a semaphore")
		s.start("break", "/pool", "--token", fmt.Sprint(a.Token())).wantExit(0).stdout.await("from /pool/leases\n")
		check(s.T, waiter.Wait())
		check(s.T, b.Err())
	})
}

func TestTimeoutBoundsEveryCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	proxy, url := s.viaProxy("connect_timeout=1h")
	proxy.Refuse()
	var all []*process
	for line := range strings.SplitSeq("elect /a -- true, status /a, locks --watch, break /a --token 1, revoke /a, get /a, set /a 1, ls, rm /a, counter add /a -1, export /a, import /a", ", ") {
		all = append(all, start(t, url, strings.Fields("--timeout 0.2 "+line)...).finish(`{"path":".","value":""}`))
	}
	for _, p := range all {
		p.wantExit(exitUnreachable).wantOutput("").wantMessage("200ms")
	}
}

func TestTimeoutEndsAWatchAndACampaign(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	s.lock("/job", "holder")
	proxy, url := s.viaProxy()
	watch, cutOff := s.start("status", "/job", "--watch", "--timeout", "8s"), start(t, url, "locks", "--watch", "--timeout", "8s")
	elect := s.start("elect", "/job", "--timeout", "8s", "--", "echo", "ran")
	cutOff.stdout.await("holder")
	proxy.Refuse()
	watch.wantExit(0).stdout.await("holder")
	cutOff.wantExit(exitUnreachable).wantMessage("the session is suspended")
	elect.wantExit(exitBusy).wantOutput("")
}
