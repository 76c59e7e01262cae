package faultrun

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

const (
	// resources is how many locks, and how many linked claims, are fought over at once.
	resources = 2
	// generation is how long they keep their names. Porcupine's memory grows
	// with the square of one resource's history, so this keeps a long run linear.
	generation = 30 * time.Second

	// requestTimeout is below the longest freeze, so that some requests are
	// applied after their clients have given up.
	requestTimeout = 3 * time.Second
	claimWait      = 500 * time.Millisecond
	inbox          = "inbox"
)

var withVoters = flag.Bool("faults.voters", false, "give the mesh three voters, take locks with require majority, and kill jobs")

// lockLevel is what the claims require that must never overlap.
func lockLevel() proto.Require {
	if *withVoters {
		return proto.RequireMajority
	}
	return proto.RequireAll
}

// spellings all overlap each other.
var spellings = []string{"%s", "%s/api", "./%s/API/main.go", "%s/**/*.go"}

// expected are the refusals that contention and the faults account for.
var expected = []proto.Code{proto.ClaimConflict, proto.NotActive, proto.NotHeld, proto.Overloaded}

// worker is one client of one sidecar. It makes one request at a time.
type worker struct {
	name    string
	sidecar *harness.Sidecar
	history *history
	random  *rand.Rand
	began   time.Time
	turn    int
	// inviter is set if the sidecar is a newcomer.
	inviter string
}

// repeat takes turns until ctx ends, and always finishes the one that it began.
func (w *worker) repeat(ctx context.Context, turn func()) {
	for ; ctx.Err() == nil; w.turn++ {
		turn()
		w.pause(120 * time.Millisecond)
	}
}

func (w *worker) pause(most time.Duration) {
	time.Sleep(time.Duration(w.random.Int64N(int64(most))))
}

func (w *worker) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// ask returns a reply, or a refusal, or neither.
func (w *worker) ask(req proto.Request) (proto.Reply, *proto.Error) {
	w.history.quiet.RLock()
	defer w.history.quiet.RUnlock()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	reply, err := w.sidecar.Client().Do(ctx, req)
	refusal, refused := errors.AsType[*proto.Error](err)
	switch {
	case refused:
		w.history.count("refused: " + string(refusal.Code))
		if !slices.Contains(expected, refusal.Code) {
			w.surprise("%s %+v was refused: %w", req.Subject(), req, err)
		}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, client.ErrConnectionLost):
		w.history.count("unanswered: timed out or cut short")
	case err != nil:
		w.history.count("unanswered: no sidecar")
	}
	return reply, refusal
}

func (w *worker) surprise(format string, args ...any) {
	err := fmt.Errorf("on %s, %w", w.sidecar.Name, fmt.Errorf(format, args...))
	w.history.record(func() { w.history.surprises = append(w.history.surprises, err) })
}

// hold is one turn with a claim: it takes it, works, perhaps renews, and mostly releases.
func (w *worker) hold(require proto.Require) {
	resource := fmt.Sprintf("%s/%d-%d", require, time.Since(w.began)/generation, w.random.IntN(resources))
	grant := w.acquire(resource, require)
	if grant.outcome != done {
		return
	}
	w.visit(grant, require, false)
	w.pause(20 * time.Millisecond)
	for w.oneIn(3) {
		if renewal := w.change(renew, grant, require, &proto.RenewRequest{Claim: grant.claim, Require: require}); renewal.outcome == done {
			grant = renewal
		}
	}
	if w.oneIn(25) {
		// A holder that stalls carries on as if it still had the claim.
		time.Sleep(grant.until.Sub(now()) + 300*time.Millisecond)
		w.change(renew, grant, require, &proto.RenewRequest{Claim: grant.claim, Require: require})
	}
	w.visit(grant, require, true)
	if !w.oneIn(100) {
		w.change(release, grant, require, &proto.ReleaseRequest{Claim: grant.claim})
	}
}

// acquire asks again under the same request id while there is no answer, and
// records the attempts as one operation.
func (w *worker) acquire(resource string, require proto.Require) operation {
	// Each turn has a session of its own, or it could renew what an earlier one left.
	session := fmt.Sprintf("%s-%d", w.name, w.turn)
	req := proto.ClaimRequest{
		Session: session, RequestID: session, Require: require,
		Paths: []string{fmt.Sprintf(spellings[w.random.IntN(len(spellings))], resource)},
		TTL:   new(proto.Duration(proto.MinTTL * time.Duration(1+w.random.IntN(2)))),
	}
	if w.oneIn(2) {
		req.Wait = proto.Duration(claimWait)
	}
	o := operation{verb: acquire, resource: resource, runtime: w.sidecar.Name, inviter: w.inviter, call: now()}
	reply, refusal := w.ask(&req)
	for attempt := 0; reply == nil && refusal == nil && attempt < 10; attempt++ {
		w.pause(500 * time.Millisecond)
		reply, refusal = w.ask(&req)
	}
	return w.conclude(o, require, reply, refusal)
}

