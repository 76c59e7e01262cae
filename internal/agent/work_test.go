package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

// clone returns a repository on the branch main, and a worktree inside it on the branch fix.
func (r *rig) clone() (root, nested string) {
	root = checkout.RealPath(r.TempDir())
	for _, args := range []string{"init -b main", "-c user.name=t -c user.email=t@t commit --allow-empty -m first", "worktree add .claude/fix"} {
		git := exec.CommandContext(r.ctx, "git", strings.Fields(args)...)
		git.Dir, git.Env = root, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
		r.check(git.Run())
	}
	return root, filepath.Join(root, ".claude", "fix")
}

func (r *rig) send(body string) string {
	return must(r.client.Send(r.ctx, proto.SendRequest{Session: "other", To: "agent", Body: body})).Message.ID
}

func TestACallBelongsToTheWorktreeThatItsHookNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	root, nested := r.clone()
	r.serve(agent.Config{Dir: root, Host: strings.ToUpper}, mcp.NewClient(&mcp.Implementation{Name: "host"}, nil), nil)
	worktree, _ := checkout.Find(nested)
	r.check(worktree.LeaveCaller("toolu_1", checkout.Caller{Dir: filepath.Join(nested, "sub")}))

	r.callWith(mcp.Meta{"claudecode/toolUseId": "toolu_0"}, "mesh_claim", `{"paths":"main.go"}`, `"session":"`+checkout.Session(root))
	r.callWith(mcp.Meta{"claudecode/toolUseId": "toolu_1"}, "mesh_claim", fmt.Sprintf(`{"paths":["a.go",%q]}`, filepath.Join(nested, "b.go")),
		`"session":"`+worktree.Session()+`","paths":["a.go","b.go"]`)
	r.call("mesh_claim", `{"paths":".claude/fix/a.go"}`, "claim_conflict", "is in the worktree")

	var got []string
	for _, s := range must(r.client.Sessions(r.ctx, proto.SessionsRequest{})).Sessions {
		got = append(got, fmt.Sprintf("%s %s %d %t", s.Branch, s.Host, s.Claims, s.Open))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"fix HOST 1 true", "main HOST 1 true"}) {
		t.Errorf("sessions: %q", got)
	}
}

func TestAPathThatWasMeantFromASubdirectoryIsWarnedOf(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	root, _ := r.clone()
	r.check(os.MkdirAll(filepath.Join(root, "web", "app"), 0o777))
	r.serve(agent.Config{Dir: filepath.Join(root, "web")}, mcp.NewClient(&mcp.Implementation{Name: "host"}, nil), nil)
	r.call("mesh_claim", `{"paths":"app/new.ts"}`, `"paths":["app/new.ts"]`, `did you mean \"web/app/new.ts\"`)
}

func TestAServerOutsideTheWorkspaceAsksForItsRoots(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	root, _ := r.clone()
	host := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil)
	host.AddRoots(&mcp.Root{URI: "file:///" + strings.TrimPrefix(filepath.ToSlash(root), "/")}) //nolint:staticcheck // as older hosts do
	r.serve(agent.Config{Dir: t.TempDir()}, host, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	r.call("mesh_claim", fmt.Sprintf(`{"paths":%q}`, filepath.Join(root, "a.go")), `"session":"`+checkout.Session(root)+`","paths":["a.go"]`)
}

func TestClaimsAreTakenAndReleasedAsModelsNameThem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.call("mesh_claim", `{"paths":"[\"a\",\"b\"]","wait_for_previous":true}`, `"paths":["a","b"]`)
	r.call("mesh_claim", `{"paths":"src/*.{ts,tsx}"}`, `"paths":["src/*.ts","src/*.tsx"]`)
	r.call("mesh_claim", `{"paths":"c.go:12"}`, `"paths":["c.go"]`, "whole file")
	r.call("mesh_release", `{"paths":"a"}`, "invalid_request", "only as a whole")
	r.call("mesh_release", `{"paths":["c.go","elsewhere"]}`, "not_held", "elsewhere")
	r.call("mesh_release", `{"paths":["a","b","SRC"]}`, `"released":2`)
	r.call("mesh_release", `{"paths":"{c,d}.go"}`, `"released":1`)
	r.call("mesh_state", `{}`, `"claims":[]`)
}

