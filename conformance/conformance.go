// Package conformance checks that a backend keeps coord's guarantees, also while
// its network and its servers fail.
//
// A backend's test calls [Run] with a [Harness]. Each case has a namespace of its
// own, and each of its sessions reaches the servers through proxies of its own
// (see package faultproxy). A failure names the rule that broke, and shows the
// case's timeline.
//
// A driver call that hangs or panics fails its case. A panic on a goroutine that
// the driver started itself ends the test binary, as it would any program.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord/conformance/internal/contract"
	"github.com/coord/coord/conformance/internal/elections"
	"github.com/coord/coord/conformance/internal/instances"
	"github.com/coord/coord/conformance/internal/lasting"
	"github.com/coord/coord/conformance/internal/locks"
	"github.com/coord/coord/conformance/internal/nodes"
	"github.com/coord/coord/conformance/internal/operator"
	"github.com/coord/coord/conformance/internal/outages"
	"github.com/coord/coord/conformance/internal/partitions"
	"github.com/coord/coord/conformance/internal/recipes"
	"github.com/coord/coord/conformance/internal/schedules"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

// A Harness describes a backend under test. Only Driver is required. A case that
// needs a function which is nil is skipped, and reported. Cases call the functions
// concurrently, but for those that stop servers.
type Harness struct {
	Driver driver.Driver

	// Addrs are the servers' TCP addresses, as host:port. The driver is given
	// the addresses of proxies to them as its hosts. Without any, the suite stages
	// network faults around the driver's calls instead.
	Addrs []string

	// Config is what the driver connects with. The suite sets the logger, and puts
	// its namespaces under the one given. SessionTimeout is for the sessions whose
	// expiry a case waits for, and is two seconds by default. Other sessions ask
	// for up to twenty times that, which is also the longest that any wait lasts.
	Config driver.Config

	// ExpireLease makes the server end a lease now, without its client's help.
	// The lease is one that Driver returned, and owns the entry. To make it overdue
	// is not enough: its entries must be gone when the function returns.
	ExpireLease func(ctx context.Context, lease driver.Lease, owned Entry) error
	// DeleteEntry removes an entry as an operator would, and leaves its lease.
	DeleteEntry func(ctx context.Context, entry Entry) error
	// Restart kills a server, starts it with its data, and waits until it serves.
	Restart func(ctx context.Context) error
	// LoseQuorum stops enough servers that no write succeeds. RegainQuorum starts
	// them with their data, and waits until they serve. Give both or neither.
	LoseQuorum, RegainQuorum func(ctx context.Context) error
}

// An Entry names a place in a line.
type Entry struct {
	Namespace string
	Path      string // relative to Namespace
	Token     uint64
}

// A Section is a group of cases, and the name of their subtest.
type Section string

// The sections. Later releases may add sections and cases.
const (
	// Contract calls the driver itself, for what the public API cannot show.
	Contract Section = "Contract"
	// Locks checks Mutex.
	Locks Section = "Locks"
	// Elections checks Election, LeaderLatch and LeaderSelector.
	Elections Section = "Elections"
	// Nodes checks data nodes. It is skipped if the driver has none.
	Nodes Section = "Nodes"
	// NodeHolds checks the writes that a queue's item, a presence or a member fences. It is skipped
	// unless the driver is a Transactor, and a CreationChecker or a LeaseChecker.
	NodeHolds Section = "NodeHolds"
	// Recipes checks the packages under recipes. Those that keep data need nodes.
	Recipes Section = "Recipes"
	// Partitions checks recipes/partition. It is skipped if the driver has no nodes.
	Partitions Section = "Partitions"
	// Schedules checks recipes/schedule. It is skipped if the driver has no nodes.
	Schedules Section = "Schedules"
	// Discovery checks recipes/discovery. It is skipped if the driver has no transactions.
	Discovery Section = "Discovery"
	// Surveys checks Session.Locks. It is skipped if the driver is no Surveyor. The
	// servers' clocks must agree with the test's.
	Surveys Section = "Surveys"
	// Evictions checks Session.Evict. It is skipped if the driver is no Evictor.
	Evictions Section = "Evictions"
	// Moves checks what a move between backends needs. It is skipped if the driver is no Mover.
	Moves Section = "Moves"
	// Outages stops and restarts servers, one case at a time, after the other
	// sections. No other test may be using those servers.
	Outages Section = "Outages"
)

var allSections = []Section{Contract, Locks, Elections, Nodes, NodeHolds, Recipes, Partitions, Schedules, Discovery, Surveys, Evictions, Moves, Outages}

// cases has each section's cases, in the order in which they start.
var cases = map[Section][]stage.Case{
	Contract:   contract.Cases,
	Locks:      slices.Concat(locks.Cases, lasting.Locks),
	Elections:  slices.Concat(elections.Cases, lasting.Elections),
	Nodes:      nodes.Cases,
	NodeHolds:  nodes.HoldCases,
	Recipes:    slices.Concat(recipes.Cases, lasting.Recipes),
	Partitions: partitions.Cases,
	Schedules:  schedules.Cases,
	Discovery:  instances.Cases,
	Surveys:    operator.Surveys,
	Evictions:  operator.Evictions,
	Moves:      contract.MoveCases,
	Outages:    outages.Cases,
}

