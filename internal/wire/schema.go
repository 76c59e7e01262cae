package wire

import (
	"reflect"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/meshd/meshd/proto"
)

// fieldHelp describes a request's field, which means the same in every request.
func fieldHelp(name string) string {
	return map[string]string{
		"session":    "The worker's name: up to 64 letters, digits, _ and -.",
		"paths":      "Files or directories, from the repository's root. A directory covers all below it. *, ? and ** are wildcards.",
		"path":       "Only what overlaps this path.",
		"mode":       "exclusive (the default) keeps everyone out; shared keeps out only exclusive claims; advisory keeps nobody out.",
		"ttl":        "How long the claim lasts unless it is renewed, such as 90s, 10m or 2h. A new claim's default is 15m.",
		"wait":       "How long to queue if the paths are taken, such as 30s. By default the claim is refused at once.",
		"require":    "Who must have stored it before the answer: local, linked (the default: all who can be reached), all, or majority (most voters, which makes a claim a lock).",
		"slots":      "Take one of this many slots of a single name, such as a pool of ports or GPUs, in place of the name itself. The answer says which.",
		"note":       "What the work is. Those who are refused the paths read it.",
		"request_id": "Any text that names this request. Repeating it writes nothing more.",
		"claim":      "A claim's id.",
		"reason":     "Why, for the holder and the log.",
		"now":        "End the claim at once, although its holder may still be at work.",
		"commit":     "The git commit that holds the work so far.",
		"for":        "How long the offer stands, such as 30m. The default is 10m.",
		"cancel":     "Take the offer back, in place of naming a recipient.",
		"force":      "End the claim although it is another session's on this runtime. Its holder is told who did.",
		"host":       "The program that the worker runs in, such as claude or codex.",
		"branch":     "The git branch that the worker is on.",
		"task":       "What the worker is doing, in a line.",
		"if_waiting": "End the claim only if it still waits. A held claim stays, and is the answer.",
		"worktree":   "The session of a worktree of the sidecar's clone. The reply then lists, as unlanded, the changes to the paths that it lacks.",
		"name":       "A branch, or the session of a worktree.",
		"runtime":    "A runtime's name.",
		"limit":      "The most rows to return, up to 1000.",
		"cursor":     "The `next` of the previous page.",
		"latest":     "Read the newest events instead of the oldest.",
		"kinds":      "Only events of these kinds, with commas between them, as in claim_held,claim_refused.",
		"since":      "Only events from this time on: 2h (ago), yesterday, 14:30, a date, or RFC 3339.",
		"until":      "Only events before this time, written as since is.",
		"via":        "What refused, such as commit hook.",
		"in_the_way": "The addresses of the sessions whose claims or changes were the cause.",
		"stale":      "The cause was changes that the checkout lacks, and no claim.",
		"address":    "Another runtime's peer port, as host:port.",
		"delivery":   "auto_inject (the default) delivers each message as it arrives; manual_flush holds them.",
		"to":         "The recipient: runtime/session, or session for one on this runtime.",
		"body":       "The message's text, up to 64 KiB.",
		"ids":        "The ids of the messages.",
		"ack":        "The ids of messages that you have dealt with. They are removed before the rest are listed.",
		"voters":     "The names of the runtimes that are to vote. Each runs with --voter.",
		"protect":    "The paths that can only be claimed as locks. If it is left out they stay as they are.",
		"lost":       "The names of the voters that are gone for good.",
		"expires":    "How long the invite lasts. The default is a day, or for CI a year.",
		"uses":       "How many runtimes the invite admits. The default is any number.",
		"ci":         "Admit only ephemeral runtimes that cannot vote, invite, forget, expel or break.",
		"invite":     "An invite's id.",
		"all":        "Release every claim of your session.",
	}[name]
}

// Schemas collects the schemas of structs by name, for others to refer to.
type Schemas map[string]*jsonschema.Schema

// Of returns the schema of a type in the form that a sidecar writes it.
func (named Schemas) Of(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[time.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case reflect.TypeFor[proto.Duration]():
		return &jsonschema.Schema{Type: "string"}
	case reflect.TypeFor[proto.Mode]():
		return words(proto.Exclusive, proto.Shared, proto.Advisory)
	case reflect.TypeFor[proto.Require]():
		return words(proto.RequireLocal, proto.RequireLinked, proto.RequireAll, proto.RequireMajority)
	case reflect.TypeFor[proto.Delivery]():
		return words(proto.AutoInject, proto.ManualFlush)
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return named.Of(t.Elem())
	case kind == reflect.Slice:
		return &jsonschema.Schema{Type: "array", Items: named.Of(t.Elem())}
	case kind == reflect.Struct:
		if named[t.Name()] == nil {
			named[t.Name()] = named.object(t, FieldsOf(t))
		}
		return Reference(t.Name())
	case kind == reflect.String:
		return &jsonschema.Schema{Type: "string"}
	case kind == reflect.Bool:
		return &jsonschema.Schema{Type: "boolean"}
	case reflect.Int <= kind && kind <= reflect.Uint64:
		return &jsonschema.Schema{Type: "integer"}
	}
	return &jsonschema.Schema{}
}

func (named Schemas) object(t reflect.Type, fields []Field) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, f := range fields {
		schema.Properties[f.Name] = named.Of(t.Field(f.index).Type)
		schema.PropertyOrder = append(schema.PropertyOrder, f.Name)
		if !f.Optional {
			schema.Required = append(schema.Required, f.Name)
		}
	}
	return schema
}

// RequestSchema describes some fields of a request, and forbids all others.
func RequestSchema(t reflect.Type, fields []Field) *jsonschema.Schema {
	schema := Schemas{}.object(t, fields)
	schema.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	for name, property := range schema.Properties {
		property.Description = fieldHelp(name)
	}
	return schema
}

// Reference points to a schema in an OpenAPI document.
func Reference(name string) *jsonschema.Schema {
	return &jsonschema.Schema{Ref: "#/components/schemas/" + name}
}

func words[W ~string](choices ...W) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, choice := range choices {
		schema.Enum = append(schema.Enum, string(choice))
	}
	return schema
}
