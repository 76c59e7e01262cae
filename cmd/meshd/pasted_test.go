package main

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

func TestVariablesAsFilesAndConsolesSetThem(t *testing.T) {
	t.Parallel()
	variables := map[string]string{
		"MESHD_TOKEN": "\ufeff\"s3cret\"\r\n", "MESHD_HTTP": "“127.0.0.1:8080”", "MESHD_PEER": "a:1, b:2\nc:3,",
		"MESHD_EPHEMERAL": "Yes", "MESHD_RETAIN_BYTES": "'1.5 Gi'", "MESHD_RETAIN_AGE": " 2d\r", "MESHD_ADVERTISE": "None", "MESHD_LISTEN": `""`, "MESHD_HUB": ",",
	}
	f, cmd := newServeFlags(), new(cobra.Command)
	f.addTo(cmd)
	err := f.readVariables(cmd, func(name string) (string, bool) { value, set := variables[name]; return value, set })
	want := datadir.Flags{
		"token": "s3cret", "http": "127.0.0.1:8080", "peer": "a:1,b:2,c:3",
		"ephemeral": "true", "retain-bytes": "1536MiB", "retain-age": "48h0m0s", "advertise": "none",
	}
	if err != nil || !reflect.DeepEqual(f.given, want) || f.empty["listen"] != "MESHD_LISTEN" {
		t.Fatalf("got %v with the empty %v and error %v, want %v", f.given, f.empty, err, want)
	}
}

func TestEveryFlagOfServeIsStoredOrKnownNotToBe(t *testing.T) {
	t.Parallel()
	want := append([]string{"detach", "name", "join", "hub", "hub-creds", "hub-ca", "hub-cert", "hub-key"}, storedFlags...)
	serveCommand(new(app)).Flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(want, flag.Name) {
			t.Errorf("a restart would drop --%s", flag.Name)
		}
	})
}

func TestAnInviteAsItIsSaved(t *testing.T) {
	t.Parallel()
	want := &proto.Invite{Secret: proto.Secret{1}, Inviter: "alpha", Addresses: []string{"a:1"}}
	token := want.Token()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(token + "\r\n")
	for _, text := range []string{wide, "`" + token + "`\n", "“" + token[:30] + "\r\n  " + token[30:] + "”"} {
		path := filepath.Join(t.TempDir(), "invite")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := new(app).readInvite("@" + path); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q reads as %+v with error %v", text, got, err)
		}
	}
}

// failingDialer fails as the system does in a sandbox, and opens no socket.
type failingDialer syscall.Errno

func (d failingDialer) Dial(network, _ string) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.Errno(d))}
}

func TestNoAdviceToStartASidecarThatCannotBeReached(t *testing.T) {
	t.Parallel()
	const url = "nats://127.0.0.1:1"
	dial := func(errno syscall.Errno) error {
		_, err := location{url: url}.connect(func(o *nats.Options) { o.CustomDialer = failingDialer(errno) })
		return err
	}
	refused := dial(syscall.ECONNREFUSED)
	if !errors.Is(refused, client.ErrNoSidecar) {
		t.Fatalf("a closed port gives %v", refused)
	}
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = dir.Close() }()
	if err := dir.SaveEndpoint(datadir.Endpoint{URL: url}); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{
		dial(syscall.EPERM), dial(syscall.EACCES),
		endpointError(t.TempDir(), &fs.PathError{Op: "open", Path: "running.lock", Err: syscall.EACCES}),
		location{url: url, dir: dir.Path()}.connectError(refused),
	} {
		if text := new(app).explain(err); strings.Contains(text, "meshd serve") || !strings.Contains(text, "sandbox") {
			t.Errorf("the user reads: %s", text)
		}
	}
}
