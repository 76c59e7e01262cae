package checkout

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	// callsDir is beside the default data directory, not in it: a hook and an MCP server
	// must meet there also if only one of them was told of another sidecar.
	callsDir = "meshd-calls"
	// callLife is how long a call may wait for the user's approval.
	callLife = 24 * time.Hour
)

// Caller is who makes an MCP call. A host tells its hooks, but not its MCP servers,
// which stay where they were started.
type Caller struct {
	// Dir is the directory that the agent works in.
	Dir string `json:"dir"`
	// Session, if it is set, is acted as in place of the session of Dir.
	Session string `json:"session,omitempty"`
}

// LeaveCaller records who makes the tool call with the given id, for an MCP server in
// any worktree of the clone. It deletes the records of calls that never came.
func (c *Checkout) LeaveCaller(callID string, caller Caller) error {
	dir := filepath.Join(c.CommonDir, callsDir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	old, _ := os.ReadDir(dir)
	for _, entry := range old {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > callLife {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // the next call tries again
		}
	}
	return writeRecord(c.callFile(callID), caller)
}

// TakeCaller returns what LeaveCaller recorded for a call, and deletes it.
func (c *Checkout) TakeCaller(callID string) (caller Caller, ok bool) {
	if ok = readRecord(c.callFile(callID), &caller); ok {
		_ = os.Remove(c.callFile(callID)) // or LeaveCaller does
	}
	return caller, ok
}

func (c *Checkout) callFile(callID string) string {
	return filepath.Join(c.CommonDir, callsDir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(callID))))
}
