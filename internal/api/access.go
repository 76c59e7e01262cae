package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/meshd/meshd/proto"
)

// checkOrigin refuses web pages, and without a token other machines. The API
// serves no page, so a request that a page made is never from its own origin.
func (h *handler) checkOrigin(r *http.Request) *proto.Error {
	site := r.Header.Get("Sec-Fetch-Site")
	if len(r.Header.Values("Origin")) > 0 || site != "" && site != "none" {
		return proto.Errorf(proto.Unauthorized, "a web page may not call the sidecar; call it from a program, with no Origin header")
	}
	if h.Token != "" {
		return nil
	}
	if from, err := netip.ParseAddrPort(r.RemoteAddr); err != nil || !from.Addr().IsLoopback() {
		return proto.Errorf(proto.Unauthorized, "only this machine may call the sidecar; start it with --token to serve others")
	}
	if !isFixedHost(r.Host) {
		return proto.Errorf(proto.Unauthorized, "the host %.80q is not served; use localhost or an IP address, or start the sidecar with --token", r.Host)
	}
	return nil
}

// isFixedHost reports whether host is localhost or an IP address. A web page could
// point any other name at this machine, and then read the API as its own origin.
func isFixedHost(host string) bool {
	name := strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")
	_, err := netip.ParseAddr(name)
	return err == nil || strings.EqualFold(name, "localhost")
}

// hasToken compares digests, so that the time taken hides the length too.
func (h *handler) hasToken(r *http.Request) bool {
	if h.Token == "" {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(h.Token))
	return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