// casesAtOnce bounds the load of one Run. Cases mostly wait, so it is not tied to
// the number of cores, as go test's -parallel is.
const casesAtOnce = 8

// Run runs the given sections, or all of them, as subtests of t. It returns when
// they have finished.
func Run(t *testing.T, h Harness, sections ...Section) {
	t.Helper()
	if len(sections) == 0 {
		sections = allSections
	}
	has, err := h.prepare(sections)
	if err != nil {
		t.Fatal("conformance: ", err)
	}

	r := &runner{backend: h.backend(), has: has | stage.QuietMachine}
	chosen := slices.DeleteFunc(slices.Clone(allSections), func(s Section) bool { return s == Outages || !slices.Contains(sections, s) })
	r.runSections(t, chosen, casesAtOnce)
	if slices.Contains(sections, Outages) {
		r.runSections(t, []Section{Outages}, 1)
	}
	if len(r.skipped) > 0 {
		slices.Sort(r.skipped)
		t.Logf("skipped %d cases:\n%s", len(r.skipped), strings.Join(r.skipped, "\n"))
	}
}

// A runner is one call of Run.
type runner struct {
	backend stage.Backend
	has     stage.Capability

	mu      sync.Mutex
	skipped []string
}

// runSections runs sections side by side. The cases that need a quiet machine
// start together, once all others have finished.
func (r *runner) runSections(t *testing.T, sections []Section, atOnce int) {
	permits := make(chan struct{}, atOnce)
	var running, noisy sync.WaitGroup
	noisy.Add(len(sections))
	for _, section := range sections {
		running.Go(func() {
			noisyDone := sync.OnceFunc(noisy.Done)
			defer noisyDone() // go test's -run may leave the section out.
			t.Run(string(section), func(t *testing.T) {
				r.runCases(t, section, 0, permits)
				noisyDone()
				noisy.Wait()
				r.runCases(t, section, stage.QuietMachine, make(chan struct{}, len(cases[section])))
			})
		})
	}
	running.Wait()
}

// runCases runs those of a section's cases whose need for quiet is as given.
func (r *runner) runCases(t *testing.T, section Section, quiet stage.Capability, permits chan struct{}) {
	var running sync.WaitGroup
	for _, c := range cases[section] {
		if c.Needs&stage.QuietMachine != quiet {
			continue
		}
		permits <- struct{}{}
		running.Go(func() {
			defer func() { <-permits }()
			t.Run(c.Name, func(t *testing.T) { r.runOne(t, c) })
		})
	}
	running.Wait()
}

func (r *runner) runOne(t *testing.T, c stage.Case) {
	if missing := c.Needs &^ r.has; missing != 0 {
		r.mu.Lock()
		r.skipped = append(r.skipped, fmt.Sprintf("%s needs %v", t.Name(), missing))
		r.mu.Unlock()
		t.Skipf("needs %v", missing)
	}
	if err := c.Check(r.backend); err != nil {
		t.Error(err)
	}
}

// prepare checks the harness, and returns what its backend can do.
func (h Harness) prepare(sections []Section) (stage.Capability, error) {
	if err := h.check(sections); err != nil {
		return 0, err
	}
	return h.backend().Probe()
}

func (h Harness) check(sections []Section) error {
	for _, section := range sections {
		if !slices.Contains(allSections, section) {
			return fmt.Errorf("unknown section %q (there are %v)", section, allSections)
		}
	}
	for _, addr := range h.Addrs {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return fmt.Errorf("Harness.Addrs: %w", err)
		}
	}
	switch {
	case h.Driver == nil:
		return errors.New("Harness.Driver is nil")
	case len(h.Addrs) > 0 && len(h.Config.Hosts) > 0:
		return errors.New("Harness.Addrs and Harness.Config.Hosts are both set; the suite makes the hosts from Addrs")
	case h.LoseQuorum != nil && h.RegainQuorum == nil:
		return errors.New("Harness.LoseQuorum is set, but RegainQuorum is nil")
	case h.LoseQuorum == nil && h.RegainQuorum != nil:
		return errors.New("Harness.RegainQuorum is set, but LoseQuorum is nil")
	case h.backend().Timeout() < 100*time.Millisecond:
		return fmt.Errorf("Harness.Config.SessionTimeout is %v, the least is 100ms", h.backend().Timeout())
	}
	return nil
}

// backend returns the harness as cases see it. A function that is nil stays nil.
func (h Harness) backend() stage.Backend {
	b := stage.Backend{
		Driver:       h.Driver,
		Addrs:        h.Addrs,
		Config:       h.Config,
		Restart:      h.Restart,
		LoseQuorum:   h.LoseQuorum,
		RegainQuorum: h.RegainQuorum,
	}
	if h.ExpireLease != nil {
		b.ExpireLease = func(ctx context.Context, lease driver.Lease, owned stage.Entry) error {
			return h.ExpireLease(ctx, lease, Entry(owned))
		}
	}
	if h.DeleteEntry != nil {
		b.DeleteEntry = func(ctx context.Context, entry stage.Entry) error { return h.DeleteEntry(ctx, Entry(entry)) }
	}
	return b
}
