package link

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"time"

	"github.com/meshd/meshd/proto"
)

var errForeignCertificate = proto.Errorf(proto.MeshMismatch,
	"the other side's certificate is not of this mesh; check the address, or join with an invite from that runtime")

// ServerTLS returns the configuration of a peer port. It admits only clients
// that know the secret; their certificate's common name is their runtime.
func ServerTLS(secret proto.Secret) (*tls.Config, error) {
	return meshTLS(secret, "meshd")
}

// meshTLS serves either end. Both prove that they hold one key, derived from the
// secret, so expiry dates and host names are not checked.
func meshTLS(secret proto.Secret, commonName string) (*tls.Config, error) {
	seed := secret.Derive("link tls")
	private := ed25519.NewKeyFromSeed(seed[:])
	public := ed25519.PublicKey(private[ed25519.SeedSize:])
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: commonName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:     x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, fmt.Errorf("making the mesh certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection pins the key instead.
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errForeignCertificate
			}
			return nil
		},
	}, nil
}
