package proto

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// enveloped returns the stored bytes of an entry with any body, unsigned.
func enveloped(body []byte) []byte { return Marshal(&envelope{Version: entryVersion, Body: body}) }

func TestNoChangedByteGoesUnnoticed(t *testing.T) {
	raw := Seal(entryOf(sampleEvents().Events[2]), sampleSigner).Raw
	opened := 0
	for i := range raw {
		if _, err := Open(raw[:i]); !errors.Is(err, errMalformed) {
			t.Fatalf("cut to %d bytes: %v", i, err)
		}
		for _, bit := range []byte{0x01, 0x20} {
			changed := bytes.Clone(raw)
			changed[i] ^= bit
			if s, err := Open(changed); err == nil {
				if opened++; s.Verify(sampleSigner) {
					t.Fatalf("the entry verifies with byte %d changed", i)
				}
			}
		}
	}
	if opened < len(raw) {
		t.Errorf("only %d changes got as far as the signature", opened)
	}
}

func TestARunSkimsOnlyWhatIsBeforeItsBase(t *testing.T) {
	for _, entry := range []Entry{entryOf(slices.Repeat(sampleEvents().Events[2:3], 9)...), sampleCheckpoint()} {
		whole := Seal(entry, sampleSigner)
		for base, skims := range map[uint64]bool{0: false, entry.Seq: false, entry.Seq + 1: true} {
			got, err := (&Run{Entries: [][]byte{whole.Raw}, Base: base}).Open()
			if err != nil || got[0].Skimmed() != skims || got[0].Summary() != whole.Summary() || !got[0].Verify(sampleSigner) {
				t.Errorf("with base %d, %q opens as %+v, %v", base, whole.Summary(), got, err)
			}
		}
	}
}

func TestAnEntryCannotBeSignedInAnothersName(t *testing.T) {
	stranger := NewSigner([32]byte{9})
	body := Seal(sampleEvents(), sampleSigner).body
	s, err := Open(Marshal(&envelope{Version: entryVersion, Body: body, Signature: stranger.Sign(signedBytes(body))}))
	if err != nil || s.Verify(stranger) {
		t.Errorf("the forgery verifies or does not open: %v", err)
	}
}

func TestAnEntryFollowsOneMark(t *testing.T) {
	e := entryOf()
	if !e.Follows(sampleMark) {
		t.Error("the entry does not follow the one before it")
	}
	for _, m := range []Mark{{sampleEpoch + 1, 41, sampleMark.Hash}, {sampleEpoch, 40, sampleMark.Hash}, {sampleEpoch, 41, Hash{}}} {
		if e.Follows(m) {
			t.Errorf("the entry follows %v", m)
		}
	}
}

func TestAnUnknownFieldAnywhereIsKeptAndNoticed(t *testing.T) {
	for _, entry := range []Entry{sampleEvents(), sampleCheckpoint()} {
		known := Seal(entry, sampleSigner)
		whole := unpack(t, known.body)
		for i, record := range recordsIn(whole) {
			record["later"] = fields{"x": []string{"y"}}
			body := pack(t, whole)
			delete(record, "later")
			raw := Marshal(&envelope{Version: entryVersion, Body: body, Signature: sampleSigner.Sign(signedBytes(body))})
			s, err := Open(raw)
			if err != nil || !s.Newer || !s.Verify(sampleSigner) || !bytes.Equal(s.Raw, raw) || !reflect.DeepEqual(s.Entry, known.Entry) {
				t.Fatalf("with a field added to record %d: %+v, %v", i, s, err)
			}
		}
	}
}

func TestAnUnknownKindIsKeptAndNoticed(t *testing.T) {
	for kind, newer := range map[Kind]bool{RuntimeStarted: false, "claim_transferred": true} {
		s, err := Open(Seal(entryOf(&Event{Kind: kind, Stamp: 1}), sampleSigner).Raw)
		if err != nil || s.Newer != newer || s.Events[0].Kind != kind {
			t.Errorf("%s: %+v, %v", kind, s, err)
		}
	}
}

func TestBadEntriesAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*Entry){
		"runtime":          func(e *Entry) { e.Runtime = "../a" },
		"epoch":            func(e *Entry) { e.Epoch = 0 },
		"sequence":         func(e *Entry) { e.Seq, e.Base = 0, 0 },
		"base":             func(e *Entry) { e.Base = e.Seq + 1 },
		"no stamp":         func(e *Entry) { e.Events[0].Stamp = 0 },
		"huge stamp":       func(e *Entry) { e.Events[0].Stamp = 1 << 53 },
		"checkpoint stamp": func(e *Entry) { e.Events, e.Part = nil, &Part{Header: &Header{Stamp: 1 << 53}} },
		"size":             func(e *Entry) { e.Events[0].Note = strings.Repeat("a", MaxEntryBytes) },
	} {
		e := sampleEvents()
		spoil(&e)
		if _, err := Open(Seal(e, sampleSigner).Raw); !errors.Is(err, errMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
	body := Seal(sampleEvents(), sampleSigner).body
	for version, want := range map[int]error{0: errMalformed, entryVersion + 1: ErrNewerFormat} {
		if _, err := Open(Marshal(&envelope{Version: version, Body: body})); !errors.Is(err, want) {
			t.Errorf("version %d: %v, want %v", version, err, want)
		}
	}
}

func TestASummarySaysWhatAnEntryHolds(t *testing.T) {
	events := sampleEvents().Events
	for want, e := range map[string]Entry{
		"claim_acquired c1 s1 src/api/ +1; claim_held c1 s1":                                entryOf(events[2:4]...),
		"message_sent m1 to ci/s2":                                                          entryOf(events[6]),
		"runtime_started; session_opened s1; claim_acquired c1 s1 src/api/ +1; and 14 more": sampleEvents(),
		"checkpoint 42, part 1 of 1":                                                        sampleCheckpoint(),
		"checkpoint 7, part 3":                                                              {Part: &Part{First: 7, Index: 2}},
		`claim_acquired "a; b"`:                                                             entryOf(&Event{Kind: ClaimAcquired, Terms: &Terms{Paths: []string{"a; b"}}}),
	} {
		if got := e.Summary(); got != want {
			t.Errorf("the summary is %q, want %q", got, want)
		}
	}
}

func TestASummaryIsSafeWhateverTheText(t *testing.T) {
	for _, text := range []string{
		"a\r\nNats-Rollup: all", "\x1b[2J", "\x00", "\x7f", "\u009b", "\u202egpj", "\xff", "é",
		strings.Repeat("\x01", 5000), "a" + strings.Repeat("😀", 5000),
	} {
		event := &Event{
			Kind: Kind(text), ID: text, Session: text, Runtime: text, Reason: Reason(text),
			Terms: &Terms{Session: text, Paths: []string{text, text}}, Letter: &Letter{To: Address{text, text}},
		}
		e := entryOf(slices.Repeat([]*Event{event}, 100)...)
		checkSummary(t, &e)
	}
}

func checkSummary(t *testing.T, e *Entry) {
	t.Helper()
	const longest = 16 << 10 // well within what NATS allows a stored header
	if s := e.Summary(); len(s) > longest || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Fatalf("the summary, of %d bytes, is %.200q", len(s), s)
	}
}

func TestClientsSeeAnEventsOwnFields(t *testing.T) {
	e := sampleEvents()
	for i, want := range map[int]LogEvent{
		2: {Claim: "c1", Session: "s1", Paths: sampleTerms.Paths, Mode: Exclusive, TTL: Duration(DefaultTTL), Note: "renaming", RequestID: "r1"},
		5: {Claim: "c1", Session: "s1", Reason: ReasonLost, Rival: "c2"},
		6: {Message: "m1", Session: "s1", To: "ci/s2", Body: "done\n", RequestID: "r3"},
		9: {Message: "m4", Session: "s1", Peer: "ci"},
	} {
		event := e.Events[i]
		want.Kind, want.Stamp, want.At = event.Kind, event.Stamp, sampleTime.Time()
		want.Runtime, want.Epoch, want.Seq = "laptop", sampleEpoch, 42
		if got := e.LogEvent(event); !reflect.DeepEqual(got, want) {
			t.Errorf("the event is shown as %+v, want %+v", got, want)
		}
	}
}

