//go:build linux

package powerloss

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// replies begins the subject of each answer. The rest is its number, which finds it in the trace.
const replies = "_INBOX.powerloss."

// facts says how claims and messages read, by their ids. A message that is owed no more reads as "".
type facts map[string]string

// recording is a sidecar's life under strace. Its client makes one request at a time.
type recording struct {
	t     *testing.T
	alpha *harness.Sidecar
	trace string
	conn  *nats.Conn

	// answers has what each answer promised, and answeredAt the line at which it began to be sent.
	answers    []facts
	answeredAt []int
	// uncut is how many answers only prepare for what is to be tested.
	uncut int
	calls []call
}

func record(t *testing.T, workload func(*recording), flags ...string) *recording {
	needStrace(t)
	r := &recording{t: t, alpha: harness.New(t, "alpha", flags...), trace: filepath.Join(t.TempDir(), "trace")}
	home, err := filepath.EvalSymlinks(r.alpha.Home)
	must(t, err)
	r.alpha.Home, r.alpha.Dir = home, filepath.Join(home, "data")
	r.start()
	workload(r)
	r.alpha.Stop()

	r.calls, err = readTrace(r.trace)
	must(t, err)
	r.findAnswers()
	r.compareWithDirectory()
	r.moveToEarlierBoot()
	return r
}

func (r *recording) start() {
	script := filepath.Join(r.t.TempDir(), "meshd")
	// A file that this process wrote could still be open in a child that another test is starting, and would not run.
	harness.Run(r.t, harness.Command(r.alpha.Home, "sh", "-c", `printf %s "$1" > "$0" && chmod +x "$0"`,
		script, straceCommand(r.trace, harness.Binary(r.t)))).Want(r.t, 0)
	r.alpha.Use(script).Start()
	r.alpha.Use(harness.Binary(r.t))
	conn, err := nats.Connect(r.alpha.Endpoint().URL, nats.NoReconnect(), nats.Timeout(harness.Patience))
	must(r.t, err)
	r.conn = conn
	r.t.Cleanup(conn.Close)
}

// kill stops every thread first. The trace would not say whether a call that a kill cut short took effect.
func (r *recording) kill() {
	r.alpha.Process().Signal(syscall.SIGSTOP)
	harness.Eventually(r.t, "every thread has stopped", func() error {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", r.alpha.Process().PID()))
		must(r.t, err)
		trace, err := os.ReadFile(r.trace)
		must(r.t, err)
		if stopped := strings.Count(string(trace), "--- stopped by SIGSTOP ---"); stopped < len(threads) {
			return fmt.Errorf("%d of %d have", stopped, len(threads))
		}
		return nil
	})
	r.alpha.Kill()
}

// ask sends a request that must succeed. The caller adds what the answer promises to the facts.
func ask[R any](r *recording, req proto.Request) (reply R, promised facts) {
	r.t.Helper()
	body, err := json.Marshal(req)
	must(r.t, err)
	inbox, err := r.conn.SubscribeSync(fmt.Sprint(replies, len(r.answers)))
	must(r.t, err)
	must(r.t, r.conn.PublishRequest(req.Subject(), inbox.Subject, body))
	answer, err := inbox.NextMsg(harness.Patience)
	must(r.t, err)
	if answer.Header.Get("Nats-Service-Error-Code") != "" {
		r.t.Fatalf("%s was refused: %s", req.Subject(), answer.Data)
	}
	must(r.t, json.Unmarshal(answer.Data, &reply))
	promised = facts{}
	r.answers = append(r.answers, promised)
	return reply, promised
}

// confirmed notes what alpha has acked to a peer. The link is encrypted, so the answer
// to a read stands in for that ack in the trace.
func (r *recording) confirmed(acked facts) {
	_, promised := ask[proto.StateReply](r, &proto.StateRequest{Limit: 1})
	maps.Copy(promised, acked)
}

func (r *recording) findAnswers() {
	for _, c := range r.calls {
		next := fmt.Sprint("MSG ", replies, len(r.answeredAt), " ")
		if strings.HasPrefix(c.args[0].data, "socket:") && strings.Contains(c.args[1].data, next) {
			r.answeredAt = append(r.answeredAt, c.began)
		}
	}
	if len(r.answeredAt) != len(r.answers) {
		r.t.Fatalf("the trace has %d of %d answers", len(r.answeredAt), len(r.answers))
	}
}

