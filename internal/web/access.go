package web

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// contentPolicy lets the page load its own files and nothing else. With no trusted type
// allowed, the browser also refuses to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard passes on the requests that have the token and come from the page itself.
//
// The token is in the path and not in a cookie, because a browser sends the cookies of
// 127.0.0.1 to every port there, whoever listens on it.
func (s *Server) guard(routes http.Handler) http.Handler {
	routes = http.StripPrefix("/"+s.token, routes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")

		first, _, below := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case !namesLoopback(r.Host):
			http.Error(w, "This host is not served. Open the address that `meshd ui` printed.", http.StatusForbidden)
		case fromAnotherPage(r):
			http.Error(w, "Another site may not open or call this page. Paste the address that `meshd ui` printed into the address bar.", http.StatusForbidden)
		case sameSecret(first, s.token) && below:
			routes.ServeHTTP(w, r)
		case sameSecret(first, s.token), sameSecret(first, s.ticket) && time.Now().Before(s.ticketExpires) && !s.ticketUsed.Swap(true):
			http.Redirect(w, r, "/"+s.token+"/", http.StatusSeeOther)
		default:
			http.Error(w, "This address lacks the token of this run. Open the one that `meshd ui` printed on its first line.", http.StatusUnauthorized)
		}
	})
}

// namesLoopback refuses a name that a site could point at this machine, to read the page
// as its own. Any port will do, since a tunnel may lead here from another.
func namesLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return name == "127.0.0.1" || name == "::1" || strings.EqualFold(name, "localhost")
}

func fromAnotherPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "none" && site != "same-origin" {
		return true
	}
	origin := r.Header.Get("Origin")
	return origin != "" && origin != "http://"+r.Host
}

func sameSecret(given, wanted string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(wanted)) == 1
}
