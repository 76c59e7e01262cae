package proto

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The Clean method of each [Request]. The first four have no fields.

func (*DoctorRequest) Clean() *Error     { return nil }
func (*LinkPauseRequest) Clean() *Error  { return nil }
func (*LinkResumeRequest) Clean() *Error { return nil }
func (*LeaveRequest) Clean() *Error      { return nil }

func (r *ClaimRequest) Clean() *Error {
	return cmp.Or(checkSession(r.Session), checkPaths(r.Paths), r.Mode.clean(), checkTTL(r.TTL),
		checkDuration("wait", r.Wait, 0, MaxWait), r.Require.clean(),
		checkText("note", r.Note, MaxNoteBytes), checkText("request_id", r.RequestID, MaxRequestID), checkWorktree(r.Worktree), r.checkSlots())
}

func (r *RenewRequest) Clean() *Error {
	return cmp.Or(cleanID("claim", &r.Claim), checkOptionalSession(r.Session), checkTTL(r.TTL), r.Require.clean())
}

func (r *ReleaseRequest) Clean() *Error {
	if r.Claim == "" && r.RequestID != "" {
		return cmp.Or(checkSession(r.Session), checkText("request_id", r.RequestID, MaxRequestID), r.Require.clean())
	}
	if r.Force && r.Session == "" {
		return FieldErrorf(InvalidRequest, "session", "is needed with force, to record who ended the claim; give your own")
	}
	return cmp.Or(cleanID("claim", &r.Claim), checkOptionalSession(r.Session), r.Require.clean())
}

func (r *GetRequest) Clean() *Error { return cleanID("claim", &r.Claim) }

func (r *CheckRequest) Clean() *Error {
	return cmp.Or(checkPaths(r.Paths), checkOptionalSession(r.Session), r.Mode.clean(), checkWorktree(r.Worktree))
}

func (r *StateRequest) Clean() *Error {
	if _, ok := ParseAddress(r.Session); !ok && r.Session != "" {
		return checkSession(r.Session)
	}
	return cmp.Or(cleanOptionalRuntime(&r.Runtime), checkText("path", r.Path, MaxPathBytes), cleanLimit(&r.Limit))
}

func (r *EventsRequest) Clean() *Error {
	if r.Latest && r.Cursor != "" {
		return FieldErrorf(InvalidRequest, "latest", "cannot go with a cursor; give one of them")
	}
	return cmp.Or(cleanOptionalRuntime(&r.Runtime), cleanLimit(&r.Limit), r.cleanFilters())
}

func (r *LinkAddRequest) Clean() *Error    { return cleanHostPort(&r.Address) }
func (r *LinkRemoveRequest) Clean() *Error { return cleanHostPort(&r.Address) }

func (r *ForgetRequest) Clean() *Error {
	if r.Runtime == "" {
		return FieldErrorf(InvalidRequest, "runtime", "is missing; `meshd status` lists the names")
	}
	return cleanOptionalRuntime(&r.Runtime)
}

func (r *SessionOpenRequest) Clean() *Error {
	return cmp.Or(checkSession(r.Session), cleanWord("delivery", &r.Delivery, AutoInject, ManualFlush))
}

func (r *SessionCloseRequest) Clean() *Error { return checkSession(r.Session) }

func (r *TouchRequest) Clean() *Error {
	return cmp.Or(checkSession(r.Session),
		checkText("host", r.Host, MaxWorkerBytes), checkText("branch", r.Branch, MaxWorkerBytes), checkText("task", r.Task, MaxWorkerBytes))
}

func (r *SessionsRequest) Clean() *Error {
	return cmp.Or(cleanOptionalRuntime(&r.Runtime), cleanLimit(&r.Limit))
}

func (r *SendRequest) Clean() *Error {
	r.To = strings.TrimSpace(r.To)
	if _, ok := ParseAddress(r.To); !ok {
		return FieldErrorf(InvalidRequest, "to", "%.100q is not an address; write runtime/session, or session for this runtime", r.To)
	}
	if r.Body == "" {
		return FieldErrorf(InvalidRequest, "body", "is missing; give the message's text")
	}
	return cmp.Or(checkSession(r.Session), checkText("body", r.Body, MaxBodyBytes), r.Require.clean(),
		checkText("request_id", r.RequestID, MaxRequestID))
}

