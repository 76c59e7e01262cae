package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/proto"
)

// hubConfig is how to connect to the hub.
type hubConfig struct {
	urls string
	// shown is urls without credentials: all that may be logged or listed.
	shown   string
	options []nats.Option
	// secure is set if a URL or a file asks for TLS.
	secure, websocket bool
}

// readHubConfig checks the URLs and files. It returns nil if there is no hub.
func readHubConfig(cfg *Config) (*hubConfig, error) {
	h := new(hubConfig)
	if err := h.setURLs(cfg.Hubs); err != nil || h.urls == "" {
		return nil, err
	}
	if (cfg.HubCert == "") != (cfg.HubKey == "") {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "hub", "give both --hub-cert and --hub-key, or neither")
	}
	if err := h.setFiles(cfg); err != nil {
		cause := err.Error()
		if refused, ok := errors.AsType[*proto.Error](err); ok {
			cause = refused.Message
		}
		return nil, proto.FieldErrorf(proto.InvalidRequest, "hub",
			"%s; check --hub-creds, --hub-ca, --hub-cert and --hub-key, or forget the stored ones with --hub none", cause)
	}
	return h, nil
}

func (h *hubConfig) setURLs(lists []string) error {
	var urls, shown []string
	for text := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		// Neither the text nor the parser's error is quoted: both may hold a
		// password. One with a bare slash in it would pass for host and path.
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) ||
			u.User == nil && strings.Contains(text, "@") {
			return proto.FieldErrorf(proto.InvalidRequest, "hub",
				"URL %d is not valid; write nats://host:port or tls://host:port, and percent-encode a password", len(urls)+1)
		}
		urls, shown = append(urls, text), append(shown, u.Scheme+"://"+u.Host)
		websocket := u.Scheme == "ws" || u.Scheme == "wss"
		if len(urls) > 1 && websocket != h.websocket {
			return proto.FieldErrorf(proto.InvalidRequest, "hub",
				"%s and %s cannot be mixed; give only ws:// and wss:// URLs, or only nats:// and tls:// ones", shown[0], shown[len(shown)-1])
		}
		h.websocket, h.secure = websocket, h.secure || u.Scheme == "tls" || u.Scheme == "wss"
	}
	h.urls, h.shown = strings.Join(urls, ","), strings.Join(shown, ",")
	return nil
}

func (h *hubConfig) setFiles(cfg *Config) error {
	if cfg.HubCreds != "" {
		// What it holds is judged at each attempt, and doctor reports it.
		if _, err := readText(cfg.HubCreds); err != nil {
			return err
		}
		h.options = append(h.options, credsFile(cfg.HubCreds).option)
	}
	var (
		certificate nats.TLSCertHandler
		authorities nats.RootCAsHandler
	)
	if cfg.HubCert != "" {
		certificate = func() (tls.Certificate, error) { return readCertificate(cfg.HubCert, cfg.HubKey) }
	}
	if cfg.HubCA != "" {
		authorities = func() (*x509.CertPool, error) { return readAuthorities(cfg.HubCA) }
	}
	if certificate == nil && authorities == nil {
		return nil
	}
	option := nats.ClientTLSConfig(certificate, authorities)
	h.options, h.secure = append(h.options, option), true
	// The option reads its files, so a bad one stops the start.
	return option(new(nats.Options))
}

// maxFileBytes is enough for a bundle of all public authorities.
const maxFileBytes = 4 << 20

// readText returns a file without its byte order mark, and without the spaces
// that editors and pasting leave around its lines.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes), unicode.BOMOverride(transform.Nop)))
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		text.WriteString(strings.TrimSpace(line) + "\n")
	}
	return text.String(), err
}

// credsFile holds a user's NKey seed, with or without a JWT. Like the other files
// it is read for each connection, so that it can be replaced while the sidecar runs.
type credsFile string

func (path credsFile) read() (jwt string, key nkeys.KeyPair, err error) {
	text, err := readText(string(path))
	if err != nil {
		return "", nil, proto.Errorf(proto.Unauthorized, "the file of --hub-creds cannot be read: %v", err)
	}
	for word := range strings.FieldsSeq(text) {
		if strings.HasPrefix(word, "eyJ") { // Every JWT begins so.
			jwt = word
		} else if found, err := nkeys.ParseDecoratedUserNKey([]byte(word)); err == nil {
			key = found
		}
	}
	if key == nil {
		return "", nil, proto.Errorf(proto.Unauthorized,
			"%s, the file of --hub-creds, holds no whole user seed (a line that begins with SU); save the user's .creds or .nk file there", path)
	}
	return jwt, key, nil
}

// option logs in with the JWT, or without one as the seed's public key.
func (path credsFile) option(o *nats.Options) error {
	jwt, key, err := path.read()
	switch {
	case err != nil:
		return err
	case jwt != "":
		return nats.UserJWT(path.jwt, path.sign)(o)
	}
	public, err := key.PublicKey()
	if err != nil {
		return err
	}
	return nats.Nkey(public, key.Sign)(o)
}

func (path credsFile) jwt() (string, error) {
	jwt, _, err := path.read()
	return jwt, err
}

func (path credsFile) sign(challenge []byte) ([]byte, error) {
	_, key, err := path.read()
	if err != nil {
		return nil, err
	}
	return key.Sign(challenge)
}

func readAuthorities(path string) (*x509.CertPool, error) {
	text, err := readText(path)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM([]byte(text)) {
		err = fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	if err != nil {
		return nil, proto.Errorf(proto.HubUntrusted, "the file of --hub-ca cannot be used: %v", err)
	}
	return pool, nil
}

func readCertificate(certPath, keyPath string) (pair tls.Certificate, err error) {
	var cert, key string
	if cert, err = readText(certPath); err == nil {
		key, err = readText(keyPath)
	}
	if err == nil {
		pair, err = tls.X509KeyPair([]byte(cert), []byte(key))
	}
	if err != nil {
		return pair, proto.Errorf(proto.Unauthorized, "the files of --hub-cert and --hub-key cannot be used: %v", err)
	}
	return pair, nil
}
