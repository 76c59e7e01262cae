package link_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"golang.org/x/text/encoding/unicode"

	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAPasswordInAHubURLIsUsedAndNeverShown(t *testing.T) {
	only := func(subject string) *server.Permissions {
		allow := &server.SubjectPermission{Allow: []string{subject}}
		return &server.Permissions{Publish: allow, Subscribe: allow}
	}
	hub := startHub(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "mesh", Password: "hunter2", Permissions: only("meshd.>")},
			{Username: "other", Password: "hunter2", Permissions: only("other.>")},
		}
	})
	as := func(user string) option { return onHub("nats://" + user + "@" + hub.Addr().String()) }
	all := startAll(t, []string{"a", "b"}, as("mesh:hunter2"))
	wrong, denied := start(t, "wrong", as("mesh:hunter22")), start(t, "denied", as("other:hunter2"))
	wrong.awaitRow(proto.LinkRejected, proto.Unauthorized)
	if row := denied.awaitRow(proto.LinkRejected, proto.Unauthorized); !strings.Contains(row.Error, "meshd.>") {
		t.Errorf("the error does not name the subjects: %+v", row)
	}
	for _, r := range append(all, wrong, denied) {
		if shown := fmt.Sprint(r.Links()) + r.logged(); strings.Contains(shown, "hunter2") || !strings.Contains(shown, hub.Addr().String()) {
			t.Errorf("%s shows %s", r.name, shown)
		}
	}
}

func TestBadHubSettingsStopTheStart(t *testing.T) {
	missing, hubs := filepath.Join(t.TempDir(), "missing"), []string{"127.0.0.1:1"}
	for _, cfg := range []link.Config{
		{Hubs: []string{"nats://user:hunter2%zz@127.0.0.1:1"}},
		{Hubs: []string{"nats://hunter2/x@127.0.0.1:1"}},
		{Hubs: []string{"http://hunter2@127.0.0.1:1"}},
		{Hubs: []string{"nats://hunter2@127.0.0.1:1", "ws://127.0.0.1:1"}},
		{Hubs: []string{"wss://127.0.0.1:1,127.0.0.1:1"}},
		{Hubs: hubs, HubCreds: missing},
		{Hubs: hubs, HubCA: writeFile(t, []byte("hunter2"))},
		{Hubs: hubs, HubCA: missing},
		{Hubs: hubs, HubCert: missing},
		{Hubs: hubs, HubCert: missing, HubKey: missing},
	} {
		m, err := link.Start(cfg)
		if err == nil {
			m.Close()
		}
		if !errors.Is(err, proto.InvalidRequest) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v %q: %v", cfg.Hubs, cfg.HubCreds, err)
		}
	}
}

func TestAHubThatAsksForCreds(t *testing.T) {
	create := func(prefix nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(prefix)
		must(t, err)
		public, err := pair.PublicKey()
		must(t, err)
		return pair, public
	}
	operator, operatorID := create(nkeys.PrefixByteOperator)
	account, accountID := create(nkeys.PrefixByteAccount)
	user, userID := create(nkeys.PrefixByteUser)
	accountJWT, err := jwt.NewAccountClaims(accountID).Encode(operator)
	must(t, err)
	userJWT, err := jwt.NewUserClaims(userID).Encode(account)
	must(t, err)
	seed, err := user.Seed()
	must(t, err)
	creds, err := jwt.FormatUserConfig(userJWT, seed)
	must(t, err)
	resolver := new(server.MemAccResolver)
	must(t, resolver.Store(accountID, accountJWT))
	hub := startHub(t, func(o *server.Options) { o.TrustedKeys, o.AccountResolver = []string{operatorID}, resolver })

	start(t, "without", onHub(hub.ClientURL())).awaitRow(proto.LinkRejected, proto.Unauthorized)
	linkWithEachSaving(t, creds, func(path string) []option { return []option{onHub(hub.ClientURL()), withCreds(path)} })

	// A file that was cut short is named, and mending it is enough.
	path := writeFile(t, creds[:strings.Index(string(creds), string(seed))+20])
	r := start(t, "cut", onHub(hub.ClientURL()), withCreds(path), retrying)
	if row := r.awaitRow(proto.LinkRejected, proto.Unauthorized); !strings.Contains(row.Error, path) || strings.Contains(row.Error, string(seed[:20])) {
		t.Errorf("the link is %+v", row)
	}
	must(t, os.WriteFile(path, creds, 0o600))
	r.awaitRow(proto.LinkReady, "")
}

var retrying = with(func(c *link.Config) { c.Timing.Rejected = time.Second })

func withCreds(path string) option { return with(func(c *link.Config) { c.HubCreds = path }) }

