package web

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/client"
)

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
	var info micro.Info
	msg, err := mesh.Conn().RequestWithContext(ctx, micro.APIPrefix+".INFO.meshd", nil)
	if err == nil {
		err = json.Unmarshal(msg.Data, &info)
	}
	if err != nil {
		mesh.Close()
		return nil, fmt.Errorf("asking the sidecar for its operations: %w", err)
	}
	for _, endpoint := range info.Endpoints {
		s.has[endpoint.Subject] = true
	}
	return s, nil
}

// lacks says that the sidecar is too old for something.
func lacks(what string) string {
	return "This sidecar's release cannot " + what + ". Upgrade meshd, then run `meshd restart`."
}
