package sim

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// The checks of a restricted mesh.
const (
	nothingLater = "an expelled runtime is sent nothing by one that has stored what followed its expulsion"
	onlyInvited  = "only a good invite admits"
	sameMembers  = "runtimes that let each other in agree on who is in"
)

// knock is the part of the gate that a restricted mesh adds. It returns why one of two
// processes refuses the other, which is told.
func (w *world) knock(p, peer *process, greeting *proto.Greeting) *proto.Error {
	refusal := p.node.Access().Knock(greeting, w.linkKind)
	if refusal != nil {
		explained := &proto.Greeting{Runtime: p.name, Key: p.signer.Key(), Access: p.node.Access().Credentials(greeting)}
		peer.node.Access().TurnedAway(explained, refusal)
		w.count(rareBranch("a runtime is refused as "+refusal.Code), true)
		w.give(peer, nil)
	}
	if greeting.Access != nil {
		w.give(p, nil)
	}
	return refusal
}

func (w *world) unlink(p *process, unlinks []access.Unlink) {
	for _, unlink := range unlinks {
		for _, x := range w.wires {
			if side := slices.IndexFunc(x.ends[:], func(e *end) bool { return e != nil && e.id == unlink.Link && e.process == p }); side >= 0 {
				w.closeEnd(x, side, false)
			}
		}
	}
}

// restriction is a trial in which the mesh is restricted, and admins invite, expel and replace
// each other. Its checks go by the events in the journals, and read no certificate.
type restriction struct {
	*trial
	invites []*proto.InviteReply
	// knows holds the expulsions that a host's stored entries follow, and follows those of each entry.
	knows   map[*host]map[expulsion]bool
	follows map[proto.Hash]map[expulsion]bool
	// leaks are the sends that must not be, unless the expulsion was overruled.
	leaks map[expulsion]string
	// appointers holds who made a runtime an admin, and deposed those that anyone tried to expel or remove.
	appointers map[string][]string
	deposed    map[string]bool
	// admitted holds the runtimes that each invite let in, and uninvited those that nothing may.
	admitted  map[string]map[string]bool
	uninvited map[*host]bool
	// cut is set once an admin was asked to end anything.
	cut bool
}

type expulsion struct{ by, of string }

// runRestricted is [runSeed] for a restricted mesh.
func runRestricted(seed uint64, detail verbosity) runResult {
	w := newWorld(seed)
	w.story, w.encode = &story{detail: detail}, seed%10 == 0
	if seed%4 == 0 {
		w.linkKind = proto.LinkHub
	}
	r := &restriction{
		trial: &trial{world: w, paths: []string{"a", "a/x", "b"}, requires: []proto.Require{proto.RequireLinked, proto.RequireAll}},
		knows: map[*host]map[expulsion]bool{}, follows: map[proto.Hash]map[expulsion]bool{}, leaks: map[expulsion]string{},
		appointers: map[string][]string{}, deposed: map[string]bool{}, admitted: map[string]map[string]bool{}, uninvited: map[*host]bool{},
	}
	w.watch = r.watchEffects
	violation := w.firstViolation(r.play)
	return runResult{Violation: violation, Reached: w.reached, Story: w.story.lines}
}

func (r *restriction) play() {
	r.requests = []func(*trial, *process){(*trial).claim, (*trial).claim, (*trial).renew, (*trial).release}
	r.faults = []func(*trial, *host){(*trial).partition} // A hand-over brings one on.
	shape := r.rand.IntN(shapes)
	for range 2 + r.rand.IntN(3) {
		r.join(shape, false)
	}
	r.run(3 * time.Second)
	founder := pick(r.world, r.hosts...)
	if r.chance(0.3) {
		r.split()
	}
	r.demand(founder, &proto.RestrictRequest{})
	r.run(r.between(100*time.Millisecond, time.Second))
	for _, h := range r.hosts {
		if r.chance(0.5) {
			r.demand(founder, &proto.AdminAddRequest{Runtime: h.name})
		}
	}
	r.invite()
	r.run(r.between(100*time.Millisecond, 2*time.Second))
	acts := []func(){r.invite, r.invite, r.arrive, r.arrive, r.arrive, r.revoke, r.expel, r.expelUnheard, r.appoint, r.dismiss, r.duel, r.split, r.crash, r.disturb, r.request, r.request}
	for range 8 + r.rand.IntN(16) {
		pick(r.world, acts...)()
		r.run(pick(r.world, 0, 20*time.Millisecond, 300*time.Millisecond, time.Second))
	}
	r.heal()
}

