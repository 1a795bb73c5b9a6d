package failover

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// heapSlack allows for what the runtime and the pools keep. At 50,000
// acquisitions, it is a leak of about 20 bytes each.
const heapSlack = 1 << 20

// profileRate makes the heap profile see nearly all of the network's buffers.
const profileRate = 8 << 10

// A footprint is what the process keeps alive, without the test's own network,
// whose connections come and go as the servers please.
type footprint struct {
	goroutines int
	heap       uint64
}

func ofTheNetwork(stack string) bool {
	return strings.Contains(stack, "/rig/testserver.") || strings.Contains(stack, "/faultproxy.")
}

func goroutines() (stacks []string) {
	dump := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if !ofTheNetwork(stack) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// networkHeap adds up what the heap profile has seen of the network.
func networkHeap() (bytes uint64) {
	count, _ := runtime.MemProfile(nil, false)
	records := make([]runtime.MemProfileRecord, count+100)
	count, _ = runtime.MemProfile(records, false)
	for _, record := range records[:count] {
		if slices.ContainsFunc(record.Stack(), func(pc uintptr) bool { return ofTheNetwork(runtime.FuncForPC(pc).Name()) }) {
			bytes += uint64(record.InUseBytes())
		}
	}
	return bytes
}

func measure() footprint {
	count := len(goroutines())
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return footprint{count, memory.HeapAlloc - networkHeap()}
}

// settledFootprint waits until the number of goroutines has stopped falling.
func settledFootprint() footprint {
	for last := measure(); ; {
		time.Sleep(time.Second)
		now := measure()
		if now.goroutines >= last.goroutines {
			return last
		}
		last = now
	}
}

func requireFootprint(t *testing.T, when string, before footprint) {
	t.Helper()
	grown := func(f footprint) bool { return f.goroutines > before.goroutines || f.heap > before.heap+heapSlack }
	after := settledFootprint()
	for began := time.Now(); grown(after) && time.Since(began) < time.Minute; {
		after = settledFootprint()
	}
	t.Logf("%s: %d goroutines and %d KiB of heap before, %d and %d KiB after", when, before.goroutines, before.heap>>10, after.goroutines, after.heap>>10)
	if grown(after) {
		t.Errorf("the process has grown. Its goroutines:\n%s", strings.Join(goroutines(), "\n\n"))
	}
}
