package test

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// surfaceCase is one request, as JSON and as a command. $ID in either is the id
// from the last answer that had one of its own, and $FOREIGN that of beta's claim.
type surfaceCase struct {
	session, operation, fields string
	command                    string
	// want is part of the answer, and status what the command exits with.
	want   string
	status int
}

// surfaceCases run in order on alpha. Its links are paused, and it knows that beta holds "theirs".
var surfaceCases = []surfaceCase{
	{"ann", "check", `"paths":["src"]`, "check src", `"free":true`, 0},
	{"ann", "claim", `"paths":["./src//Api"],"ttl":"1h30m","note":"<é>"`, "claim ./src//Api --ttl 1h30m --note <é>", `"paths":["src/Api"]`, 0},
	{"ann", "claim", `"paths":"src/api"`, "claim src/api", `"unseen_by":["beta"]`, 0},
	{"bob", "claim", `"paths":["docs","src/api/main.go"]`, "claim docs src/api/main.go", `"code":"claim_conflict"`, 10},
	{"bob", "claim", `"paths":["src"],"wait":"50ms"`, "claim src --wait 50ms", `"code":"claim_conflict"`, 10},
	{"bob", "check", `"paths":["**/*.go"],"mode":"Shared"`, "check **/*.go --mode Shared", `"free":false`, 10},
	{"bob", "release", `"claim":"$ID"`, "release $ID", `"code":"not_own"`, 10},
	{"ann", "state", `"path":"src"`, "ls src", `"reason":"paused"`, 0},
	{"ann", "release", `"claim":"$ID"`, "release $ID", `"reason":"released"`, 0},
	{"ann", "release", `"claim":"$ID"`, "release $ID", `"reason":"released"`, 0},
	{"ann", "release", `"claim":"$FOREIGN"`, "release $FOREIGN", `"code":"not_own"`, 10},
	{"ann", "release", `"claim":"c-000000000000"`, "release c-000000000000", `"code":"not_found"`, 1},
	{"bob", "claim", `"paths":["theirs/a"]`, "claim theirs/a", `"runtime":"beta"`, 10},
	{"bob", "claim", `"paths":["theirs"],"mode":"advisory","request_id":"r1"`, "claim theirs --mode advisory --request-id r1", `"state":"held"`, 0},
	{"bob", "claim", `"paths":["other"],"request_id":"r1"`, "claim other --request-id r1", `"mode":"advisory"`, 0},
	{"bob", "claim", `"paths":["db"],"require":"all"`, "claim db --require all", `"code":"not_active"`, 10},
	{"bob", "claim", `"paths":["db"],"require":"Majority"`, "claim db --require Majority", `"reason":"no_majority"`, 10},
	{"bob", "claim", `"paths":["../up"]`, "claim ../up", `"field":"paths"`, 1},
	{"bob", "claim", `"paths":["db"],"ttl":"8d"`, "claim db --ttl 8d", `"field":"ttl"`, 1},
	{"bob", "claim", `"paths":["db"],"note":"` + longNote + `"`, "claim db --note " + longNote, `"code":"too_large"`, 1},
	{"ann", "send", `"to":"bob","body":"ready?"`, "send bob ready?", `"to":"alpha/bob"`, 0},
	{"ann", "send", `"to":"gamma/bob","body":"ready?"`, "send gamma/bob ready?", `"code":"not_found"`, 1},
	{"bob", "pending", "", "inbox", `"body":"ready?"`, 0},
	{"ann", "pending", "", "inbox", `"messages":[]`, 0},
	{"ann", "doctor", "", "doctor", `"code":"claims_not_replicating"`, 10},
}

var longNote = strings.Repeat("n", proto.MaxNoteBytes+1)

// arguments is the request without its session, and body the whole request.
func (c surfaceCase) arguments() string { return "{" + c.fields + "}" }

func (c surfaceCase) body() string {
	if c.operation == "state" || c.operation == "doctor" {
		return c.arguments()
	}
	return "{" + strings.TrimSuffix(`"session":"`+c.session+`",`+c.fields, ",") + "}"
}

// surface sends a case to a sidecar, and returns the JSON of the answer.
type surface func(surfaceCase) string

func overNATS(t *testing.T, s *harness.Sidecar) surface {
	return func(c surfaceCase) string {
		msg, err := s.Client().Conn().Request("mesh."+c.operation, []byte(c.body()), harness.Patience)
		if err != nil {
			t.Fatal(err)
		}
		return string(msg.Data)
	}
}

