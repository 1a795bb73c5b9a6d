package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// Servers listen below every system's ephemeral range, so that no outgoing
// connection takes a port while its member is down.
const (
	firstPort  = 20000
	blockSize  = 24
	blockCount = 500
)

// A portBlock is a run of ports that belongs to one server. Listening on the
// first one keeps other processes out, and the claim ends with this process.
type portBlock struct {
	claim net.Listener
	first int
	taken int
}

func claimPorts() (*portBlock, error) {
	for _, block := range rand.Perm(blockCount) {
		b, err := claimBlock(firstPort + block*blockSize)
		if err != nil {
			continue
		}
		if b.unused() {
			return b, nil
		}
		_ = b.release()
	}
	return nil, errors.New("no block of loopback ports is free")
}

func claimBlock(first int) (*portBlock, error) {
	claim, err := net.Listen("tcp", local(first))
	if err != nil {
		return nil, err
	}
	return &portBlock{claim: claim, first: first, taken: 1}, nil
}

// unused reports whether no unrelated program listens in the block.
func (b *portBlock) unused() bool {
	defer holdForks()()
	for port := b.first + 1; port < b.first+blockSize; port++ {
		listener, err := net.Listen("tcp", local(port))
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

// take returns the first of n consecutive ports.
func (b *portBlock) take(n int) (int, error) {
	if b.taken+n > blockSize {
		return 0, errors.New("the server has used up its ports")
	}
	b.taken += n
	return b.first + b.taken - n, nil
}

func (b *portBlock) release() error { return b.claim.Close() }

// A server's directory is named after its block, which tells whether the owner still lives.
const dirPattern = "coord-testserver-%d-"

var sweepOnce sync.Once

func (b *portBlock) makeDir(inMemory bool) (string, error) {
	sweepOnce.Do(func() {
		sweep(os.TempDir())
		sweep(memoryDir())
	})
	parent := os.TempDir()
	if inMemory {
		parent = memoryDir()
	}
	return os.MkdirTemp(parent, fmt.Sprintf(dirPattern, b.first))
}

// sweep removes the data that killed test processes left in parent.
func sweep(parent string) {
	dirs, _ := os.ReadDir(parent) // best effort, as is the removal
	for _, dir := range dirs {
		var first int
		if _, err := fmt.Sscanf(dir.Name(), dirPattern, &first); err != nil {
			continue
		}
		if b, err := claimBlock(first); err == nil {
			_ = os.RemoveAll(filepath.Join(parent, dir.Name()))
			_ = b.release()
		}
	}
}
