package broker

import (
	"net"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyAForbiddenPortIsBlamedOnASandbox(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{syscall.EPERM: true, syscall.EACCES: true, syscall.EADDRINUSE: false} {
		var log serverLog
		log.Fatalf("Error listening on port: %s, %q", "127.0.0.1:4222", &net.OpError{Op: "listen", Err: errno})
		if remedy := bindRemedy(log.takeFatal(), "--listen"); strings.Contains(remedy, "sandbox") != want {
			t.Errorf("%v: %s", errno, remedy)
		}
	}
}
