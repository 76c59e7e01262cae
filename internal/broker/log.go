package broker

import (
	"fmt"
	"sync"

	"github.com/rs/zerolog"
)

// serverLog implements the server's Logger. The server reports a failed start
// only by logging it as fatal, so that is kept for the caller and ends nothing.
type serverLog struct {
	log zerolog.Logger

	mu    sync.Mutex
	fatal error
}

func (l *serverLog) Tracef(format string, v ...any)  { write(l.log.Trace(), format, v) }
func (l *serverLog) Debugf(format string, v ...any)  { write(l.log.Trace(), format, v) }
func (l *serverLog) Noticef(format string, v ...any) { write(l.log.Debug(), format, v) }
func (l *serverLog) Warnf(format string, v ...any)   { write(l.log.Warn(), format, v) }
func (l *serverLog) Errorf(format string, v ...any)  { write(l.log.Error(), format, v) }

func (l *serverLog) Fatalf(format string, v ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fatal := fatalError{text: fmt.Sprintf(format, v...)}
	for _, value := range v {
		if cause, ok := value.(error); ok {
			fatal.cause = cause
		}
	}
	l.fatal = fatal
}

// fatalError keeps the error that the server has only formatted into its text.
type fatalError struct {
	text  string
	cause error
}

func (e fatalError) Error() string { return e.text }
func (e fatalError) Unwrap() error { return e.cause }

// takeFatal returns and clears what the server last logged as fatal.
func (l *serverLog) takeFatal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.fatal
	l.fatal = nil
	return err
}

// write puts the server's words in a field, where they are quoted: they can
// hold text that a client chose.
func write(event *zerolog.Event, format string, v []any) {
	if event.Enabled() {
		event.Str("detail", fmt.Sprintf(format, v...)).Msg("NATS server")
	}
}