func (r *PendingRequest) Clean() *Error {
	return cmp.Or(checkSession(r.Session), cleanLimit(&r.Limit))
}

func (r *SentRequest) Clean() *Error { return (*PendingRequest)(r).Clean() }

func (r *FlushRequest) Clean() *Error { return checkSession(r.Session) }

func (r *AckRequest) Clean() *Error {
	switch {
	case len(r.IDs) == 0:
		return FieldErrorf(InvalidRequest, "ids", "is missing; give the ids of the messages to acknowledge")
	case len(r.IDs) > MaxAckIDs:
		return FieldErrorf(TooLarge, "ids", "%d ids are over the limit of %d; send several requests", len(r.IDs), MaxAckIDs)
	}
	for i := range r.IDs {
		if err := cleanID("ids", &r.IDs[i]); err != nil {
			return err
		}
	}
	return checkSession(r.Session)
}

func checkSession(name string) *Error {
	switch {
	case name == "":
		return FieldErrorf(InvalidRequest, "session", "is missing; name the worker, such as \"s1\"")
	case !ValidSession(name):
		return FieldErrorf(InvalidRequest, "session", "%.80q is not a session; use up to %d letters, digits, _ and -", name, MaxSessionName)
	}
	return nil
}

func checkOptionalSession(name string) *Error {
	if name == "" {
		return nil
	}
	return checkSession(name)
}

func cleanOptionalRuntime(name *string) *Error {
	if *name == "" {
		return nil
	}
	if *name = strings.ToLower(strings.TrimSpace(*name)); !ValidRuntime(*name) {
		return FieldErrorf(InvalidRequest, "runtime", "%.40q is not a runtime's name; `meshd status` lists them", *name)
	}
	return nil
}

func cleanID(field string, id *string) *Error {
	*id = strings.ToLower(strings.TrimSpace(*id))
	switch {
	case *id == "":
		return FieldErrorf(InvalidRequest, field, "is missing; give an id from an earlier reply")
	case !ValidSession(*id):
		return FieldErrorf(InvalidRequest, field, "%.40q is not an id; give one from an earlier reply", *id)
	}
	return nil
}

func checkPaths(paths []string) *Error {
	switch {
	case len(paths) == 0:
		return FieldErrorf(InvalidRequest, "paths", "is missing; give at least one path, or \".\" for everything")
	case len(paths) > MaxPaths:
		return FieldErrorf(TooLarge, "paths", "%d paths are over the limit of %d; name their directory or use a wildcard", len(paths), MaxPaths)
	}
	for _, path := range paths {
		if err := checkText("paths", path, MaxPathBytes); err != nil {
			return err
		}
	}
	return nil
}

func checkText(field, text string, limit int) *Error {
	switch {
	case len(text) > limit:
		return FieldErrorf(TooLarge, field, "%d bytes are over the limit of %d; shorten it", len(text), limit)
	case !utf8.ValidString(text):
		return FieldErrorf(InvalidRequest, field, "is not UTF-8 text; convert or encode it first")
	}
	return nil
}

func checkTTL(ttl *Duration) *Error {
	if ttl == nil {
		return nil
	}
	return checkDuration("ttl", *ttl, MinTTL, MaxTTL)
}

func checkDuration(field string, d Duration, least, most time.Duration) *Error {
	if time.Duration(d) < least || time.Duration(d) > most {
		return FieldErrorf(InvalidRequest, field, "%v is out of range; give between %v and %v", d, least, most)
	}
	return nil
}

func cleanLimit(limit *int) *Error {
	if *limit < 0 || *limit > MaxPageRows {
		return FieldErrorf(InvalidRequest, "limit", "%d is out of range; give 1 to %d, and page with the cursor", *limit, MaxPageRows)
	}
	*limit = cmp.Or(*limit, MaxPageRows)
	return nil
}

func cleanHostPort(address *string) *Error {
	*address = strings.TrimSpace(*address)
	host, port, err := net.SplitHostPort(*address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	odd := strings.ContainsFunc(host, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_:%", r)
	})
	if err != nil || badPort != nil || number == 0 || host == "" || len(host) > 255 || odd {
		return FieldErrorf(InvalidRequest, "address", "%.80q is not host:port; give another runtime's --peer-listen address", *address)
	}
	return nil
}