func checkWeight[T any, P interface {
	*T
	Weight() int
}](t *testing.T, record P,
) {
	t.Helper()
	if size := len(Marshal((*T)(record))); size > record.Weight() || record.Weight() > MaxEntryBytes/2 {
		t.Errorf("%.60v takes %d bytes and weighs %d", record, size, record.Weight())
	}
}

func TestWeightBoundsTheLargestEventsAndRecords(t *testing.T) {
	text := func(n int) string { return strings.Repeat("x", n) }
	// An id is at most as long as a session's name.
	id, session, runtime := text(MaxSessionName), text(MaxSessionName), text(MaxRuntimeName)
	address, to := Address{runtime, session}, runtime+"/"+session
	note, request, body := text(MaxNoteBytes), text(MaxRequestID), text(MaxBodyBytes)
	mark := Mark{Epoch: math.MaxUint64, Seq: math.MaxUint64}
	letters := []*Letter{
		{From: session, To: address, Body: body, RequestID: request},
		{To: address, Body: body, Notice: &Notice{Kind: NoticeClaimEnded, Claim: id, Reason: ReasonSessionClosed, Rival: to, RivalClaim: id}},
		{To: address, Body: body, RequestID: request, Notice: &Notice{Kind: NoticeMessageReturned, Message: id, To: to}},
	}
	events := []*Event{
		{Kind: ClaimRenewed, ID: id, Session: session, TTL: MaxTTL, Note: note, RequestID: request},
		{Kind: ClaimReleased, ID: id, Session: session, Reason: ReasonSessionClosed, Rival: id},
		{Kind: SessionOpened, Session: session, Delivery: ManualFlush},
		{Kind: MessageAcked, ID: id, Session: session, Runtime: runtime},
		{Kind: RuntimeForgotten, Runtime: runtime, Mark: &mark},
	}
	set := &VoterSet{Proposed: SetID{maxStamp, runtime}, Seats: slices.Repeat(List[Seat]{{runtime, Key{}, math.MaxUint64}}, MaxVoters)}
	set.Protect, set.Lost = slices.Repeat([]string{text(MaxProtectedBytes)}, MaxProtected), slices.Repeat([]string{runtime}, MaxVoters)
	events = append(events, &Event{Kind: VotersProposed, Voters: set})
	for _, letter := range letters {
		events = append(events, &Event{Kind: MessageSent, ID: id, Letter: letter})
		checkWeight(t, &MessageRecord{ID: id, Stamp: maxStamp, At: sampleTime, Letter: letter})
	}
	// Long lists are weighed generously, so short ones are the harder case.
	for _, n := range []int{1, 16, MaxPaths} {
		terms := &Terms{
			Session: session, Paths: slices.Repeat([]string{text(MaxPathBytes)}, n), Mode: Exclusive,
			Note: note, RequestID: request, Place: maxStamp,
		}
		unseen := slices.Repeat([]string{runtime}, n*MaxMembers/MaxPaths-3)
		events = append(events,
			&Event{Kind: ClaimAcquired, ID: id, Terms: terms, TTL: MaxTTL},
			&Event{Kind: ClaimHeld, ID: id, Session: session, Seen: SeenByMajority, UnseenBy: unseen, Locked: sampleTime})
		checkWeight(t, &ClaimRecord{
			ID: id, Stamp: maxStamp, Terms: terms, At: sampleTime, TTL: MaxTTL, Renewals: slices.Repeat([]string{request}, n),
			Fence: maxStamp, Seen: MaxMembers, UnseenBy: unseen, Until: sampleTime, Locked: sampleTime,
			End: &ClaimEnd{Stamp: maxStamp, At: sampleTime, Reason: ReasonSessionClosed, Rival: id},
		})
	}
	for _, event := range events {
		event.Stamp, event.At = maxStamp, sampleTime
		checkWeight(t, event)
	}
	checkWeight(t, &SessionRecord{Name: session, Delivery: ManualFlush})
	checkWeight(t, &AckRecord{ID: id, Runtime: runtime})
	checkWeight(t, &ForgottenRecord{Runtime: runtime, Mark: mark, Stamp: maxStamp})
}
