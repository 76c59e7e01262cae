package proto

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"
)

// Reading n bytes allocates at most allocationFactor*n + allocationSlack, garbage
// included. The worst known input takes 49 times its length, and 64 times under
// the race detector. The slack is for errors and the decoder's own state.
const (
	allocationFactor = 70
	allocationSlack  = 32 << 10
)

func checkAllocation(t *testing.T, inputBytes int, read func()) {
	t.Helper()
	limit := uint64(allocationFactor*inputBytes + allocationSlack)
	// The counter is the whole process's, and the codec fills its caches on first
	// use. Both only add, so the least of a few readings is the true one.
	var allocated uint64
	for range 3 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		read()
		runtime.ReadMemStats(&after)
		if allocated = after.TotalAlloc - before.TotalAlloc; allocated <= limit {
			return
		}
	}
	t.Fatalf("reading %d bytes allocates %d", inputBytes, allocated)
}

// amplifiers returns records of about size bytes that ask for the most memory.
// Each puts a long array under one of the paths of keys. A last, unknown field
// has the whole read a second time.
func amplifiers(size int, elements []string, paths ...string) (records [][]byte) {
	for _, path := range paths {
		for _, element := range elements {
			records = append(records, []byte("\x82"+path+arrayOf(size/len(element), element)+"\xa1?\x00"))
		}
	}
	return records
}

// smallest are the elements that take one byte, and the shortest that are read.
var smallest = []string{"\xa0", "\xc0", "\x90", "\x80", "\xa1a", "\xc4\x00"}

func entryAmplifiers(size int) [][]byte {
	return slices.Concat(
		amplifiers(size, smallest, "\xa2ev", "\xa2ev\x91\x81\xa2un", "\xa2cp\x81\xa2cl\x91\x81\xa2te\x81\xa2pa"),
		amplifiers(size, []string{
			"\x82\xa2te\x80\xa2le\x81\xa2nt\x80",
			"\x83\xa2te\x80\xa2ma\x80\xa2le\x81\xa2nt\x80",
			"\x83\xa2te\x90\xa2le\x90\xa2ma\x90",
			"\x84\xa2te\x90\xa2le\x90\xa2ma\x90\xa2id\xa71234567",
			"\x82\xa2id\xa2c1\xa2se\xa0",
			"\x82\xa2te\x80\xa2id\xaf123456789012345",
		}, "\xa2ev"),
		amplifiers(size, []string{"\x83\xa2te\x80\xa2en\x80\xa1s\x01"}, "\xa2cp\x81\xa2cl"),
	)
}

func frameAmplifiers(size int) [][]byte {
	return slices.Concat(
		amplifiers(size, smallest, "\xa2ru\x81\xa2en", "\xa2ne", "\xa2be"),
		amplifiers(size, []string{"\x83\xa2de\x80\xa1m\x80\xa1r\xa1a"}, "\xa2de", "\xa2ma"),
		amplifiers(size, []string{"\x83\xa2re\xa0\xa1c\x01\xa1r\xa1a"}, "\xa2be"),
	)
}

func checkRefusalOfBytes(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, errMalformed) && !errors.Is(err, ErrNewerFormat) {
		t.Fatalf("the error %q is of no known kind", err)
	}
}

// useEntry opens raw and, if that succeeds, does with it what a reader would.
func useEntry(t *testing.T, raw []byte) {
	t.Helper()
	s, err := Open(raw)
	if err != nil {
		checkRefusalOfBytes(t, err)
		return
	}
	checkSummary(t, &s.Entry)
	if !ValidRuntime(s.Runtime) || s.Mark().IsZero() {
		t.Fatalf("opened an entry of %q at %v", s.Runtime, s.Mark())
	}
	for _, event := range s.Events {
		if shown := s.LogEvent(event); shown.Stamp == 0 || shown.Stamp > maxStamp || event.Weight() <= 0 {
			t.Fatalf("opened the event %+v", event)
		}
	}
}

// useFrame reads data as a frame with its reports, and as a report.
func useFrame(t *testing.T, data []byte) {
	t.Helper()
	reports := [][]byte{data}
	if frame, err := DecodeFrame(data); err != nil {
		checkRefusalOfBytes(t, err)
	} else {
		for _, beat := range frame.Beats {
			reports = append(reports, beat.Report)
		}
		// A relay sends on what it read.
		if _, err := Unmarshal(frame.Encode(), new(Frame)); err != nil {
			t.Fatalf("the frame %+v cannot be relayed: %v", frame, err)
		}
	}
	for _, encoded := range reports {
		if report, err := DecodeReport(encoded); err != nil {
			checkRefusalOfBytes(t, err)
		} else if !validPositions(report.Marks) {
			t.Fatalf("read the report %+v", report)
		}
	}
}

