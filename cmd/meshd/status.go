package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/proto"
)

func init() { register(statusCommand) }

func statusCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this runtime and how it stands with each member",
		Long: `Show this runtime and how it stands with each member. Those that are away, have left or are
forgotten are summed up in a line, unless --all is given.

BEHIND counts our entries that a member has not confirmed. JOURNAL says how much of its journal
is here, and shows the progress of a catch-up. VERSION is empty for a runtime that has not been
heard, and for the first release, which does not tell its version. A restricted mesh also shows
each runtime's role, and the admin that admitted it.`,
		GroupID: groupMesh,
		Example: `  meshd status
  meshd status --all`,
		Args: cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.StateRequest{} },
			func(state *proto.StateReply) string { return describeStatus(state, a.session(), all) }),
	}
	cmd.Flags().BoolVar(&all, "all", false, "list every runtime and every link that is not ready")
	return cmd
}

func describeStatus(state *proto.StateReply, session string, all bool) string {
	text := table([][]string{
		{"runtime", state.Runtime},
		{"session", session},
		{"mesh", state.Mesh + map[bool]string{true: " (restricted)"}[state.Restricted]},
		{"digest", state.Digest},
		{"replicating", replicating(state)},
	})
	rows := [][]string{{"RUNTIME", "STATE", "REACHED", "LAST HEARD", "BEHIND", "JOURNAL", "CLAIMS", "VERSION", "LAST REFUSAL"}}
	if state.Restricted {
		rows[0] = slices.Insert(rows[0], 2, "ROLE", "ADMITTED BY")
	}
	for _, r := range state.Runtimes {
		heard, behind := relative(r.LastHeard), fmt.Sprint(r.Behind)
		if r.State == proto.StateSelf {
			heard, behind = "", ""
		}
		if all || r.State == proto.StateSelf || r.State == proto.StateLinked {
			row := []string{r.Name, string(r.State), r.Via, heard, behind, journalProgress(&r), fmt.Sprint(r.Claims), r.Version, r.Refusal}
			if state.Restricted {
				row = slices.Insert(row, 2, string(r.Role), r.AdmittedBy)
			}
			rows = append(rows, row)
		}
	}
	text += "\n" + table(rows)
	if !all {
		text += sumUpAbsent(state)
	}
	return text + linksNotReady(state.Links, all)
}

// sumUpAbsent says in one line who is away, has left, is forgotten or is expelled.
func sumUpAbsent(state *proto.StateReply) string {
	var parts []string
	if away := namesIn(state, proto.StateAway); len(away) > 0 {
		parts = append(parts, fmt.Sprintf("%d away (%s)", len(away), safe(few(away))))
	}
	departed := map[string]int{}
	for _, r := range state.Runtimes {
		if r.Role == proto.RoleExpelled && r.State != proto.StateSelf {
			departed[string(r.Role)]++
		} else {
			departed[string(r.State)]++
		}
	}
	for _, how := range []string{string(proto.StateLeft), string(proto.StateForgotten), string(proto.RoleExpelled)} {
		if departed[how] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", departed[how], how))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "Also " + strings.Join(parts, ", ") + "; `meshd status --all` lists them.\n"
}

// linksNotReady lists the first few of those links, or all of them.
func linksNotReady(links []proto.Link, all bool) string {
	const shown = 10
	links = slices.DeleteFunc(slices.Clone(links), func(link proto.Link) bool { return link.State == proto.LinkReady })
	if len(links) == 0 {
		return ""
	}
	more := ""
	if len(links) > shown && !all {
		links, more = links[:shown], fmt.Sprintf("and %d more, which `meshd status --all` lists\n", len(links)-shown)
	}
	return "\nLinks that are not ready:\n" + linkTable(links) + more
}

// namesIn returns the names of the runtimes that are in one state.
func namesIn(state *proto.StateReply, wanted proto.RuntimeState) (names []string) {
	for _, r := range state.Runtimes {
		if r.State == wanted {
			names = append(names, r.Name)
		}
	}
	return names
}

func runtimesByName(state *proto.StateReply) map[string]proto.Runtime {
	rows := make(map[string]proto.Runtime, len(state.Runtimes))
	for _, r := range state.Runtimes {
		rows[r.Name] = r
	}
	return rows
}

func replicating(state *proto.StateReply) string {
	switch {
	case state.ShutOut != nil:
		return "no: " + state.ShutOut.Error()
	case state.Active && state.Reason == proto.MemberAway:
		return "yes, but a member is away"
	case state.Active:
		return "yes"
	case state.Reason == proto.Alone:
		return "no: this runtime is alone; `meshd invite` lets another join"
	case state.Reason == proto.Paused:
		return "no: links are paused; `meshd link resume` resumes them"
	case state.Reason == proto.NoLink:
		return "no: no link is ready; writes are kept until one is"
	}
	return "no: " + string(state.Reason)
}

func journalProgress(r *proto.Runtime) string {
	if r.Missing == 0 || r.Role == proto.RoleExpelled {
		return count(r.Seq, "entry", "entries")
	}
	return "catching up: " + entriesHere(r)
}

func entriesHere(r *proto.Runtime) string {
	total := r.Seq + r.Missing
	return fmt.Sprintf("%d of %d (%d%%)", r.Seq, total, r.Seq*100/max(total, 1))
}
