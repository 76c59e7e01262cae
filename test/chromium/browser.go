// Package chromium drives a headless Chromium for tests and benchmarks.
//
// It speaks the few commands of the DevTools protocol that they need, over a pipe. It
// opens no port, and knows nothing of meshd.
package chromium

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"time"
)

// patience bounds each command. It is there to end a hang, and no measure of speed.
const patience = 90 * time.Second

// ErrMissing means that this machine has no browser that can be driven.
var ErrMissing = errors.New("there is no Chromium to drive")

// Browser is one Chromium process. It is safe for concurrent use.
type Browser struct {
	process  *exec.Cmd
	commands *os.File
	// ended is closed once the browser's side of the pipe is.
	ended chan struct{}
	log   string

	sending sync.Mutex
	mu      sync.Mutex
	lastID  int
	waiting map[int]chan message
	tabs    map[string]*Tab
}

// message is a command, its result or an event.
type message struct {
	ID      int             `json:"id,omitempty"`
	Session string          `json:"sessionId,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   json.RawMessage `json:"error,omitempty"`
}

// params are the arguments of a command.
type params map[string]any

func find() (string, error) {
	if runtime.GOOS == "windows" {
		return "", fmt.Errorf("%w: its pipe needs Unix", ErrMissing)
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: put chromium on PATH, as `apt-get install chromium` does", ErrMissing)
}

// Start starts a browser that keeps its files in dir. It ends with this process at the latest.
func Start(dir string) (*Browser, error) {
	program, err := find()
	if err != nil {
		return nil, err
	}
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + filepath.Join(dir, "profile"),
		"--disable-gpu", "--disable-dev-shm-usage", "--disable-extensions", "--no-first-run", "--hide-scrollbars",
		// Nothing leaves this machine.
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It does not start as root otherwise.
	}
	b := &Browser{
		process: exec.CommandContext(context.Background(), program, args...), log: filepath.Join(dir, "chromium.log"),
		ended: make(chan struct{}), waiting: map[int]chan message{}, tabs: map[string]*Tab{},
	}
	log, errLog := os.Create(b.log)
	theirCommands, commands, errCommands := os.Pipe()
	replies, theirReplies, errReplies := os.Pipe()
	if err = errors.Join(errLog, errCommands, errReplies); err == nil {
		b.commands, b.process.Stderr, b.process.ExtraFiles = commands, log, []*os.File{theirCommands, theirReplies}
		err = b.process.Start()
	}
	if err := errors.Join(err, log.Close(), theirCommands.Close(), theirReplies.Close()); err != nil {
		return nil, err
	}
	go b.read(replies)
	return b, nil
}

// Close ends the browser, which exits when its pipe closes.
func (b *Browser) Close() {
	_ = b.commands.Close()
	kill := time.AfterFunc(10*time.Second, func() { _ = b.process.Process.Kill() })
	defer kill.Stop()
	_ = b.process.Wait()
}

func (b *Browser) read(replies *os.File) {
	defer close(b.ended)
	defer func() { _ = replies.Close() }()
	for lines := bufio.NewReader(replies); ; {
		line, err := lines.ReadBytes(0)
		var m message
		if err != nil || json.Unmarshal(bytes.TrimSuffix(line, []byte{0}), &m) != nil {
			return
		}
		b.mu.Lock()
		caller, tab := b.waiting[m.ID], b.tabs[m.Session]
		b.mu.Unlock()
		if caller != nil {
			caller <- m
		} else if tab != nil {
			tab.note(m)
		}
	}
}

// call sends a command to a tab's session, or to the browser, and decodes its result unless that is nil.
func (b *Browser) call(session, method string, with params, result any) error {
	answer := make(chan message, 1)
	b.mu.Lock()
	b.lastID++
	id := b.lastID
	b.waiting[id] = answer
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.waiting, id)
	}()

	command, err := json.Marshal(struct {
		message
		Params params `json:"params,omitempty"`
	}{message{ID: id, Session: session, Method: method}, with})
	if err != nil {
		return err
	}
	b.sending.Lock()
	_, _ = b.commands.Write(append(command, 0)) // This fails only if the browser has ended, which is reported below.
	b.sending.Unlock()

	select {
	case m := <-answer:
		if m.Error != nil {
			return fmt.Errorf("%s: %s", method, m.Error)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(m.Result, result)
	case <-b.ended:
		log, _ := os.ReadFile(b.log)
		return fmt.Errorf("%s: the browser has ended:\n%s", method, log[max(0, len(log)-2000):])
	case <-time.After(patience):
		return fmt.Errorf("%s: no answer within %s", method, patience)
	}
}
