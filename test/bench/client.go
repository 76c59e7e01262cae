package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
)

// request has the fields of every operation that is used here.
type request struct {
	Session string   `json:"session,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	Claim   string   `json:"claim,omitempty"`
	TTL     string   `json:"ttl,omitempty"`
	Wait    string   `json:"wait,omitempty"`
	Require string   `json:"require,omitempty"`
	Limit   int      `json:"limit,omitempty"`
}

// reply has the fields of every answer that is read here.
type reply struct {
	Claim       struct{ ID, State string }
	UnseenBy    []string `json:"unseen_by"`
	LockedUntil string   `json:"locked_until"`
	Free        bool
	Digest      string
	Runtimes    []runtimeState
}

type runtimeState struct {
	Name, State string
	Seq, Claims int
}

// A client is one session on one connection to a sidecar.
type client struct {
	conn    *nats.Conn
	session string
	// wait and ttl go with each claim, if they are set.
	wait, ttl string
	// local asks for no confirmation. Otherwise every member must give it.
	local bool
}

func (c *client) ask(subject string, req request) (reply, error) {
	var answer reply
	body, err := json.Marshal(req)
	if err != nil {
		return answer, err
	}
	msg, err := c.conn.Request(subject, body, patience)
	if err != nil {
		return answer, fmt.Errorf("%s: %w", subject, err)
	}
	if refusal := msg.Header.Get("Nats-Service-Error"); refusal != "" {
		return answer, fmt.Errorf("%s %s: %s", subject, body, refusal)
	}
	err = json.Unmarshal(msg.Data, &answer)
	return answer, err
}

// write returns the id of the claim, which must be left in the given state.
func (c *client) write(subject string, req request, state string) (string, error) {
	if c.local {
		req.Require = "local"
	}
	answer, err := c.ask(subject, req)
	switch {
	case err != nil:
		return "", err
	case answer.Claim.State != state:
		return "", fmt.Errorf("%s left the claim %q, not %q", subject, answer.Claim.State, state)
	case len(answer.UnseenBy) > 0 && !c.local:
		return "", fmt.Errorf("%s was not confirmed by %v", subject, answer.UnseenBy)
	}
	return answer.Claim.ID, nil
}

func (c *client) claim(path string) (id string, err error) {
	return c.write("mesh.claim", request{Session: c.session, Paths: []string{path}, TTL: c.ttl, Wait: c.wait}, "held")
}

func (c *client) renew(id string) error {
	_, err := c.write("mesh.renew", request{Claim: id}, "held")
	return err
}

func (c *client) lock(_ context.Context, path string) (func() error, error) {
	id, err := c.claim(path)
	return func() error {
		_, err := c.write("mesh.release", request{Claim: id}, "released")
		return err
	}, err
}

func (c *client) check(path string, wantFree bool) error {
	answer, err := c.ask("mesh.check", request{Paths: []string{path}})
	if err == nil && answer.Free != wantFree {
		err = fmt.Errorf("mesh.check says of %s that free is %t", path, answer.Free)
	}
	return err
}

func (c *client) state() (reply, error) { return c.ask("mesh.state", request{Limit: 1}) }

// runtime returns what the sidecar has of a runtime's journal.
func (c *client) runtime(name string) (runtimeState, error) {
	state, err := c.state()
	if err != nil {
		return runtimeState{}, err
	}
	for _, r := range state.Runtimes {
		if r.Name == name {
			return r, nil
		}
	}
	return runtimeState{}, fmt.Errorf("runtime %s is not known", name)
}