func useInvite(t *testing.T, token string) {
	t.Helper()
	invite, err := ParseInvite(token)
	if err != nil {
		checkRefusalOfBytes(t, err)
		return
	}
	if again, err := ParseInvite(invite.Token()); err != nil || again.Secret != invite.Secret || again.Inviter != invite.Inviter {
		t.Fatalf("%+v is read again as %+v, %v", invite, again, err)
	}
}

// fuzzEntry takes data as an entry and as the body of one, which spares the
// fuzzer keeping two lengths in step.
func fuzzEntry(t *testing.T, data []byte) {
	t.Helper()
	for _, raw := range [][]byte{data, enveloped(data)} {
		checkAllocation(t, len(raw), func() { _, _ = Open(raw) })
		useEntry(t, raw)
		checkSkim(t, raw)
	}
}

// checkSkim checks that skimming finds the same chain and summary as reading in full.
func checkSkim(t *testing.T, raw []byte) {
	t.Helper()
	skimmed, skimErr := open(raw, math.MaxUint64)
	whole, err := Open(raw)
	if err == nil && (skimErr != nil || skimmed.Mark() != whole.Mark() || skimmed.Prev != whole.Prev || skimmed.Base != whole.Base) {
		t.Fatalf("%+v is skimmed as %+v, %v", whole, skimmed, skimErr)
	}
	if err == nil && bytes.Equal(whole.body, Marshal(&whole.Entry)) && skimmed.Summary() != whole.Summary() {
		t.Fatalf("%q is skimmed as %q", whole.Summary(), skimmed.Summary())
	}
}

func fuzzFrame(t *testing.T, data []byte) {
	t.Helper()
	checkAllocation(t, len(data), func() { _, _ = DecodeReport(data) })
	checkAllocation(t, len(data), func() {
		if frame, err := DecodeFrame(data); err == nil {
			for _, beat := range frame.Beats {
				if _, err := DecodeReport(beat.Report); err != nil {
					return // an error's text is not in proportion to anything
				}
			}
		}
	})
	useFrame(t, data)
}

func FuzzEntry(f *testing.F) {
	for _, entry := range []Entry{sampleEvents(), sampleCheckpoint()} {
		f.Add(Seal(entry, sampleSigner).Raw)
		f.Add(Marshal(&entry))
	}
	for _, body := range entryAmplifiers(1000) {
		f.Add(body)
	}
	f.Fuzz(fuzzEntry)
}

func FuzzFrame(f *testing.F) {
	for _, frame := range sampleFrames() {
		f.Add(frame.Encode())
	}
	f.Add(Marshal(sampleReport()))
	// Each report has spare bytes of its own.
	for _, report := range amplifiers(240, []string{"\xa0", "\x83\xa2de\x80\xa1m\x80\xa1r\xa1a"}, "\xa2ne", "\xa2ma") {
		f.Add((&Frame{Beats: slices.Repeat(List[Beat]{{Runtime: "a", Report: report}}, 20)}).Encode())
	}
	for _, data := range frameAmplifiers(1000) {
		f.Add(data)
	}
	f.Fuzz(fuzzFrame)
}

func FuzzInvite(f *testing.F) {
	f.Add([]byte(sampleInvite().Token()))
	f.Add(Marshal(sampleInvite()))
	f.Add(Marshal(&Invite{Secret: sampleSecret, Inviter: "laptop", Seed: make([]byte, 32), Certificates: [][]byte{{1}, {2}}}))
	f.Add(slices.Repeat([]byte("a "), maxInviteBytes/2))
	for _, data := range amplifiers(6000, smallest, "\xa1a") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// The fuzzer would never get past the checksum by itself.
		for _, token := range []string{string(data), tokenOf(data)} {
			checkAllocation(t, len(token), func() { _, _ = ParseInvite(token) })
			useInvite(t, token)
		}
	})
}

// The fuzzers work best on short input, where the slack hides much.
func TestLongAmplifiersStayWithinTheBound(t *testing.T) {
	const size = 64 << 10
	for _, body := range entryAmplifiers(size) {
		raw := enveloped(body)
		checkAllocation(t, len(raw), func() { _, _ = Open(raw) })
	}
	for _, data := range frameAmplifiers(size) {
		checkAllocation(t, len(data), func() { _, _ = DecodeFrame(data) })
		checkAllocation(t, len(data), func() { _, _ = DecodeReport(data) })
	}
}
