package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// stage is what a stream is about to become. While its file exists, every
// start discards the stream and builds it from the file.
type stage struct {
	entries []*proto.Sealed
	// own is set if the entries were this runtime's own when they were staged.
	own bool
	// retires names the own journals of earlier identities, whose streams are to be removed.
	retires []string
}

type storedStage struct {
	Version int      `msgpack:"v"`
	Own     bool     `msgpack:"o"`
	Retires []string `msgpack:"r"`
	Entries [][]byte `msgpack:"e"`
}

const stageVersion = 1

func (c *Config) stageDir() string { return filepath.Join(c.Dir, "staged") }

// stagePath has a prefix because Windows reserves some names that a runtime may have.
func (c *Config) stagePath(runtime string) string {
	return filepath.Join(c.stageDir(), streamName(runtime))
}

func (s *stage) write(path string) error {
	stored := storedStage{Version: stageVersion, Own: s.own, Retires: s.retires}
	for _, e := range s.entries {
		stored.Entries = append(stored.Entries, e.Raw)
	}
	if err := datadir.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return datadir.WriteFile(path, proto.Marshal(&stored))
}

// readStage returns nil if nothing is staged, and a *DamageError if what is staged
// does not verify.
func (c *Config) readStage(runtime string) (*stage, error) {
	path := c.stagePath(runtime)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, datadir.IgnoreMissing(err)
	}
	s, err := decodeStage(data, runtime, c.Signer)
	switch {
	case errors.Is(err, proto.ErrNewerFormat):
		return nil, fmt.Errorf("%s: %w", path, err)
	case err != nil:
		return nil, damaged(runtime, 1, "its replacement in %s does not verify (%v)", path, err)
	}
	return s, nil
}

func decodeStage(data []byte, runtime string, signer proto.Signer) (*stage, error) {
	var stored storedStage
	if _, err := proto.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	if stored.Version > stageVersion {
		return nil, proto.ErrNewerFormat
	}
	for _, name := range stored.Retires {
		if !proto.ValidRuntime(name) {
			return nil, fmt.Errorf("%.40q is no runtime", name)
		}
	}
	s := &stage{own: stored.Own, retires: stored.Retires}
	for _, raw := range stored.Entries {
		e, err := proto.Open(raw)
		if err != nil {
			return nil, err
		}
		s.entries = append(s.entries, e)
	}
	if err := checkWhole(runtime, s.entries); err != nil {
		return nil, err
	}
	if !last(s.entries).Verify(signer) {
		return nil, errors.New("the last entry's signature is wrong")
	}
	return s, nil
}