func (w *worker) change(v verb, grant operation, require proto.Require, req proto.Request) operation {
	o := operation{verb: v, resource: grant.resource, runtime: grant.runtime, claim: grant.claim, call: now()}
	reply, refusal := w.ask(req)
	return w.conclude(o, require, reply, refusal)
}

// conclude records what came of an operation. A mere refusal has no outcome.
func (w *worker) conclude(o operation, require proto.Require, reply proto.Reply, refusal *proto.Error) operation {
	h := w.history
	o.answer = now()
	switch answer, answered := reply.(*proto.ClaimReply); {
	case answered:
		c := answer.Claim
		o.outcome, o.claim, o.fence, o.until = done, c.ID, c.Fence, micros(c.ExpiresAt)
		o.contested, o.unseenBy = c.State == proto.Contested, answer.UnseenBy
		if !answer.LockedUntil.IsZero() {
			o.until = micros(answer.LockedUntil)
		}
		kind := string(require)
		if require == lockLevel() {
			kind = "lock"
		}
		h.count(fmt.Sprintf("%s: %s", kind, o.verb))
		if o.inviter != "" {
			h.count(fmt.Sprintf("%s: acquire, by a newcomer", kind))
		}
		if o.verb == acquire && len(o.unseenBy) > 0 {
			h.count(fmt.Sprintf("%s: acquire, unseen by some", kind))
		}
		if require == proto.RequireAll && (o.contested || o.verb == acquire && len(o.unseenBy) > 0) {
			w.surprise("a lock is contested, or was granted unseen: %s", o)
		}
		if require == proto.RequireMajority && (o.contested || !c.Lock) {
			w.surprise("a lock is contested, or was granted without the voters: %s", o)
		}
	case refusal == nil:
		o.outcome = unanswered
	case o.verb == renew && refusal.Code == proto.NotHeld:
		o.outcome = ended
	default:
		for _, c := range refusal.Conflicts {
			met := conflict{runtime: o.runtime, claim: c.ID, call: o.call, newcomer: w.inviter != ""}
			h.record(func() { h.conflicts = append(h.conflicts, met) })
		}
		return o
	}
	h.record(func() {
		if require == lockLevel() {
			h.locks = append(h.locks, o)
		} else {
			h.claims = append(h.claims, o)
		}
	})
	return o
}

// visit reads or writes the register that a lock protects.
func (w *worker) visit(grant operation, require proto.Require, write bool) {
	if require != lockLevel() {
		return
	}
	w.history.record(func() {
		w.history.accesses = append(w.history.accesses,
			access{resource: grant.resource, claim: grant.claim, fence: grant.fence, write: write, at: now(), until: grant.until})
	})
}

// send is one turn of a sender.
func (w *worker) send(runtimes []string) {
	levels := []proto.Require{proto.RequireLocal, proto.RequireLinked, proto.RequireAll}
	req := proto.SendRequest{
		Session: w.name, To: runtimes[w.random.IntN(len(runtimes))] + "/" + inbox,
		Body: fmt.Sprintf("%s says %d", w.sidecar.Name, w.turn), Require: levels[w.random.IntN(len(levels))],
	}
	reply, _ := w.ask(&req)
	if sent, ok := reply.(*proto.SendReply); ok {
		message := proto.Message{ID: sent.Message.ID, From: w.sidecar.Name + "/" + w.name, To: req.To, Body: req.Body}
		w.history.record(func() { w.history.accepted = append(w.history.accepted, message) })
		w.history.count("messages: accepted")
	}
	w.pause(300 * time.Millisecond)
}

// receive takes deliveries until ctx ends or the sidecar does.
func (w *worker) receive(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := w.sidecar.Client()
	stopped, err := c.Receive(ctx, inbox, func(_ context.Context, message proto.Message) error {
		message.To = w.sidecar.Name + "/" + inbox
		w.history.record(func() { w.history.delivered = append(w.history.delivered, message) })
		w.history.count("messages: deliveries")
		return nil
	})
	if err != nil {
		return
	}
	if _, err := c.SessionOpen(ctx, proto.SessionOpenRequest{Session: inbox}); err != nil {
		cancel()
	}
	<-stopped
}
