//go:build unix

package moves

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/history"
	"github.com/coord/coord/rig/stepper"
	"github.com/coord/coord/rig/testserver"
)

// shortTimeout is for the processes that are waited out.
const shortTimeout = "session_timeout=2s"

// lanes bounds the fleets at work together.
var lanes = make(chan struct{}, 4)

func inLane(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		lanes <- struct{}{}
		defer func() { <-lanes }()
		test(t)
	})
}

// TestAFleetMoves comes first, since its long leases can bear servers that have just started.
func TestAFleetMoves(t *testing.T) {
	pairs := [][2]testserver.Kind{{testserver.ZooKeeper, testserver.Postgres}, {testserver.Postgres, testserver.Etcd}}
	for n := range 6 {
		from, to := pairNumber(n)
		pairs = append(pairs, [2]testserver.Kind{from, to})
	}
	for _, pair := range pairs {
		from, to := pair[0], pair[1]
		inLane(t, fmt.Sprint(from, "-", to), func(t *testing.T) {
			f := between(t, from, to).newFleet(longTimeout)
			result := f.mustSwitch()
			if t.Log("the fleet paused for", result.Pause); result.Sessions != len(f.workers) {
				t.Errorf("the result is %+v", result)
			}
			f.finish()
		})
	}
}

// A fault strikes a switch that waits at a step. It returns when the switch has ended.
type fault struct {
	name   string
	strike func(*round, *command)
}

var faults = []fault{
	{"command killed", func(r *round, c *command) {
		c.signal(syscall.SIGKILL)
		c.finish()
		r.awaitWork() // The fleet needs no command to go on.
	}},
	{"command frozen", func(r *round, c *command) {
		c.signal(syscall.SIGSTOP)
		r.awaitWork()
		second := r.switchUpTo(r.anyStep())
		c.signal(syscall.SIGCONT)
		c.finish()
		second.finish()
	}},
	{"two commands", func(r *round, c *command) {
		second := r.startSwitch("")
		c.finish()
		second.finish()
	}},
	{"worker cut off from FROM", func(r *round, c *command) { r.cutOff(c, r.routes[0].from) }},
	{"worker cut off from TO", func(r *round, c *command) { r.cutOff(c, r.routes[0].to) }},
	{"worker frozen", func(r *round, c *command) {
		r.workers[0].signal(syscall.SIGSTOP)
		defer r.workers[0].signal(syscall.SIGCONT)
		c.finish()
	}},
	{"FROM down", func(r *round, c *command) { r.takeDown(c, r.Server, func(r route) *faultproxy.Proxy { return r.from }) }},
	{"TO down", func(r *round, c *command) {
		r.takeDown(c, r.to.Server, func(r route) *faultproxy.Proxy { return r.to })
	}},
}

// A round is one move under faults.
type round struct {
	*fleet
	dice       *rand.Rand
	operator   route
	ownServers bool // and so may kill them
}

// A command is a switch in a process of its own, which waits at one step.
type command struct {
	*process
	r       *round
	reached chan struct{}
}

func (r *round) anyStep() string { return stepper.SwitchSteps[r.dice.IntN(len(stepper.SwitchSteps))] }

func (r *round) startSwitch(waitAt string) *command {
	c := &command{r: r, reached: make(chan struct{})}
	reach := sync.OnceFunc(func() { close(c.reached) })
	c.process = startProcess(r.Fixture, "switch", func(p *process, e event) {
		switch {
		case e.Kind == gaveUp:
			r.Log("a switch gave up:", e.Text)
		case e.Text == waitAt:
			reach()
		default:
			_, _ = io.WriteString(p.input, "\n") // It may have been killed.
		}
	}, r.operator.fromURL, r.operator.toURL)
	return c
}

// switchUpTo returns a command that waits at a step, or has ended without coming to it.
func (r *round) switchUpTo(step string) *command {
	r.Helper()
	c := r.startSwitch(step)
	select {
	case <-c.reached:
	case <-c.ended:
	case <-r.Ctx.Done():
		r.Fatalf("still waiting for the step %q", step)
	}
	return c
}

