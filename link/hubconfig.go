package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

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