func (r *restriction) demand(h *host, req proto.Request) {
	if h.process == nil {
		return
	}
	switch req := req.(type) {
	case *proto.ExpelRequest:
		r.cut = true
		r.mayBeOut(req.Runtime)
	case *proto.InviteRevokeRequest, *proto.AdminRemoveRequest:
		r.cut = true
	}
	r.doubtNewcomers()
	r.ask(h.process, req, ignore)
}

// mayBeOut tells the checks of claims that a runtime may be taken for forgotten, whatever it writes.
func (r *restriction) mayBeOut(name string) { r.ledger.forget(name, proto.Mark{Epoch: math.MaxUint64}) }

// doubtNewcomers does so for those whose admission a cut may not keep.
func (r *restriction) doubtNewcomers() {
	for _, h := range r.hosts {
		if _, newcomer := r.uninvited[h]; newcomer && r.cut {
			r.mayBeOut(h.name)
		}
	}
}

// admin returns a host that is likely to be one.
func (r *restriction) admin() *host {
	admins := slices.DeleteFunc(slices.Clone(r.hosts), func(h *host) bool { return h.role(h.name) != proto.RoleAdmin })
	if len(admins) == 0 || r.chance(0.1) {
		return pick(r.world, r.hosts...)
	}
	return pick(r.world, admins...)
}

// role returns what h last showed of a runtime.
func (h *host) role(name string) proto.Role {
	if p := h.process; p != nil && p.view != nil {
		if at := slices.IndexFunc(p.view.Runtimes, func(row proto.Runtime) bool { return row.Name == name }); at >= 0 {
			return p.view.Runtimes[at].Role
		}
	}
	return ""
}

func (r *restriction) invite() {
	p := r.admin().process
	if p == nil {
		return
	}
	key := sha256.Sum256(fmt.Append(nil, "invite ", r.lastRequest))
	req := pick(r.world, proto.InviteRequest{}, proto.InviteRequest{Uses: 1}, proto.InviteRequest{Uses: 1}, proto.InviteRequest{CI: true},
		proto.InviteRequest{Expires: new(proto.Duration(time.Second))})
	token := proto.Invite{Secret: proto.Secret{1}, Inviter: p.name, Addresses: []string{p.name + ":1"}, Seed: key[:]}
	r.ask(p, &access.Issue{InviteRequest: req, Token: token, Key: key}, func(reply node.Reply) {
		if issued, ok := reply.Body.(*proto.InviteReply); ok {
			r.invites = append(r.invites, issued)
		}
	})
}

// arrive starts a newcomer with any invite, wired to any runtimes.
func (r *restriction) arrive() {
	if len(r.hosts) >= maxRuntimes || len(r.invites) == 0 {
		return
	}
	issued, doors, name := pick(r.world, r.invites...), slices.Clone(r.hosts), string(rune('a'+len(r.hosts)))
	token, _ := proto.ParseInvite(issued.Token)
	h := r.addHost(name, name, token.Inviter)
	prepared, err := access.Prepare(proto.Access{}, access.Start{
		Mesh: mesh, Name: name, Signer: h.signer, Now: r.wall(h), Invite: token.Certificates, InviteKey: signer(token.Seed),
	})
	if err != nil {
		r.fail(onlyInvited, "invite %s is not accepted: %v", issued.Invite.ID, err)
	}
	h.disk.access, h.ephemeral = prepared.Access, true
	// A member goes by its own clock.
	r.uninvited[h] = !slices.ContainsFunc(r.hosts, func(door *host) bool { return r.wall(door).Time().Before(issued.Invite.Expires) })
	for range 2 {
		r.connect(h, pick(r.world, doors...))
	}
	r.doubtNewcomers()
	r.start(h)
}

