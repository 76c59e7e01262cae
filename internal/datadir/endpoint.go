package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrNotRunning is wrapped by the error of [ReadEndpoint] when no sidecar
// answers for the directory, or none does yet.
var ErrNotRunning = errors.New("no sidecar is running")

// Endpoint tells commands how to reach the sidecar that holds a directory.
type Endpoint struct {
	// URL is the local NATS port, and Token what it asks of clients.
	URL   string `json:"url"`
	Token string `json:"token,omitempty"`
	// HTTP is where the HTTP API listens, if it does.
	HTTP string `json:"http,omitempty"`
	PID  int    `json:"pid"`
	// Advertise and Hubs are what an invite tells others to dial.
	Advertise []string `json:"advertise,omitempty"`
	Hubs      []string `json:"hubs,omitempty"`
	// Restartable is set by a sidecar that stores its flags, and can be told to
	// stop without leaving the mesh. The first release could do neither.
	Restartable bool `json:"restartable,omitempty"`
	// Ephemeral is set if the runtime leaves the mesh when it stops.
	Ephemeral bool `json:"ephemeral,omitempty"`
}

// SaveEndpoint publishes endpoint until [Dir.RemoveEndpoint] or [Dir.Close].
func (d *Dir) SaveEndpoint(endpoint Endpoint) error {
	data, err := json.MarshalIndent(endpoint, "", "  ")
	if err != nil {
		return err
	}
	if err := d.change(leftFile, remove); err != nil {
		return err
	}
	// The file means nothing once this process is gone, so it needs no sync.
	return replace(d.file(endpointFile), append(data, '\n'), func(*os.File) error { return nil })
}

// RemoveEndpoint withdraws the endpoint. A sidecar calls it before it gives up
// its port, which another may then take.
func (d *Dir) RemoveEndpoint() error { return d.change(endpointFile, remove) }

// RecordLeft notes that the runtime has left the mesh, and that no member is
// still to hear of it. The next [Dir.SaveEndpoint] removes the note.
func (d *Dir) RecordLeft() error {
	return d.change(leftFile, func(path string) error { return os.WriteFile(path, nil, fileMode) })
}

// Left reports whether the last sidecar at path called [Dir.RecordLeft].
func Left(path string) bool {
	_, err := os.Lstat(filepath.Join(path, leftFile))
	return err == nil
}

// ReadEndpoint returns the endpoint of the sidecar that holds the directory at
// path. A file that a killed sidecar left, or that was copied along with the
// directory, does not count: its port may be another sidecar's.
func ReadEndpoint(path string) (Endpoint, error) {
	// The lock is tested first. Whoever holds it has removed any older file.
	switch running, err := probeLock(path); {
	case errors.Is(err, fs.ErrPermission):
		return Endpoint{}, err
	case !running:
		return Endpoint{}, fmt.Errorf("%w on %s; start one with `meshd serve`", ErrNotRunning, path)
	}
	file := filepath.Join(path, endpointFile)
	data, err := readFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return Endpoint{}, fmt.Errorf("%w on %s, but one is starting or stopping; try again", ErrNotRunning, path)
	}
	if err != nil {
		return Endpoint{}, err
	}
	var endpoint Endpoint
	if json.Unmarshal(data, &endpoint) != nil || endpoint.URL == "" {
		return Endpoint{}, fmt.Errorf("%s is %w; restart the sidecar", file, ErrDamaged)
	}
	return endpoint, nil
}
