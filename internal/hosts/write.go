package hosts

import (
	"cmp"
	"fmt"
	"io"
	"strings"
)

// Answer is what a hook has to say. It cannot allow a call, since that would skip
// the user's own permission prompt.
type Answer struct {
	// Deny stops a tool before it runs, and is the reason that the model reads.
	Deny string `json:"deny,omitempty"`
	// Context is text for the model. See [Call.Heard].
	Context string `json:"context,omitempty"`
	// Warning is text for the user.
	Warning string `json:"warning,omitempty"`
}

// Write writes the answer to a call as its host wants it. The hook must then exit with 0.
func Write(w io.Writer, call Call, answer Answer) error {
	if !call.Heard {
		// The model cannot be told, so the user is.
		answer.Warning, answer.Context = paragraphs(answer.Warning, answer.Context), ""
	}
	output := call.Host.answer(call.event, answer)
	// If Gemini CLI gets no output, it shows standard error, where a shell may have said that a program is gone.
	if output == "{}" && call.Host != Gemini {
		return nil
	}
	_, err := fmt.Fprintln(w, output)
	return err
}

func paragraphs(texts ...string) string { return strings.TrimSpace(strings.Join(texts, "\n\n")) }

// output has the fields of all hosts. Codex refuses one that it does not know, so each host gets only its own.
type output struct {
	Specific      specific `json:"hookSpecificOutput,omitzero"`
	SystemMessage string   `json:"systemMessage,omitempty"`

	Decision string `json:"decision,omitempty"` // Gemini CLI
	Reason   string `json:"reason,omitempty"`

	Permission   string `json:"permission,omitempty"` // Cursor
	UserMessage  string `json:"user_message,omitempty"`
	AgentMessage string `json:"agent_message,omitempty"`
	Context      string `json:"additional_context,omitempty"`
}

type specific struct {
	Event    string `json:"hookEventName,omitempty"`
	Decision string `json:"permissionDecision,omitempty"`
	Reason   string `json:"permissionDecisionReason,omitempty"`
	Context  string `json:"additionalContext,omitempty"`
}

// decision is the word with which every host stops a tool, or else nothing.
func (a Answer) decision() string {
	if a.Deny == "" {
		return ""
	}
	return "deny"
}

// relayed asks the model to pass the warning on, if there is one.
func (a Answer) relayed() string {
	if a.Warning == "" {
		return ""
	}
	return "Tell the user this: " + a.Warning
}

func claudeAnswer(event string, a Answer) string {
	out := output{SystemMessage: a.Warning}
	if a.Deny != "" || a.Context != "" {
		out.Specific = specific{Event: event, Decision: a.decision(), Reason: a.Deny, Context: a.Context}
	}
	return string(encode(out))
}

// codexAnswer gives a warning to the model too, since `codex exec` does not show it.
func codexAnswer(event string, a Answer) string {
	if event != "" && event != "SubagentStop" && event != "SessionEnd" {
		a.Context = paragraphs(a.Context, a.relayed())
	}
	return claudeAnswer(event, a)
}

func geminiAnswer(event string, a Answer) string {
	out := output{SystemMessage: a.Warning, Decision: a.decision(), Reason: a.Deny}
	if a.Context != "" {
		out.Specific = specific{Event: event, Context: a.Context}
	}
	return string(encode(out))
}

// copilotAnswer warns with a line of progress, which stays in the user's timeline.
func copilotAnswer(_ string, a Answer) string {
	out := string(encode(specific{Decision: a.decision(), Reason: a.Deny, Context: a.Context}))
	if a.Warning == "" {
		return out
	}
	progress := string(encode(map[string]string{"type": "progress", "message": a.Warning}))
	return strings.TrimSuffix(progress+"\n"+out, "\n{}")
}

// cursorAnswer has the model pass a warning on, since Cursor shows the user only why a call was denied.
func cursorAnswer(event string, a Answer) string {
	if event == "preToolUse" || event == "" {
		return string(encode(output{Permission: a.decision(), UserMessage: cmp.Or(a.Deny, a.Warning), AgentMessage: cmp.Or(a.Deny, a.Warning)}))
	}
	return string(encode(output{Context: paragraphs(a.Context, a.relayed())}))
}
