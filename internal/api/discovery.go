package api

import (
	"bytes"
	"crypto/rand"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// The service speaks micro's protocol, with micro's types, but does not run on
// micro.AddService. That counts an error and a duration only for a handler that
// answers before it returns, and no handler here may wait for its answer.

const serviceName = "meshd"

// endpoint is an operation, with what `nats micro stats` shows of it.
type endpoint struct {
	*operation

	mu        sync.Mutex
	answered  int
	refused   int
	lastError string
	spent     time.Duration
}

func (e *endpoint) count(took time.Duration, err *proto.Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.answered++
	e.spent += took
	if err != nil {
		e.refused++
		e.lastError = headerText(err.Error())
	}
}

func (e *endpoint) stats() *micro.EndpointStats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return &micro.EndpointStats{
		Name: e.name(), Subject: e.subject, QueueGroup: micro.DefaultQueueGroup,
		NumRequests: e.answered, NumErrors: e.refused, LastError: e.lastError,
		ProcessingTime: e.spent, AverageProcessingTime: e.spent / time.Duration(max(e.answered, 1)),
	}
}

func (e *endpoint) info() micro.EndpointInfo {
	return micro.EndpointInfo{
		Name: e.name(), Subject: e.subject, QueueGroup: micro.DefaultQueueGroup,
		Metadata: map[string]string{
			"description": e.description,
			"request":     wire.ListFields(e.fields),
			"reply":       wire.ListFields(wire.FieldsOf(e.reply)),
			"http":        e.method() + " " + e.path,
		},
	}
}

// serveDiscovery answers `nats micro ls`, `info` and `stats`.
func (s *NATSService) serveDiscovery(version string) error {
	started := time.Now().UTC()
	identity := micro.ServiceIdentity{
		Name: serviceName, ID: rand.Text(), Version: semanticVersion(version),
		Metadata: map[string]string{"build": version},
	}
	answers := map[micro.Verb]func() any{
		micro.PingVerb: func() any { return micro.Ping{ServiceIdentity: identity, Type: micro.PingResponseType} },
		micro.InfoVerb: func() any {
			info := micro.Info{ServiceIdentity: identity, Type: micro.InfoResponseType, Description: summary}
			for _, e := range s.endpoints {
				info.Endpoints = append(info.Endpoints, e.info())
			}
			return info
		},
		micro.StatsVerb: func() any {
			stats := micro.Stats{ServiceIdentity: identity, Type: micro.StatsResponseType, Started: started}
			for _, e := range s.endpoints {
				stats.Endpoints = append(stats.Endpoints, e.stats())
			}
			return stats
		},
	}
	for verb, answer := range answers {
		respond := func(msg *nats.Msg) {
			var buf bytes.Buffer
			if msg.Reply != "" && wire.Write(&buf, answer(), proto.MaxReplyBytes) == nil {
				_ = msg.Respond(buf.Bytes()) // with the connection gone there is nobody to tell
			}
		}
		for _, to := range []struct{ name, id string }{{}, {name: serviceName}, {serviceName, identity.ID}} {
			subject, err := micro.ControlSubject(verb, to.name, to.id)
			if err != nil {
				return err
			}
			if err := s.subscribe(s.conn, subject, "", respond); err != nil {
				return err
			}
		}
	}
	return nil
}

const summary = "Claims on paths, and messages between sessions, across runtimes that have no leader."

// semanticVersion returns version in the form that micro's schema demands.
func semanticVersion(version string) string {
	version = strings.TrimPrefix(version, "v")
	if regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`).MatchString(version) {
		return version
	}
	return "0.0.0-dev"
}
