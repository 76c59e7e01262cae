package web

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const subjectBreak = "mesh.break"

const (
	// silentFor is how long a sidecar may leave a cheap request unanswered before it counts as gone.
	silentFor = 5 * time.Second
	// askTimeout bounds any other request.
	askTimeout = 20 * time.Second
)

// sidecar is one connection. It is never made again after it drops, because the next
// sidecar may have another token, and be of another release.
type sidecar struct {
	*client.Client
	// has holds the subjects that it answers. An older release lacks some.
	has map[string]bool
}

func connect(ctx context.Context, config Config) (*sidecar, error) {
	mesh, err := config.Connect(client.WithName("meshd ui"), func(o *nats.Options) { o.AllowReconnect = false })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, silentFor)
	defer cancel()
	s := &sidecar{Client: mesh, has: map[string]bool{}}
	info, err := ask[micro.Info](ctx, s, micro.APIPrefix+".INFO.meshd", struct{}{})
	if err != nil {
		mesh.Close()
		return nil, err
	}
	for _, endpoint := range info.Endpoints {
		s.has[endpoint.Subject] = true
	}
	return s, nil
}

// ask sends a request to a subject. A refusal is a [*proto.Error].
func ask[Reply, Request any](ctx context.Context, s *sidecar, subject string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	msg, err := s.Conn().RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, fmt.Errorf("no answer to %s: %w", subject, err)
	}
	var refusal proto.ErrorReply
	if msg.Header.Get(micro.ErrorCodeHeader) != "" && json.Unmarshal(msg.Data, &refusal) == nil && refusal.Error != nil {
		return nil, refusal.Error
	}
	reply := new(Reply)
	if err := json.Unmarshal(msg.Data, reply); err != nil {
		return nil, fmt.Errorf("the reply to %s is not a sidecar's: %w", subject, err)
	}
	return reply, nil
}

// lacks says that the sidecar is too old for something.
func lacks(what string) string {
	return "This sidecar's release cannot " + what + ". Upgrade meshd, then run `meshd restart`."
}