func TestAMessageToAllReachesEveryOtherOpenSessionOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.call("mesh_send", `{"all":true,"body":"anyone?"}`, "not_found", "no other session is open")
	for _, session := range []string{"one", "two", "closed"} {
		must(r.client.Touch(r.ctx, proto.TouchRequest{Session: session}))
	}
	must(r.client.SessionClose(r.ctx, proto.SessionCloseRequest{Session: "closed"}))
	for range 2 {
		r.call("mesh_send", `{"all":true,"body":"STOP","request_id":"r"}`, `"sent":2,"to":["alpha/one","alpha/two"]`)
	}
	for session, want := range map[string]int{"one": 1, "two": 1, "closed": 0, "agent": 0} {
		if owed := must(r.client.Pending(r.ctx, proto.PendingRequest{Session: session})).Messages; len(owed) != want {
			t.Errorf("%s is owed %+v", session, owed)
		}
	}
}

func TestAWaitReportsProgressAndKeepsClaims(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	progress := make(chan string, 1000)
	r.serve(agent.Config{Dir: t.TempDir(), Session: "agent", Pulse: 10 * time.Millisecond}, mcp.NewClient(&mcp.Implementation{Name: "host"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, n *mcp.ProgressNotificationClientRequest) {
			select {
			case progress <- fmt.Sprint(n.Params.ProgressToken):
			default:
			}
		},
	}), nil)
	r.call("mesh_inbox", `{"wait":"20ms"}`, `{"messages":[]}`)
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "agent", Paths: []string{"docs"}}))
	theirs := must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}})).Claim

	for _, wait := range []struct {
		tool, arguments, want string
		end                   func()
	}{
		{"mesh_claim", `{"paths":"src","wait":"1h"}`, `"state":"held"`, func() { must(r.client.Release(r.ctx, proto.ReleaseRequest{Claim: theirs.ID})) }},
		{"mesh_inbox", `{"wait":"1h"}`, "another worker's words", func() { r.send("go ahead") }},
	} {
		own := func() time.Time {
			return must(r.client.State(r.ctx, proto.StateRequest{Session: "agent", Path: "docs"})).Claims[0].ExpiresAt
		}
		result, expiries := make(chan *mcp.CallToolResult, 1), map[time.Time]bool{own(): true}
		go func() {
			got, _ := r.agent.CallTool(r.ctx, &mcp.CallToolParams{Meta: mcp.Meta{"progressToken": wait.tool}, Name: wait.tool, Arguments: json.RawMessage(wait.arguments)})
			result <- got
		}()
		for len(expiries) < 3 { // the first, one from the start of the wait, and one from within it
			select {
			case token := <-progress:
				if token == wait.tool {
					expiries[own()] = true
				}
			case got := <-result:
				t.Fatalf("%s ended after %d expiries: %+v", wait.tool, len(expiries), got)
			}
		}
		wait.end()
		if got := <-result; got == nil || !strings.Contains(got.Content[0].(*mcp.TextContent).Text, wait.want) {
			t.Errorf("%s: %+v", wait.tool, got)
		}
	}
}

// The rig fails every result that is over the bound.
func TestResultsAreBoundedAndLoseNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	long := strings.Repeat("é\"x\n", proto.MaxBodyBytes/5)
	want := []string{long, "short", long[:9000], long[:9000]}
	for _, body := range want {
		r.send(body)
	}
	readOn := regexp.MustCompile(`offset: (\d+)`)
	var got []string
	for cursor, offset, part := "", "0", ""; ; {
		text := r.call("mesh_inbox", fmt.Sprintf(`{"cursor":%q,"offset":%s}`, cursor, offset))
		var page proto.MessagesReply
		r.check(json.Unmarshal([]byte(text), &page))
		if next := readOn.FindStringSubmatch(text); next != nil {
			offset, part = next[1], part+page.Messages[0].Body
			continue
		}
		for _, m := range page.Messages {
			got, part = append(got, part+m.Body), ""
		}
		if cursor, offset = page.Next, "0"; cursor == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("read %d messages: %.40q", len(got), got)
	}
	r.call("mesh_send", fmt.Sprintf(`{"to":"other","body":%q}`, long), `"to":"alpha/other"`, "cut short")

	var ids []string
	for claim := range 3 {
		req := proto.ClaimRequest{Session: "other"}
		for path := range proto.MaxPaths {
			req.Paths = append(req.Paths, fmt.Sprintf("src/%d/%0200d", claim, path))
		}
		ids = append(ids, must(r.client.Claim(r.ctx, req)).Claim.ID)
	}
	r.call("mesh_claim", `{"paths":"src"}`, append(ids, "claim_conflict", "cut short")...)
	var listed []string
	for page := (proto.StateReply{}); listed == nil || page.Next != ""; {
		text := r.call("mesh_state", fmt.Sprintf(`{"cursor":%q}`, page.Next))
		page = proto.StateReply{}
		r.check(json.Unmarshal([]byte(text), &page))
		for _, c := range page.Claims {
			listed = append(listed, c.ID)
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(ids))) {
		t.Errorf("listed %q of %q", listed, ids)
	}
}