// promisedBy returns what had been answered before a line, and what the request
// that was then under way may have made of it.
func (r *recording) promisedBy(line int) (answered, underWay facts) {
	n, _ := slices.BinarySearch(r.answeredAt, line)
	answered = facts{}
	for _, promised := range r.answers[:n] {
		maps.Copy(answered, promised)
	}
	if n < len(r.answers) {
		underWay = r.answers[n]
	}
	return answered, underWay
}

// cutPoint is the last moment before a sync returns, or the end of the trace. No other
// moment is worse: since the sync before, answers and unsynced changes have only been added.
type cutPoint struct {
	disk *disk
	// line is that of the sync, and since that of the one before.
	line, since int
	syncing     string
	// pending are the changes that the sync is to make durable.
	pending []change
}

// cutPoints replays the trace. A point's disk is good until the next is yielded.
func (r *recording) cutPoints(yield func(cutPoint) bool) {
	p, first := cutPoint{disk: newDisk(r.alpha.Home)}, 0
	if r.uncut > 0 {
		first = r.answeredAt[r.uncut-1]
	}
	for _, c := range r.calls {
		must(r.t, p.disk.apply(c))
		if p.line = c.ended; !p.disk.syncs(c) {
			continue
		}
		p.pending = p.disk.file(c.args[0]).unsynced
		if p.syncing = strings.TrimPrefix(c.args[0].data, r.alpha.Home); p.line > first && !yield(p) {
			return
		}
		p.disk.sync(c)
		p.since = p.line
	}
	p.line, p.syncing, p.pending = p.line+1, "nothing", nil
	yield(p)
}

func (r *recording) countCutPoints() (n int) {
	for range r.cutPoints {
		n++
	}
	return n
}

// compareWithDirectory shows that the disk has missed no change, and misread none.
func (r *recording) compareWithDirectory() {
	d := newDisk(r.alpha.Home)
	for _, c := range r.calls {
		must(r.t, d.apply(c))
	}
	replayed, actual := d.cut(keepAll).files, harness.Files(r.t, r.alpha.Home)
	for path, data := range actual {
		if got, there := replayed[path]; !there || string(got) != data {
			r.t.Fatalf("the trace does not explain the %d bytes of %s; it gives %d", len(data), path, len(got))
		}
	}
	if len(replayed) != len(actual) {
		r.t.Fatalf("the trace leaves %v, and the directory has %v", slices.Sorted(maps.Keys(replayed)), slices.Sorted(maps.Keys(actual)))
	}
}

// moveToEarlierBoot gives the recorded runs another boot id, so that a start finds the machine
// restarted. The id's hash is in each record of the journal's state, which ends in its CRC-32.
func (r *recording) moveToEarlierBoot() {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(r.t, err)
	now, earlier := sha256.Sum256(id), sha256.Sum256([]byte("an earlier boot"))
	moved := false
	for _, c := range r.calls {
		if c.name != "pwrite64" || c.args[0].data != filepath.Join(r.alpha.Dir, "journal", "state") {
			continue
		}
		written := c.args[1].data
		state := []byte(strings.Replace(written[:len(written)-crc32.Size], string(now[:]), string(earlier[:]), 1))
		c.args[1].data = string(binary.LittleEndian.AppendUint32(state, crc32.ChecksumIEEE(state)))
		moved = moved || c.args[1].data != written
	}
	if !moved {
		r.t.Fatal("the sidecar did not record this boot")
	}
}

// mustHave fails the test unless the sidecar made a call on a path that ends so.
func (r *recording) mustHave(what, name, suffix string) {
	r.t.Helper()
	if !slices.ContainsFunc(r.calls, func(c call) bool {
		return strings.HasPrefix(c.name, name) && slices.ContainsFunc(c.args, func(a argument) bool { return strings.HasSuffix(a.data, suffix) })
	}) {
		r.t.Fatalf("the workload did not reach %s: there is no %s of %s", what, name, suffix)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
