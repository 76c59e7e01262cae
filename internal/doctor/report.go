package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// maxAlike is how many findings of one kind are shown apart.
const maxAlike = 3

// Problem is a kind of thing that can be wrong.
type Problem struct {
	code     proto.FindingCode
	severity proto.Severity
	remedy   string
}

// On returns the finding that a runtime has the problem, with the facts.
func (p Problem) On(runtime, format string, args ...any) proto.Finding {
	remedy := strings.ReplaceAll(p.remedy, "NAME", runtime)
	return proto.Finding{Code: p.code, Severity: p.severity, Runtime: runtime, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

// Report marks the findings that others explain, and makes one of many that are
// alike. The findings of a report may be given to it again, with more.
func Report(findings []proto.Finding) *proto.DoctorReply {
	markSymptoms(findings)
	type kind struct {
		code, symptomOf proto.FindingCode
		severity        proto.Severity
		// remedy tells problems with one code apart. Its start never has a name.
		remedy string
	}
	var order []kind
	alike := map[kind][]proto.Finding{}
	for _, f := range findings {
		k := kind{f.Code, f.SymptomOf, f.Severity, fmt.Sprintf("%.16s", f.Remedy)}
		if alike[k] = append(alike[k], f); len(alike[k]) == 1 {
			order = append(order, k)
		}
	}
	reply := &proto.DoctorReply{OK: true, Findings: []proto.Finding{}}
	for _, k := range order {
		for _, f := range group(alike[k]) {
			reply.Add(f)
		}
	}
	return reply
}

func markSymptoms(findings []proto.Finding) {
	for _, cause := range causes {
		found := map[string]bool{}
		for _, f := range findings {
			if f.Code == cause.code && f.Severity == cause.severity {
				found[f.Runtime] = true
			}
		}
		for i := range findings {
			if f := &findings[i]; slices.Contains(cause.symptoms, f.Code) && (found[f.Runtime] || cause.everyone && len(found) > 0) {
				f.SymptomOf = cmp.Or(f.SymptomOf, cause.code)
			}
		}
	}
}

// group lets the first of many findings stand for them all.
func group(alike []proto.Finding) []proto.Finding {
	if len(alike) <= maxAlike {
		return alike
	}
	first, others := alike[0], []string(nil)
	for _, f := range alike[1:] {
		others = append(others, f.Runtime)
	}
	first.More = len(others)
	first.Message += fmt.Sprintf("; %d more findings are like this one, on %s", first.More, prose.Names(slices.Compact(others)))
	return []proto.Finding{first}
}
