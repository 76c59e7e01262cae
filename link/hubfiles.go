package link

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/proto"
)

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
