package conformance_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

// A flaw turns a working lease into a broken one.
type flaw func(t *testing.T, l driver.Lease) driver.Lease

// wrap is the flaw of a type that only embeds a lease.
func wrap[L interface {
	~struct{ driver.Lease }
	driver.Lease
}](_ *testing.T, l driver.Lease) driver.Lease {
	return L{l}
}

func rewrite(f func([]driver.Entry) []driver.Entry) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return rewritten{l, f} }
}

func alterAdd(f func(*driver.JoinRequest)) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return flawedAdd{l, f} }
}

func hanging(t *testing.T, l driver.Lease) driver.Lease { return hangsInLeave{l, t.Context().Done()} }

type flawedDriver struct {
	driver.Driver
	t    *testing.T
	flaw flaw
}

func (d flawedDriver) Connect(cfg driver.Config) (driver.Conn, error) {
	conn, err := d.Driver.Connect(cfg)
	return flawedConn{conn, d}, err
}

type flawedConn struct {
	driver.Conn
	d flawedDriver
}

func (c flawedConn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	l, err := c.Conn.OpenLease(ctx, func(error) {}) // A driver need not tell.
	if err != nil {
		return nil, err
	}
	return c.d.flaw(c.d.t, l), nil
}

func with(t *testing.T, h conformance.Harness, f flaw) conformance.Harness {
	h.Driver = flawedDriver{h.Driver, t, f}
	return h
}

func sound(_ *testing.T, l driver.Lease) driver.Lease { return l }

// requireRejected also shows that the case passes without the flaw.
func requireRejected(t *testing.T, h conformance.Harness, f flaw, name, message string) {
	t.Helper()
	if err := conformance.CheckCase(with(t, h, sound), name); err != nil {
		t.Fatalf("%s rejects the sound driver: %v", name, err)
	}
	err := conformance.CheckCase(with(t, h, f), name)
	if err == nil {
		t.Fatalf("%s accepts the broken driver", name)
	}
	if !strings.HasPrefix(err.Error(), "broken rule: ") || !strings.Contains(err.Error(), "\ntimeline in ") {
		t.Errorf("the failure lacks its rule or its timeline: %v", err)
	}
	if _, failure, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(failure, message) {
		t.Errorf("%s does not say %q: %v", name, message, err)
	}
}