func (c *command) finish() {
	c.r.Helper()
	_ = c.input.Close() // It may have ended.
	fixture.Receive(c.r.Fixture, c.ended, "the end of a switch")
}

// cutOff holds a worker's requests back, so that they arrive after the switch.
func (r *round) cutOff(c *command, proxy *faultproxy.Proxy) {
	proxy.Drop([]faultproxy.Direction{faultproxy.Requests, faultproxy.Replies, faultproxy.Both}[r.dice.IntN(3)])
	defer proxy.Heal()
	c.finish()
}

func (r *round) takeDown(c *command, server *testserver.Server, proxyOf func(route) *faultproxy.Proxy) {
	if r.ownServers {
		r.Must(server.KillAll())
		c.finish()
		r.Must(server.StartAll())
		return
	}
	for _, route := range append(slices.Clone(r.routes), r.operator) {
		proxyOf(route).Refuse()
		defer proxyOf(route).Heal()
	}
	c.finish()
}

// play strikes one fault and then random ones, until the fleet has moved.
func (s *scene) play(seed, number int, ownServers bool, count func(fault, step string)) {
	dice := rand.New(rand.NewPCG(uint64(seed), uint64(number)))
	r := &round{s.newFleet(shortTimeout), dice, s.newRoute(shortTimeout), ownServers}
	next := faults[number%len(faults)]
	for strikes := 0; strikes < 2 && s.status().Stage != move.Switched; strikes++ {
		step := r.anyStep()
		s.Logf("with COORD_SEED=%d: %s, %s", seed, next.name, step)
		c := r.switchUpTo(step)
		select {
		case <-c.reached:
			count(next.name, step)
		default:
		}
		next.strike(r, c)
		r.awaitWork()
		next = faults[dice.IntN(len(faults))]
	}
	// A worker may have yet to find that TO is back, and until then it is a straggler.
	s.Eventually("every session to be ready", func() bool {
		return !slices.ContainsFunc(s.status().Sessions, func(s move.Session) bool { return !s.Ready })
	})
	s.mustSwitch()
	r.finish()
}

// pairNumber returns one of the six ordered pairs of different kinds.
func pairNumber(n int) (from, to testserver.Kind) {
	kinds := testserver.Kinds()
	return kinds[n%3], kinds[(n+1+n/3%2)%3]
}

// TestRandomMoves has one move for each kind of fault. It runs alone: beside the package's
// other tests, a server can be too slow to give a short lease that is fit for use.
func TestRandomMoves(t *testing.T) {
	seed := history.Seed(t)
	for number := range faults {
		inLane(t, faults[number].name, func(t *testing.T) {
			from, to := pairNumber(seed + number)
			between(t, from, to).play(seed, number, false, func(string, string) {})
		})
	}
}

// TestSoak has each pair's moves in turn, on servers that it may kill. COORD_SOAK_MOVES sets
// how many there are, and COORD_SEED repeats a run.
func TestSoak(t *testing.T) {
	fixture.OnlyInSoak(t)
	seed, moves := history.Seed(t), history.Setting(t, "COORD_SOAK_MOVES", 200)
	var mu sync.Mutex
	struck, steps := map[string]int{}, map[string]int{}
	var next, passed atomic.Int64
	var pairs sync.WaitGroup
	for pair := range 6 {
		fromKind, toKind := pairNumber(pair)
		options := testserver.Options{RaiseLimits: true}
		from, to := testserver.New(t, fromKind, options), testserver.New(t, toKind, options)
		pairs.Go(func() {
			for number := int(next.Add(1)); number <= moves && !t.Failed(); number = int(next.Add(1)) {
				if t.Run(fmt.Sprint(number, "-", fromKind, "-", toKind), func(t *testing.T) {
					newScene(t, from, to).play(seed, number, true, func(fault, step string) {
						mu.Lock()
						defer mu.Unlock()
						struck[fault]++
						steps[step]++
					})
				}) {
					passed.Add(1)
				}
			}
		})
	}
	pairs.Wait()
	t.Logf("seed %d: %d moves\nfaults: %v\nsteps: %v", seed, passed.Load(), struck, steps)
}