func (r *restriction) revoke() {
	if len(r.invites) > 0 {
		r.demand(r.admin(), &proto.InviteRevokeRequest{Invite: pick(r.world, r.invites...).Invite.ID})
	}
}

func (r *restriction) expel() { r.depose(r.admin(), pick(r.world, r.hosts...)) }

// expelUnheard expels while every frame with certificates is lost, so that entries could overtake them.
func (r *restriction) expelUnheard() {
	certified := func(f *proto.Frame) bool { return f.Access != nil && len(f.Access.Certificates) > 0 }
	for _, x := range r.wires {
		x.drops = [2]func(*proto.Frame) bool{certified, certified}
		r.after(r.between(100*time.Millisecond, 2*time.Second), func() { x.drops = [2]func(*proto.Frame) bool{} })
	}
	r.expel()
}

func (r *restriction) depose(by, of *host) {
	r.deposed[of.name] = r.deposed[of.name] || by != of
	r.demand(by, &proto.ExpelRequest{Runtime: of.name})
}

// duel has two admins expel each other at one moment.
func (r *restriction) duel() {
	if a, b := r.admin(), r.admin(); r.chance(0.5) {
		r.depose(a, b)
		r.depose(b, a)
	}
}

func (r *restriction) appoint() {
	r.demand(r.admin(), &proto.AdminAddRequest{Runtime: pick(r.world, r.hosts...).name})
}

func (r *restriction) dismiss() {
	of := r.admin()
	r.deposed[of.name] = true
	r.demand(r.admin(), &proto.AdminRemoveRequest{Runtime: of.name})
}

func (r *restriction) split() {
	side := map[*host]bool{}
	for _, h := range r.hosts {
		side[h] = r.chance(0.5)
	}
	for _, x := range r.wires {
		if side[x.hosts[0]] != side[x.hosts[1]] {
			x.cut = [2]bool{true, true}
			r.later(500*time.Millisecond, 6*time.Second, func() { x.cut = [2]bool{} })
		}
	}
}

func (r *restriction) crash() {
	if h := pick(r.world, r.hosts...); h.process != nil {
		h.process.doomed = true
		r.later(300*time.Millisecond, 3*time.Second, func() { r.start(h) })
	}
}

func (r *restriction) disturb() {
	pick(r.world, r.wires...).noise = noise{loss: 0.3, repeat: 0.1, jitter: 200 * time.Millisecond}
}

// watchEffects follows what each host knows, and notes what it sends to whom.
func (r *restriction) watchEffects(p *process, effects *node.Effects) {
	if r.knows[p.host] == nil {
		r.knows[p.host] = map[expulsion]bool{}
	}
	knows := r.knows[p.host]
	for _, entry := range effects.Folded {
		if maps.Copy(knows, r.follows[entry.Hash]); entry.Runtime == p.name {
			for _, e := range entry.Events {
				r.noteAccess(p, e)
			}
			r.follows[entry.Hash] = maps.Clone(knows)
		}
	}
	for _, send := range effects.Sends {
		for _, x := range r.wires {
			for side, e := range x.ends {
				to, f := x.hosts[1-side], send.Frame
				if e == nil || e.process != p || !slices.Contains(send.Links, e.id) || f.Run == nil && f.Slice == nil && f.Beats == nil {
					continue
				}
				if r.uninvited[to] {
					r.fail(onlyInvited, "%s links with %s, whose invite had expired", p.label, to.label)
				}
				for known := range knows {
					if known.of == to.name {
						r.leaks[known] = fmt.Sprintf("at %v %s sends to %s, whom %s expelled", r.now, p.label, to.label, known.by)
					}
				}
			}
		}
	}
}

