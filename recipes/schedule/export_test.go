package schedule

import (
	"fmt"
	"sync/atomic"
	"testing"
)

// RankByAge ranks the replicas of a test in the order in which they enter the roster.
func RankByAge(t *testing.T) {
	var lots atomic.Int64
	random := drawLot
	drawLot = func() string { return fmt.Sprintf("%036d", lots.Add(1)) }
	t.Cleanup(func() { drawLot = random })
}