func overHTTP(t *testing.T, s *harness.Sidecar) surface {
	paths := map[string]string{
		"claim": "claims", "release": "claims/release", "check": "claims/check", "send": "messages", "pending": "messages/pending",
	}
	web := &http.Client{Timeout: harness.Patience}
	return func(c surfaceCase) string {
		url := "http://" + s.Endpoint().HTTP + "/api/v1/mesh/" + cmp.Or(paths[c.operation], c.operation)
		response, err := web.Post(url, "application/json", strings.NewReader(c.body()))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = response.Body.Close() }()
		answer, err := io.ReadAll(response.Body)
		if err != nil {
			t.Fatal(err)
		}
		want := http.StatusOK
		if refusal := refusalIn(string(answer)); refusal != nil {
			want = refusal.Code.Status()
		}
		if response.StatusCode != want {
			t.Errorf("%s: %s came with status %d", c.command, answer, response.StatusCode)
		}
		return string(answer)
	}
}

func overMCP(t *testing.T, s *harness.Sidecar) surface {
	agents := make(map[string]*mcp.ClientSession)
	for _, session := range []string{"ann", "bob"} {
		transport := &mcp.CommandTransport{Command: s.Command("mcp", "--session", session), TerminateDuration: harness.Patience}
		agent, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = agent.Close() })
		agents[session] = agent
	}
	return func(c surfaceCase) string {
		tool := "mesh_" + strings.Replace(c.operation, "pending", "inbox", 1)
		result, err := agents[c.session].CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(c.arguments())})
		if err != nil {
			t.Fatal(err)
		}
		answer := result.Content[0].(*mcp.TextContent).Text
		if result.IsError != (refusalIn(answer) != nil) {
			t.Errorf("%s: %s came with isError %t", c.command, answer, result.IsError)
		}
		// Advice is for a model, and follows the answer proper.
		if proper, _, advised := strings.Cut(answer, `,"advice":[`); advised {
			return proper + "}"
		}
		return answer
	}
}

func overCommandLine(t *testing.T, s *harness.Sidecar) surface {
	return func(c surfaceCase) string {
		cmd := s.Command(append(strings.Fields(c.command), "--json")...)
		cmd.Env = append(cmd.Env, "MESHD_SESSION="+c.session)
		return harness.Run(t, cmd).Want(t, c.status).Stdout
	}
}

func refusalIn(answer string) *proto.Error {
	var reply proto.ErrorReply
	_ = json.Unmarshal([]byte(answer), &reply) // What is not JSON fails the comparison.
	return reply.Error
}

var (
	leadingID = regexp.MustCompile(`^\{"claim":\{"id":"([^"]+)"`)
	// incidental is what differs between two runs of the same requests: ids, times,
	// and the length of a journal, to which MCP adds its renewals.
	incidental = regexp.MustCompile(`\b[cm]-[0-9a-f]{12,}|\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d+ entr(y|ies)|` +
		`"(fence|epoch|seq|behind|digest|mesh)":[^,]+`)
)

// answersOver runs the cases on a mesh of their own.
func answersOver(t *testing.T, open func(*testing.T, *harness.Sidecar) surface) (answers []string) {
	alpha, beta := harness.New(t, "alpha", "--http", "127.0.0.1:0"), harness.New(t, "beta")
	harness.Connect(t, harness.Line, alpha, beta)
	foreign := beta.Claim("cy", "theirs").Claim.ID
	harness.WaitLevel(t, alpha, beta)
	alpha.Pause()
	beta.Stop()

	// An MCP call would open it, and an answer says whether the recipient is open.
	alpha.Do(&proto.SessionOpenRequest{Session: "bob", Delivery: proto.ManualFlush})
	ask, id := open(t, alpha), ""
	for _, c := range surfaceCases {
		ids := strings.NewReplacer("$ID", id, "$FOREIGN", foreign)
		c.fields, c.command = ids.Replace(c.fields), ids.Replace(c.command)
		answer := strings.TrimSpace(ask(c))
		if !strings.Contains(answer, c.want) {
			t.Errorf("%.80s: want %s in %s", c.command, c.want, answer)
		}
		if match := leadingID.FindStringSubmatch(answer); match != nil {
			id = match[1]
		}
		answers = append(answers, incidental.ReplaceAllString(answer, "*"))
	}
	return answers
}

func TestEverySurfaceGivesTheSameAnswers(t *testing.T) {
	t.Parallel()
	want := answersOver(t, overNATS)
	for name, open := range map[string]func(*testing.T, *harness.Sidecar) surface{"HTTP": overHTTP, "MCP": overMCP, "command line": overCommandLine} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for i, got := range answersOver(t, open) {
				if got != want[i] {
					t.Errorf("%.80s:\n got %s\nNATS %s", surfaceCases[i].command, got, want[i])
				}
			}
		})
	}
}