func (r *restriction) noteAccess(p *process, e *proto.Event) {
	switch e.Kind {
	case proto.RuntimeExpelled:
		r.knows[p.host][expulsion{p.name, e.Runtime}] = true
		r.count("a runtime is expelled", true)
		r.count("two admins expel each other", slices.ContainsFunc(r.hosts, func(h *host) bool {
			return h.name == e.Runtime && r.knows[h][expulsion{h.name, p.name}]
		}))
	case proto.AdminAdded:
		r.appointers[e.Runtime] = append(r.appointers[e.Runtime], p.name)
	case proto.RuntimeAdmitted:
		if r.admitted[e.ID] == nil {
			r.admitted[e.ID] = map[string]bool{}
		}
		r.admitted[e.ID][e.Runtime] = true
		r.count("a member admits for another's invite", e.By != p.name)
	default:
	}
}

// challenged reports whether anyone tried to end the office of an admin, or of one that it rests on.
func (r *restriction) challenged(name string, depth int) bool {
	return r.deposed[name] || depth < maxRuntimes && slices.ContainsFunc(r.appointers[name], func(by string) bool { return r.challenged(by, depth+1) })
}

// heal ends every fault, and wires every pair, since a relay may have been expelled.
func (r *restriction) heal() {
	r.healing = true
	for i, h := range r.hosts {
		for _, other := range r.hosts[:i] {
			r.mend(r.connect(h, other))
		}
		if h.process != nil {
			h.process.doomed = false
		}
		r.start(h)
	}
	r.run(2 * time.Second)
	for deadline := r.now + settleWithin; ; r.run(lookEvery) {
		what := r.dispute()
		if what == "" {
			break
		} else if r.now >= deadline {
			r.fail(sameMembers, "%v after healing, %s", settleWithin, what)
		}
	}
	for _, by := range r.hosts {
		for _, of := range r.hosts {
			if leak := r.leaks[expulsion{by.name, of.name}]; leak != "" && !r.challenged(by.name, 0) {
				r.fail(nothingLater, "%s", leak)
			}
		}
	}
	for _, issued := range r.invites {
		if id, uses := issued.Invite.ID, issued.Invite.Uses; uses > 0 && len(r.admitted[id]) > uses {
			r.fail(onlyInvited, "invite %s is for %d, and admitted %v", id, uses, r.admitted[id])
		}
	}
}

// dispute says what two runtimes do not agree on. Two that have shut each other out may
// never learn what the other knows.
func (r *restriction) dispute() string {
	for _, h := range r.hosts {
		r.look(h.process)
	}
	r.run(5 * time.Millisecond)
	in := func(h *host, name string) bool {
		return h.role(name) == proto.RoleAdmin || h.role(name) == proto.RoleMember
	}
	for _, a := range r.hosts {
		for _, b := range r.hosts {
			ours, theirs := a.process.view, b.process.view
			switch {
			case ours.Restricted != theirs.Restricted:
				return fmt.Sprintf("only one of %s and %s is restricted", a.label, b.label)
			case a == b || ours.ShutOut != nil || theirs.ShutOut != nil || !in(a, a.name) || !in(b, a.name):
			case a.role(b.name) == proto.RoleExpelled:
				return fmt.Sprintf("%s does not know that %s has it as expelled", b.label, a.label)
			case !in(a, b.name):
			case ours.Digest != theirs.Digest:
				return fmt.Sprintf("%s has %+v, and %s has %+v", a.label, ours.Runtimes, b.label, theirs.Runtimes)
			default:
				for _, h := range r.hosts {
					if x, y := a.role(h.name), b.role(h.name); x != y && (in(a, h.name) || in(b, h.name)) {
						return fmt.Sprintf("%s is %q on %s, and %q on %s", h.label, x, a.label, y, b.label)
					}
				}
			}
		}
	}
	return ""
}
