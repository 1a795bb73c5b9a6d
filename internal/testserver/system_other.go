//go:build !linux

package testserver

import (
	"os"
	"os/exec"
)

const canIsolate = false

func dieWithParent(*exec.Cmd) {}

func memoryDir() string { return os.TempDir() }

func dialer([]*Member, int, int) *Member { return nil }