// linkWithEachSaving starts a runtime for each way in which people save a file, and
// waits until all are linked.
func linkWithEachSaving(t *testing.T, file []byte, options func(path string) []option) {
	clean := string(file)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	savings := map[string]string{
		"clean": clean, "unended": strings.TrimSpace(clean), "bom": "\ufeff" + clean, "utf16": utf16,
		"crlf": strings.ReplaceAll(clean, "\n", "\r\n"), "spaces": strings.ReplaceAll(clean, "\n", " \t\n"),
		"indented": "  " + strings.ReplaceAll(clean, "\n", "\n  "),
	}
	var all []*runtime
	for name, text := range savings {
		all = append(all, start(t, name, options(writeFile(t, []byte(text)))...))
	}
	for _, r := range all {
		eventually(t, r.name+" has all its links", func() bool { return len(r.ids()) == len(all)-1 })
	}
}

func TestAHubThatAsksForAnNKey(t *testing.T) {
	user, err := nkeys.CreateUser()
	must(t, err)
	public, err := user.PublicKey()
	must(t, err)
	seed, err := user.Seed()
	must(t, err)
	hub := startHub(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} })
	linkWithEachSaving(t, append(seed, '\n'), func(path string) []option { return []option{onHub(hub.ClientURL()), withCreds(path)} })
}

// selfSigned is a certificate for 127.0.0.1 that is its own authority.
type selfSigned struct {
	pem       []byte
	cert, key string // files
	server    *tls.Config
}

func newSelfSigned(t *testing.T, validFor time.Duration) selfSigned {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(validFor), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	s := selfSigned{pem: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	s.cert, s.key = writeFile(t, s.pem), writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	s.server = &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
	}
	s.server.ClientCAs.AppendCertsFromPEM(s.pem)
	return s
}

func (s selfSigned) startHub(t *testing.T, handshakeFirst bool) *server.Server {
	return startHub(t, func(o *server.Options) {
		o.TLSVerify, o.TLSTimeout, o.TLSConfig, o.TLSHandshakeFirst = true, deadline.Seconds(), s.server, handshakeFirst
	})
}

func withTLS(ca string, own selfSigned) option {
	return with(func(c *link.Config) { c.HubCA, c.HubCert, c.HubKey = ca, own.cert, own.key })
}

func (r *runtime) awaitRejection(code proto.Code, names string) {
	r.t.Helper()
	if row := r.awaitRow(proto.LinkRejected, code); !strings.Contains(row.Error, names) {
		r.t.Errorf("the error of %s does not name %q: %+v", r.name, names, row)
	}
}

func TestAHubWithMutualTLS(t *testing.T) {
	t.Parallel()
	for name, handshakeFirst := range map[string]bool{"greeting first": false, "handshake first": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, other, expired := newSelfSigned(t, time.Hour), newSelfSigned(t, time.Hour), newSelfSigned(t, -time.Hour)
			address := s.startHub(t, handshakeFirst).Addr().String()
			hub := onHub("tls://" + address)
			start(t, "untrusting", hub, withTLS("", s)).awaitRejection(proto.HubUntrusted, "unknown authority")
			start(t, "unwarned", onHub("nats://"+address), watchful).awaitRejection(proto.HubUntrusted, "--hub-ca")
			start(t, "anonymous", hub, withTLS(s.cert, selfSigned{})).awaitRejection(proto.Unauthorized, "--hub-cert")
			start(t, "stranger", hub, withTLS(s.cert, other)).awaitRejection(proto.Unauthorized, "--hub-cert")
			start(t, "late", onHub(expired.startHub(t, handshakeFirst).Addr().String()), withTLS(expired.cert, expired)).awaitRejection(proto.HubUntrusted, "expired")
			linkWithEachSaving(t, s.pem, func(path string) []option { return []option{hub, withTLS(path, selfSigned{cert: path, key: s.key})} })
		})
	}
}

func TestAHubWithoutTLSIsNotUsedWhereTLSIsAskedFor(t *testing.T) {
	start(t, "a", onHub("tls://"+startHub(t, nil).Addr().String())).awaitRejection(proto.HubUntrusted, "does not offer TLS")
}

func TestAHubThatChangesWhileConnected(t *testing.T) {
	t.Parallel()
	s := newSelfSigned(t, time.Hour)
	between := startProxy(t, s.startHub(t, false).Addr().String())
	all := startAll(t, []string{"a", "b"}, onHub(between.address), withTLS(s.cert, s), watchful, retrying)
	replace := func(hub *server.Server) {
		between.lead(hub.Addr().String())
		between.cut()
	}
	replace(newSelfSigned(t, time.Hour).startHub(t, false))
	all[0].awaitRejection(proto.HubUntrusted, "unknown authority")
	for _, handshakeFirst := range []bool{false, true, false} {
		ups := all[0].upCount()
		replace(s.startHub(t, handshakeFirst))
		eventually(t, "the two have linked again", func() bool { return all[0].upCount() > ups })
	}
}
