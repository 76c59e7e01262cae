//go:build unix

package runner

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
)

// onlyZombies reports whether every process of a group has exited and only waits
// to be reaped. In a container whose first process reaps nothing, that lasts for
// ever, and a signal to the group still succeeds. Without Linux's /proc it is false.
func onlyZombies(group int) bool {
	// A process may fork and exit during one reading, which then misses its child.
	first := zombies(group)
	return len(first) > 0 && slices.Equal(first, zombies(group))
}

// zombies returns the ids of a group's processes, or nil if one of them runs.
func zombies(group int) (pids []string) {
	// These count the fields of /proc/PID/stat that follow the program's name.
	const state, processGroup, threads = 0, 2, 17
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty if it has gone
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) <= threads || fields[processGroup] != strconv.Itoa(group) {
			continue
		}
		// A process also reads as a zombie when only its first thread has exited.
		if fields[state] != "Z" || fields[threads] != "1" {
			return nil
		}
		pids = append(pids, entry.Name())
	}
	return pids
}
