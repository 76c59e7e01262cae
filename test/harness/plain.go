package harness

import (
	"os"
	"sync"
)

var plainOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return buildMeshd(root, "meshd-plain")
})

// WithoutRace makes the sidecar's later runs do without the race detector, for
// a test whose bulk it would slow several times over. It returns s.
func (s *Sidecar) WithoutRace() *Sidecar {
	s.t.Helper()
	if !testsHaveRace() || os.Getenv("MESHD_TEST_RACE") == "0" || os.Getenv("MESHD_TEST_BINARY") != "" {
		return s
	}
	var err error
	if s.binary, err = plainOnce(); err != nil {
		s.t.Fatal(err)
	}
	return s
}
