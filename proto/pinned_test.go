package proto

import (
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

// The files in testdata/v1 are what version 1 stores and sends. Journals outlive
// releases and peers upgrade one by one, so the files never change: a new field
// gets a new sample.

var pin = flag.Bool("pin", false, "write the samples that testdata/v1 lacks")

func pinned(t testing.TB, name string, encoded []byte) []byte {
	t.Helper()
	file := filepath.Join("testdata", "v1", name)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) && *pin {
		data, err = encoded, os.WriteFile(file, encoded, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(encoded, data) {
		t.Errorf("%s is now written as\n%q, not as\n%q", name, encoded, data)
	}
	return data
}

const (
	sampleTime  Micros = 1_800_000_000_000_000
	sampleStamp        = Stamp(sampleTime)
	sampleEpoch        = uint64(sampleTime) - 1000
)

var (
	sampleSecret = Secret{1, 2, 3}
	sampleSigner = NewSigner([32]byte{4, 5, 6})
	sampleMark   = Mark{Epoch: sampleEpoch, Seq: 41, Hash: Hash{7, 8, 9}}
	sampleTerms  = &Terms{
		Session: "s1", Paths: []string{"src/api/", "docs/Café*.md"}, Mode: Exclusive,
		Note: "renaming", RequestID: "r1", Place: sampleStamp - 5,
	}
	sampleLetter = &Letter{From: "s1", To: Address{Runtime: "ci", Session: "s2"}, Body: "done\n", RequestID: "r3"}
)

func entryOf(events ...*Event) Entry {
	return Entry{
		Mesh: sampleSecret.Mesh(), Runtime: "laptop", Epoch: sampleEpoch, Seq: 42, Prev: sampleMark.Hash, Base: 1,
		Events: events,
	}
}

func sampleEvents() Entry {
	events := []*Event{
		{Kind: RuntimeStarted},
		{Kind: SessionOpened, Session: "s1", Delivery: ManualFlush},
		{Kind: ClaimAcquired, ID: "c1", Terms: sampleTerms, TTL: 15 * time.Minute},
		{Kind: ClaimHeld, ID: "c1", Session: "s1", Seen: 2, UnseenBy: []string{"ci"}},
		{Kind: ClaimRenewed, ID: "c1", Session: "s1", TTL: time.Hour, Note: "still renaming", RequestID: "r2"},
		{Kind: ClaimReleased, ID: "c1", Session: "s1", Reason: ReasonLost, Rival: "c2"},
		{Kind: MessageSent, ID: "m1", Letter: sampleLetter},
		{Kind: MessageSent, ID: "m2", Letter: &Letter{
			To: Address{Runtime: "laptop", Session: "s1"}, Body: "lost",
			Notice: &Notice{Kind: NoticeClaimEnded, Claim: "c1", Reason: ReasonLost, Rival: "ci/s2", RivalClaim: "c2"},
		}},
		{Kind: MessageSent, ID: "m3", Letter: &Letter{
			To: Address{Runtime: "laptop", Session: "s1"}, Body: "done\n",
			Notice: &Notice{Kind: NoticeMessageReturned, Message: "m1", To: "ci/s2"},
		}},
		{Kind: MessageAcked, ID: "m4", Session: "s1", Runtime: "ci"},
		{Kind: MessageDelivered, ID: "m5"},
		{Kind: MessageReturned, ID: "m1"},
		{Kind: NoticeDropped, ID: "m2"},
		{Kind: AckDropped, ID: "m4"},
		{Kind: SessionClosed, Session: "s1"},
		{Kind: RuntimeForgotten, Runtime: "ci", Mark: &sampleMark},
		{Kind: RuntimeLeft},
	}
	for i, event := range events {
		event.Stamp, event.At = sampleStamp+Stamp(i), sampleTime
	}
	return entryOf(events...)
}

func sampleCheckpoint() Entry {
	e := entryOf()
	e.Base = e.Seq
	e.Part = &Part{
		First: e.Seq, Last: true,
		Header: &Header{Stamp: sampleStamp + 9, At: sampleTime, Left: true, Supersedes: sampleEpoch - 1, Heir: true},
		Claims: List[ClaimRecord]{{
			ID: "c1", Stamp: sampleStamp, Terms: sampleTerms, At: sampleTime, TTL: time.Hour, Renewals: []string{"r2"},
			Fence: sampleStamp + 1, Seen: 2, UnseenBy: []string{"ci"}, Until: sampleTime.Add(time.Minute),
		}},
		Ended: List[ClaimRecord]{{
			ID: "c3", Stamp: sampleStamp + 2, Terms: &Terms{Session: "s1", Paths: []string{"."}, Mode: Shared},
			At: sampleTime, TTL: time.Second,
			End: &ClaimEnd{Stamp: sampleStamp + 3, At: sampleTime, Reason: ReasonLost, Rival: "c2"},
		}},
		Sessions:  List[SessionRecord]{{Name: "s1", Delivery: AutoInject}},
		Messages:  List[MessageRecord]{{ID: "m1", Stamp: sampleStamp + 4, At: sampleTime, Letter: sampleLetter}},
		Acks:      List[AckRecord]{{ID: "m4", Runtime: "ci"}},
		Forgotten: List[ForgottenRecord]{{Runtime: "old", Mark: sampleMark, Stamp: sampleStamp + 5}},
	}
	return e
}

func sampleReport() *Report {
	return &Report{
		Marks: List[Position]{
			{Runtime: "laptop", Key: sampleSigner.Key(), Mark: sampleMark, Supersedes: sampleEpoch - 1, Heir: true},
			{Runtime: "ci", Away: true, Forked: true, Bare: true},
		},
		Departed: 1<<63 + 5, Clock: sampleTime, Neighbours: []string{"ci"}, Addresses: []string{"127.0.0.1:7422"},
	}
}

func sampleFrames() map[string]*Frame {
	entries := [][]byte{Seal(sampleCheckpoint(), sampleSigner).Raw}
	return map[string]*Frame{
		"frame-run.msgpack": {Version: 1, Run: &Run{Runtime: "laptop", Entries: entries, More: true, Rebase: true}},
		"frame-beat.msgpack": {
			Version: 1,
			Beats: List[Beat]{{
				Runtime: "laptop", Key: sampleSigner.Key(), Count: 77, To: "ci", Hops: 1, Urgent: true,
				Report: Marshal(sampleReport()),
			}},
			Follows:  List[Follow]{{Runtime: "ci", After: sampleMark}, {Runtime: "old", Stop: true}},
			Departed: List[Position]{{Runtime: "old", Mark: sampleMark, Departure: &Departure{Mark: sampleMark, Forgotten: true, Spent: true}}},
		},
	}
}

func sampleInvite() *Invite {
	return &Invite{Secret: sampleSecret, Inviter: "laptop", Addresses: []string{"127.0.0.1:7422"}, Hubs: []string{"nats://127.0.0.1:4222"}}
}

func TestVersion1EntriesOpenWhole(t *testing.T) {
	for name, entry := range map[string]Entry{"entry-events.msgpack": sampleEvents(), "entry-checkpoint.msgpack": sampleCheckpoint()} {
		want := Seal(entry, sampleSigner)
		got, err := Open(pinned(t, name, want.Raw))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if !reflect.DeepEqual(got, want) || !got.Verify(sampleSigner) {
			t.Errorf("%s opens as %+v, want %+v with a good signature", name, got, want)
		}
	}
}

func TestVersion1FramesOpenWhole(t *testing.T) {
	for name, want := range sampleFrames() {
		got, err := DecodeFrame(pinned(t, name, want.Encode()))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s opens as %+v, %v; want %+v", name, got, err, want)
		}
		for _, beat := range got.Beats {
			if report, err := DecodeReport(beat.Report); err != nil || !reflect.DeepEqual(report, sampleReport()) {
				t.Errorf("the report in %s opens as %+v, %v", name, report, err)
			}
		}
	}
}

func TestAVersion1ShortReportOpensWhole(t *testing.T) {
	want := sampleReport()
	want.Marks, want.Changes = List[Position]{}, &Changes{Marks: want.Marks, Gone: []string{"old"}, Sum: 1<<63 + 7}
	if got, err := DecodeReport(pinned(t, "report-short.msgpack", Marshal(want))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the report opens as %+v, %v", got, err)
	}
}

func TestAVersion1GreetingOpensWhole(t *testing.T) {
	want := &Greeting{Runtime: "laptop", Key: sampleSigner.Key(), Clock: sampleTime, Marks: sampleReport().Marks}
	got := new(Greeting)
	newer, err := Unmarshal(pinned(t, "greeting.msgpack", Marshal(want)), got)
	if err != nil || newer || !reflect.DeepEqual(got, want) || !got.Valid() {
		t.Errorf("the greeting opens as %+v, newer %t, %v", got, newer, err)
	}
}

func TestAVersion1InviteOpensWhole(t *testing.T) {
	token := pinned(t, "invite.txt", []byte(sampleInvite().Token()))
	if got, err := ParseInvite(string(token)); err != nil || !reflect.DeepEqual(got, sampleInvite()) {
		t.Errorf("the invite opens as %+v, %v", got, err)
	}
}

// Words are stored as they are spelled, and the samples cannot hold them all.
func TestStoredWordsKeepTheirSpelling(t *testing.T) {
	got := strings.Join([]string{
		string(Exclusive), string(Shared), string(Advisory), string(ReasonReleased), string(ReasonExpired),
		string(ReasonWithdrawn), string(ReasonSessionClosed), string(ReasonRewound),
	}, " ")
	if want := "exclusive shared advisory released expired withdrawn session_closed rewound"; got != want {
		t.Errorf("the words are %q, want %q", got, want)
	}
}