// Tests on a fake clock never wait, so they are not parallel: they would starve the
// leases of those on the real one.
func TestBrokenDriversAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"tokens repeat", rewrite(positionsAsTokens), "Locks/Mutex/4-Fencing", "token 1"},
		{"unfair line", rewrite(newestWaiterFirst), "Elections/Election/2-Order", "want"},
		{"kinds are forgotten", rewrite(withoutKinds), "Contract/Join", "has the kind"},
		{"join sees nobody ahead", seeingNobody, "Elections/Latch/1-Exclusion", "had not ended"},
		{"join is not idempotent", wrap[joinsAgain], "Contract/Join/Idempotent", "the entry was"},
		{"join is not idempotent, on a lost reply", wrap[joinsAgain], "Locks/Mutex/8-Once/ReplyLost", "the turn of unlucky"},
		{"join ignores Beside", wrap[ignoresBeside], "Contract/Join/Beside", "List has returned"},
		{"a join lands after its retry", wrap[ignoresTry], "Locks/Mutex/8-Once/LateRequest", `["successor" "retried"]`},
		{"a join lands after its leave", wrap[admitsLateJoins], "Elections/Selector/6-NothingLeft/LateJoin", `["holder" "late"]`},
		{"add drops the data", alterAdd(dropData), "Contract/Add", "has the data"},
		{"add is not idempotent", alterAdd(forgetRetries), "Contract/Add/Idempotent", "the entry was"},
		{"an add lands after its leave", alterAdd(hideID), "Contract/Add/Late", "List has returned"},
		{"leave does nothing", wrap[neverLeaves], "Locks/Mutex/6-NothingLeft/Cancel", `["holder" "while waiting"]`},
		{"lease outlives close", wrap[outlivesClose], "Locks/Mutex/10-Close", `["holder" "rival"]`},
		{"timeout is overstated", wrap[overstatesTimeout], "Locks/Mutex/3-ToldFirst/SilentDrops", "got /jobs/billing/holder"},
		{"renewal is not sent", wrap[neverRenews], "Contract/Renew/Promise", "too soon"},
		{"wake-up is dropped", wrap[dropsWakeUps], "Contract/AwaitLeave", "waiting for AwaitLeave to return"},
		{"wake-up is dropped, for a waiter", wrap[dropsWakeUps], "Locks/Mutex/6-NothingLeft/ReleaseInOutage", "the turn of rival"},
		{"own entry is not watched", wrap[watchesOnlyTheFirst], "Locks/Mutex/5-Contexts/EntryLostBeforeTurn", "had not ended"},
		{"line never signals", wrap[neverSignals], "Elections/Election/Leader", `the report "first"`},
		{"panic on the session's goroutine", wrap[panicsInWatch], "Locks/Mutex/2-Order", "the driver's AwaitLeave panicked: out of cheese"},
		{"names match by prefix", matching(prefixes), "Locks/Mutex/9-Names", "the turn of /a "},
		{"an underscore is a wildcard", matching(wildcards("_")), "Locks/Mutex/9-Names", "locking /a_b:"},
		{"a percent sign is a wildcard", matching(wildcards("%")), "Locks/Mutex/9-Names", "locking /a%:"},
		{"a question mark is a wildcard", matching(wildcards("?")), "Locks/Mutex/9-Names", "locking /a?:"},
		{"names ignore case", matching(strings.EqualFold), "Locks/Mutex/9-Names", "the turn of /A "},
		{"long names are cut short", matching(first255Bytes), "Locks/Mutex/9-Names", "xxx2:"},
		{"an underscore is a wildcard, for nodes", matching(wildcards("_")), "Nodes/Names", "/odd/a_b has the children"},
		{"a percent sign is a wildcard, for nodes", matching(wildcards("%")), "Nodes/Names", "/odd/a% has the children"},
		{"names ignore case, for nodes", matching(strings.EqualFold), "Nodes/Names", "/odd/A B has the children"},
		{"a set checks its guard beforehand", checkingFirst("Set"), "Contract/Guard/Race", "/set was at version"},
		{"a delete checks its guard beforehand", checkingFirst("Delete"), "Contract/Guard/Race", "/deleted was at version"},
		{"only the first guard is checked", wrapFull[checksOneGuard], "Contract/Guard/Each", "Set whose second guard has left"},
		{"a transaction goes step by step", transacting(stepByStep), "Nodes/Txn/Failures", "/ has the children"},
		{"a check ignores the version", transacting(altering(checkOnlyExistence)), "Nodes/Txn/Failures", "last step cannot be applied"},
		{"a transaction blames no step", transacting(blamingNoStep), "Nodes/Txn/Failures", "does not name step 3"},
		{"a transaction makes no ephemeral node", transacting(altering(makePersistent)), "Nodes/Txn/Steps", "is not its maker's"},
		{"a transaction ignores its guards", transacting(unguarded), "Nodes/Txn/Fence", "a paused holder's create"},
		{"a write ignores Created", ignoringCreated, "Nodes/Remade/MidWrite", "setting a node that was made again"},
		{"a transaction ignores Created", ignoringCreated, "Nodes/Remade/MidTxn", "a node that was made again"},
		{"a feed drops deletions", feeding(dropping(isDeletion)), "Nodes/Feed/Changes", "/t/a:@0"},
		{"a feed drops sets", feeding(dropping(isSet)), "Nodes/Feed/Changes", "/t:@0"},
		{"a feed ignores its depth", feeding(ignoringDepth), "Nodes/Feed/Changes", "too-deep"},
		{"feeds share one watch", feeding(sharingOneWatch), "Nodes/Feed/BesideWatches", "the feed, which has"},
		{"leave removes anyone's entry", leavingForAnyone(false), "Contract/Leave/Foreign", "Leave with another lease's entry"},
		{"leave removes anyone's entry, by its ID", leavingForAnyone(true), "Contract/Leave/Foreign", "Leave with the ID"},
		{"renewals share a pool with joins", pooled("Join", 100*time.Millisecond), "Contract/Renew/BusyWriting", "behind other calls"},
		{"a call lingers", along(lingers), "Contract/Contexts", "AwaitLeave has returned 15s after"},
		{"leave hangs", hanging, "Locks/Mutex/TryLock", "the driver hangs in Leave"},
		{"goroutine outlives close", func(t *testing.T, l driver.Lease) driver.Lease {
			go func() { <-t.Context().Done() }()
			return l
		}, "Locks/Mutex/10-Close/Goroutines", "broken_test.go"},
	} {
		t.Run(test.name, func(t *testing.T) {
			// The clock is fake, so the suite's long waits for what never comes cost nothing.
			synctest.Test(t, func(t *testing.T) {
				requireRejected(t, harness.Memory(), test.flaw, test.byCase, test.message)
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}

// Memory has nothing to sweep, so the sound driver is a wrapper too.
func TestSweepOfLiveEntriesIsRejected(t *testing.T) {
	requireAccepted(t, wrap[sweepsNothing], "Contract/Sweep")
	err := conformance.CheckCase(with(t, harness.Memory(), wrap[sweepsTooMuch]), "Contract/Sweep")
	if err == nil || !strings.Contains(err.Error(), "List has returned") {
		t.Errorf("got %v, want a line that lacks an entry", err)
	}
}

// These mistakes show only when a request or a reply is held up behind the driver's back.
func TestBrokenDriversAreRejectedOnANetwork(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"silence renews", wrap[renewsUnconfirmed], "Contract/Renew/Confirmed", "no answer from the server"},
		{"silence renews, for a holder", wrap[renewsUnconfirmed], "Locks/Mutex/3-ToldFirst/CutOff", "got /jobs/billing/holder"},
		{"a set checks its guard beforehand", checkingFirst("Set"), "Contract/Guard/MidWrite", "/Set1 was at version 0"},
		{"a delete checks its guard beforehand", checkingFirst("Delete"), "Contract/Guard/MidWrite", "and is now absent"},
		{"a create lands late", withoutNumbers, "Contract/Unanswered/Create", "/n0 was absent"},
		{"a delete lands late", withoutNumbers, "Contract/Unanswered/Delete", "since the late request it is absent"},
		{"renewals share a pool with joins", pooled("Join", 0), "Contract/Renew/BusyWriting", "Renew has sent nothing"},
		{"renewals share a pool with sets", pooled("Set", 0), "Contract/Renew/BusyWriting", "Renew has sent nothing"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			h := wired(t)
			if strings.HasPrefix(test.byCase, "Contract/Guard") || strings.HasPrefix(test.byCase, "Contract/Unanswered") {
				h.Config.SessionTimeout = 15 * time.Second // They allow a part of it for the mistake to show, and wait for no expiry.
			}
			requireRejected(t, h, test.flaw, test.byCase, test.message)
		})
	}
	t.Run("the client says goodbye", func(t *testing.T) {
		t.Parallel()
		h := wired(t)
		if err := conformance.CheckCase(h, "Contract/Conn/Close"); err != nil {
			t.Fatalf("the sound driver is rejected: %v", err)
		}
		h.Driver.(*wire).goodbye = true
		if err := conformance.CheckCase(h, "Contract/Conn/Close"); err == nil || !strings.Contains(err.Error(), "client takes over") {
			t.Errorf("got %v, want a Close that takes too long", err)
		}
	})
}

func TestFailuresNameTheRuleThatBroke(t *testing.T) {
	const wakeUp, fencing = "no wake-up is lost", "guarantee 4, fencing"
	for _, test := range []struct {
		flaw         flaw
		byCase, rule string
	}{
		{wrap[dropsWakeUps], "Locks/Mutex/1-Exclusion", wakeUp},
		{wrap[dropsWakeUps], "Locks/Mutex/2-Order", wakeUp},
		{wrap[dropsWakeUps], "Locks/Mutex/3-ToldFirst/CutOff", wakeUp},
		{wrap[dropsWakeUps], "Elections/Latch/7-Heal/BriefOutages", wakeUp},
		{wrap[dropsWakeUps], "Recipes/RandomFaults/RWLock", wakeUp},
		{wrap[neverLeaves], "Elections/Election/1-Exclusion", "progress"},
		{rewrite(fallingTokens), "Locks/Mutex/7-Heal/BriefOutages", fencing},
		{rewrite(fallingTokens), "Locks/Mutex/1-Exclusion", fencing},
		{rewrite(fallingTokens), "Recipes/RWLock/Order", fencing},
		{rewrite(fallingTokens), "Contract/Join", fencing},
		{seeingNobody, "Locks/Mutex/1-Exclusion", "guarantee 1, exclusion"},
		{seeingNobody, "Locks/Mutex/7-Heal/BriefOutages", "guarantee 1, exclusion"},
		{seeingNobody, "Recipes/RandomFaults/RWLock", "guarantee 1, exclusion"},
		{wrap[overstatesTimeout], "Locks/Mutex/3-ToldFirst/SilentDrops", "guarantee 3, told first"},
		{matching(wildcards("_")), "Locks/Mutex/9-Names", "guarantee 9, names"},
		{wrap[panicsInWatch], "Locks/Mutex/2-Order", "nothing panics"},
		{hanging, "Locks/Mutex/4-Fencing", "every method of a driver returns"},
	} {
		t.Run(test.byCase, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := conformance.CheckCase(with(t, harness.Memory(), test.flaw), test.byCase)
				if err == nil || !strings.HasPrefix(err.Error(), "broken rule: "+test.rule) {
					t.Errorf("want the rule %q, got: %v", test.rule, err)
				}
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}

func TestBrokenCapabilitiesFailTheirCase(t *testing.T) {
	for message, action := range map[string]func(*testing.T) error{
		"could not restart a server: no disk":               func(*testing.T) error { return errors.New("no disk") },
		"panicked: no disk":                                 func(*testing.T) error { panic("no disk") },
		"still waiting for the harness to restart a server": func(t *testing.T) error { <-t.Context().Done(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			h := harness.Memory()
			h.Restart = func(context.Context) error { return action(t) }
			if err := conformance.CheckCase(h, "Outages/Restart"); err == nil || !strings.Contains(err.Error(), message) {
				t.Errorf("got %v, want an error with %q", err, message)
			}
		})
	}
}

type connectFunc func(driver.Config) (driver.Conn, error)

func (f connectFunc) Connect(cfg driver.Config) (driver.Conn, error) { return f(cfg) }

func TestBadHarnessesAreRefused(t *testing.T) {
	nothing := func(context.Context) error { return nil }
	for message, spoil := range map[string]func(*testing.T, *conformance.Harness){
		"Harness.Driver is nil": func(_ *testing.T, h *conformance.Harness) { h.Driver = nil },
		"RegainQuorum is nil":   func(_ *testing.T, h *conformance.Harness) { h.LoseQuorum = nothing },
		"LoseQuorum is nil":     func(_ *testing.T, h *conformance.Harness) { h.RegainQuorum = nothing },
		"missing port":          func(_ *testing.T, h *conformance.Harness) { h.Addrs = []string{"127.0.0.1"} },
		"are both set":          func(_ *testing.T, h *conformance.Harness) { h.Addrs = []string{"127.0.0.1:1"} },
		"the least is 100ms":    func(_ *testing.T, h *conformance.Harness) { h.Config.SessionTimeout = 2 },
		"takes one name":        func(_ *testing.T, h *conformance.Harness) { h.Config.Hosts = nil },
		"the driver's Connect panicked": func(_ *testing.T, h *conformance.Harness) {
			h.Driver = connectFunc(func(driver.Config) (driver.Conn, error) { panic("no") })
		},
		"the driver hangs in Connect": func(t *testing.T, h *conformance.Harness) {
			h.Driver = connectFunc(func(driver.Config) (driver.Conn, error) {
				<-t.Context().Done()
				return nil, t.Context().Err()
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := harness.Memory()
			spoil(t, &h)
			if err := conformance.CheckHarness(h); err == nil || !strings.Contains(err.Error(), message) {
				t.Errorf("got %v, want an error with %q", err, message)
			}
		})
	}
	if err := conformance.CheckHarness(harness.Memory(), "locks"); err == nil || !strings.Contains(err.Error(), `unknown section "locks"`) {
		t.Errorf("got %v, want an unknown section", err)
	}
}
