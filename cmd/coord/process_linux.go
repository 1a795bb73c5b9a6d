package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// An identity tells a process from a later one with the same id.
type identity struct {
	pid     int
	started uint64 // in clock ticks, within which ids rise
}

func (p identity) String() string { return fmt.Sprint(p.pid, "@", p.started) }

func (p identity) startedBefore(other identity) bool {
	return cmp.Or(cmp.Compare(p.started, other.started), cmp.Compare(p.pid, other.pid)) < 0
}

// A member is a process, with its place among the others.
type member struct {
	identity
	name                   string
	parent, group, session int
	ignored                uint64 // a bit for each signal
}

// processes lists those that are wanted, as far as /proc shows them.
func processes(wanted func(pid, sid int) bool) (members []member) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil // The ids are another namespace's.
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if sid, err := unix.Getsid(pid); err != nil || !wanted(pid, sid) {
			continue
		}
		if p, ok := readMember(pid); ok {
			members = append(members, p)
		}
	}
	return members
}

func allProcesses() []member { return processes(func(int, int) bool { return true }) }

func readMember(pid int) (p member, ok bool) {
	// Places in proc_pid_stat(5), counted from the end of the name, which may hold anything.
	const parent, group, session, started, ignored = 1, 2, 3, 19, 30
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	end := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	if end < 0 || len(fields) <= ignored {
		return p, false
	}
	p.pid = pid
	_, p.name, _ = strings.Cut(string(stat[:end]), "(")
	numbers := strings.Join([]string{fields[parent], fields[group], fields[session], fields[started], fields[ignored]}, " ")
	_, err := fmt.Sscan(numbers, &p.parent, &p.group, &p.session, &p.started, &p.ignored)
	return p, err == nil
}

func (p member) ignores(sig syscall.Signal) bool { return p.ignored>>(sig-1)&1 != 0 }

func (p member) hasTag(tag string) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
	return bytes.Contains(environ, []byte(tagVariable+"="+tag))
}

// guardedMark returns a guard's mark, and none for any other process. To read arguments can
// block for as long as the process is stuck, so most are told by their name.
func (p member) guardedMark() mark {
	if p.pid != p.session || p.name != "exe" { // It is named after /proc/self/exe.
		return ""
	}
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.pid))
	args, ok := strings.CutPrefix(string(line), "coord\x00"+guardName+"\x00")
	if !ok {
		return ""
	}
	args = strings.TrimSuffix(args, "\x00")
	return mark(args[strings.LastIndexByte(args, 0)+1:]) // It comes last.
}

func (p member) isGuard() bool { return p.guardedMark() != "" }
