package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const canIsolate = true

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// memoryDir returns a directory in memory if one has room; containers often get only 64 MiB.
func memoryDir() string {
	const dir, room = "/dev/shm", 1 << 30
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil || float64(stat.Bavail)*float64(stat.Bsize) < room {
		return os.TempDir()
	}
	return dir
}

// dialer returns the candidate whose process has the TCP connection from one port to another, if any.
func dialer(candidates []*Member, fromPort, toPort int) *Member {
	socket := socketName(fromPort, toPort)
	for _, m := range candidates {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.PID()))
		for _, descriptor := range descriptors {
			if target, err := os.Readlink(descriptor); err == nil && target == socket {
				return m
			}
		}
	}
	return nil
}

// socketName returns a connection's name as the links under /proc/PID/fd spell it.
func socketName(fromPort, toPort int) string {
	const localField, remoteField, inodeField = 1, 2, 9
	from, to := fmt.Sprintf(":%04X", fromPort), fmt.Sprintf(":%04X", toPort)
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(file) // tcp6 is absent without IPv6
		for row := range strings.Lines(string(table)) {
			if !strings.Contains(row, from) {
				continue
			}
			fields := strings.Fields(row)
			if len(fields) > inodeField && fields[inodeField] != "0" &&
				strings.HasSuffix(fields[localField], from) && strings.HasSuffix(fields[remoteField], to) {
				return "socket:[" + fields[inodeField] + "]"
			}
		}
	}
	return ""
}
