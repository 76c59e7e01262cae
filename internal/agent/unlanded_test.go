//go:build unix

package agent_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/internal/agent"
)

func TestToolsTellOfUnlandedWork(t *testing.T) {
	root := t.TempDir()
	setUp := exec.Command("sh", "-ec", `git init -q -b main; git config user.name test; git config user.email test@example.com
		git commit -q --allow-empty -m start; git switch -qc topic; echo 1 > f; git add f; git commit -qm f; git switch -q main`)
	setUp.Dir, setUp.Env = root, append(setUp.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	must(setUp.Output())
	r := newRigIn(t, filepath.Join(root, ".git", "meshd"))
	r.serve(agent.Config{Dir: root, Session: "named"}, mcp.NewClient(&mcp.Implementation{Name: "test"}, nil), nil)
	for _, tool := range []string{"mesh_check", "mesh_claim"} {
		r.call(tool, `{"paths":"f"}`, `"unlanded":[{"path":"f"`, `"command":["git","merge","topic"]`, "is stale")
		r.call(tool, `{"paths":"g"}`, `"unlanded":[]`)
	}
	r.call("mesh_work", `{}`, `"branch":"topic"`, `"paths":[{"path":"f","state":"committed"}]`)
}
