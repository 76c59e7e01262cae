package jsfile

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/internal/datadir"
)

// written is a stream that the linked server keeps.
type written struct {
	Stream
	t      *testing.T
	store  string
	server *broker.Broker
	conn   *nats.Conn
	js     jetstream.JetStream
}

func (w *written) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// expect names the fact about the server's files that no longer holds.
func (w *written) expect(holds bool, fact string) {
	w.t.Helper()
	if !holds {
		w.t.Fatalf("with nats-server %s it is no longer true that %s; read its filestore.go, and change package jsfile to match", server.VERSION, fact)
	}
}

func (w *written) start() {
	var err error
	w.server, err = broker.Start(broker.Config{StoreDir: w.store, Name: "alpha", NoPorts: true, SyncInterval: time.Second})
	w.must(err)
	w.conn, err = w.server.Connect(broker.Core)
	w.must(err)
	w.js, err = jetstream.New(w.conn)
	w.must(err)
}

func (w *written) stop() {
	if w.server != nil {
		w.server.Close()
	}
	w.server = nil
}

// write stores the bodies, every other one with a header.
func write(t *testing.T, bodies ...[]byte) *written {
	t.Parallel()
	w := &written{t: t, store: t.TempDir()}
	w.Stream = Stream{Dir: filepath.Join(StreamsDir(w.store, "CORE"), "S"), Name: "S", Subject: "journal.s"}
	t.Cleanup(w.stop)
	w.start()
	_, err := w.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: w.Name, Subjects: []string{w.Subject}, AllowAtomicPublish: true})
	w.must(err)
	for i, body := range bodies {
		msg := &nats.Msg{Subject: w.Subject, Data: body}
		if i%2 == 1 {
			msg.Header = nats.Header{"Name": {"value"}}
		}
		_, err := w.js.PublishMsg(t.Context(), msg)
		w.must(err)
	}
	w.expect(w.Exists(), "a stream is kept in jetstream/<account>/streams/<name>")
	return w
}

func (w *written) stream() jetstream.Stream {
	stream, err := w.js.Stream(w.t.Context(), w.Name)
	w.must(err)
	return stream
}

func (w *written) block(index int) *Block {
	b, err := w.ReadBlock(index)
	w.expect(err == nil && len(b.Records) > 0 && b.HoldsOnly(b.Records), "a block is a row of records with the known layout and checksum")
	return b
}

var three = [][]byte{[]byte("one"), []byte("two"), []byte("three")}

func TestTheLinkedServerWritesRecordsAndBlocksAsKnown(t *testing.T) {
	bodies := append(slices.Repeat([][]byte{bytes.Repeat([]byte("x"), 1_000_000)}, 9), three...)
	w := write(t, bodies...)
	w.stop()
	indexes, err := w.Blocks()
	w.expect(err == nil && slices.Equal(indexes, []int{1, 2}), "blocks of about 8 MB are msgs/1.blk, msgs/2.blk and so on")
	records := slices.Concat(w.block(1).Records, w.block(2).Records)
	w.expect(len(records) == len(bodies), "each message is one record")
	for i, r := range records {
		w.expect(r.Seq == uint64(i+1) && bytes.Equal(r.Body, bodies[i]), "a record holds the sequence, and the body after any header")
	}
	_, err = w.SyncAll()
	w.must(err)
}

func TestTheLinkedServerNotesRemovalsAsKnown(t *testing.T) {
	w := write(t, three...)
	w.must(w.stream().DeleteMsg(t.Context(), 2))
	w.stop()
	records := w.block(1).Records
	w.expect(len(records) == 4 && records[3].Seq == 0, "a removal is noted in a record whose sequence has a top bit set")
}

func TestTheLinkedServerChecksItsMetaFileAsKnown(t *testing.T) {
	w := write(t, three...)
	w.stop()
	intact, err := w.MetaIntact()
	w.expect(intact && err == nil, "meta.sum holds the known checksum of meta.inf")

	w.must(os.WriteFile(filepath.Join(w.Dir, "meta.sum"), []byte("0"), 0o600))
	if intact, _ := w.MetaIntact(); intact {
		t.Error("a wrong checksum passes")
	}
	w.start()
	_, err = w.js.Stream(t.Context(), w.Name)
	w.expect(errors.Is(err, jetstream.ErrStreamNotFound), "a stream with a wrong meta.sum is not loaded")
}

func TestTheLinkedServerRebuildsItsIndexAsKnown(t *testing.T) {
	w := write(t, three...)
	w.stop()
	w.expect(datadir.Exists(filepath.Join(w.BlocksDir(), "index.db")), "a stop leaves the index in msgs/index.db")
	b := w.block(1)
	w.must(errors.Join(w.ForgetIndex(), b.KeepOnly(b.Records[:2])))
	w.start()
	state := w.stream().CachedInfo().State
	w.expect(state.Msgs == 2 && state.LastSeq == 2, "without its index a stream is what its blocks hold")
}

func TestTheLinkedServerStagesBatchesAsKnown(t *testing.T) {
	w := write(t)
	_, err := w.conn.RequestMsg(&nats.Msg{Subject: w.Subject, Header: nats.Header{"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"1"}}}, time.Minute)
	w.must(err)
	w.expect(datadir.Exists(filepath.Join(w.Dir, "batches")), "an unfinished batch is kept in batches/")
}
