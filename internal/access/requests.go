package access

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Issue is a [proto.InviteRequest] with what only the sidecar can add: a fresh key, and where to link.
type Issue struct {
	proto.InviteRequest
	// Token lacks only its certificates. Key is the public half of its Seed.
	Token proto.Invite
	Key   proto.Key
}

// Permit says why this runtime may not make a request that writes, if it may not. What only
// gives something back is always allowed.
func (k *Keeper) Permit(req proto.Request) *proto.Error {
	if !k.Restricted() {
		return nil
	}
	switch req := req.(type) {
	case *proto.ReleaseRequest, *proto.SessionOpenRequest, *proto.SessionCloseRequest, *proto.LeaveRequest, *proto.AckRequest, *proto.FlushRequest:
		return nil
	case *proto.AdminRecoverRequest:
		return k.notForCI("begin a charter")
	case *proto.BreakRequest, *proto.ForgetRequest, *proto.VotersForceRequest:
		if err := k.notForCI("break a claim, forget a runtime or change the voters"); err != nil {
			return err
		}
	case *proto.VotersSetRequest:
		for _, name := range append([]string{k.peers.Self}, req.Voters...) {
			if k.out == nil && k.keyOf(name) != (proto.Key{}) && !k.Member(name) {
				return proto.Errorf(proto.NotPermitted, "%s is a CI job or is shut out, so it can neither vote nor change the voters; use members", name)
			}
		}
	}
	return k.out
}

func (k *Keeper) notForCI(what string) *proto.Error {
	if status, _ := k.self(); status == member || k.pass == nil || !k.pass.invite.CI {
		return nil
	}
	return proto.Errorf(proto.NotPermitted, "%s joined with an invite for CI, so it may not %s; ask on a member", k.peers.Self, what)
}

// Handle answers a request about access, or refuses it. It reports whether req is one.
func (k *Keeper) Handle(call *answer.Call, req proto.Request) (handled bool, err *proto.Error) {
	var act func(*change) *proto.Error
	switch req := req.(type) {
	case *proto.RestrictRequest:
		return true, k.restrict(call)
	case *proto.AdminRecoverRequest:
		return true, k.recover(call)
	case *Issue:
		return true, k.issue(call, req)
	case *proto.InviteRevokeRequest:
		act = func(c *change) *proto.Error { return c.revoke(req.Invite) }
	case *proto.ExpelRequest:
		act = func(c *change) *proto.Error { return c.expel(req.Runtime) }
	case *proto.AdminAddRequest:
		act = func(c *change) *proto.Error { return c.appoint(req.Runtime) }
	case *proto.AdminRemoveRequest:
		act = func(c *change) *proto.Error { return c.dismiss(req.Runtime) }
	default:
		return false, nil
	}
	c, err := k.asAdmin(roomForCuts)
	if err == nil {
		err = cmp.Or(act(c), c.fits())
	}
	if err == nil {
		c.commit(call)
	}
	return true, err
}

// change is what an admin signs for one request.
type change struct {
	keeper *Keeper
	// before is the ledger with all that was signed earlier, and office ours in it.
	before *ledger
	office proto.Hash

	signed
	events   []*proto.Event
	warnings []string
	// dismissed holds the fallen offices that it has ended for good.
	dismissed []*certificate
}

func (k *Keeper) asAdmin(room int) (*change, *proto.Error) {
	l := k.upcoming()
	office := l.office(k.peers.Self, k.peers.Key)
	switch admins := l.admins(); {
	case l.empty():
		return nil, proto.Errorf(proto.NotPermitted, "this mesh lets in whoever has its secret; run `meshd restrict` first")
	case len(admins) == 0:
		return nil, proto.Errorf(proto.NotPermitted, "only an admin may do this, and none is known here; `meshd doctor` says what to do")
	case office == nil && !k.Member(k.peers.Self):
		return nil, proto.Errorf(proto.NotPermitted, "only an admin may do this; ask on %s", prose.Names(admins))
	case office == nil:
		return nil, proto.Errorf(proto.NotPermitted, "only an admin may do this; ask on %s, or have `meshd admin add %s` run there", prose.Names(admins), k.peers.Self)
	case l.bytes > room:
		return nil, l.errFull()
	}
	return &change{keeper: k, before: l, office: office.id}, nil
}

func (l *ledger) errFull() *proto.Error {
	return proto.Errorf(proto.TooLarge, "the mesh has %d certificates, and no room for more; begin afresh with `meshd admin recover`, "+
		"and give CI an invite with --ci, which uses none", len(l.all))
}

// sign adds a certificate under our office, unless t names another, and returns its id. A cut
// keeps all that is known to stand.
func (c *change) sign(t terms) proto.Hash {
	if t.At = c.keeper.now().Wall; t.Under == (proto.Hash{}) {
		t.Under = c.office
	}
	var fallenOffices []*certificate
	if (&certificate{terms: t}).isCut() {
		for _, known := range c.before.all {
			// A cut that counts in a circle has fallen, and must go on counting.
			if fallen := c.before.fallen[known] != nil; t.covers(known) && (!fallen || c.before.bearsCut(known)) {
				if t.Keep = append(t.Keep, known.id[:]...); fallen && known.isOffice() {
					fallenOffices = append(fallenOffices, known)
				}
			}
		}
	}
	raw := sign(t, c.keeper.signer)
	c.raws = append(c.raws, raw)
	// Such an office is kept for its known cuts alone, and must not sign more.
	for _, office := range fallenOffices {
		if !slices.Contains(c.dismissed, office) {
			c.dismissed = append(c.dismissed, office)
			c.sign(terms{Kind: dismissal, Name: office.Name, Office: &office.id})
		}
	}
	return idOf(raw)
}

// fits refuses a change of many cuts that the ledger would take only some of.
func (c *change) fits() *proto.Error {
	if _, err := c.before.with(c.raws); err != nil {
		return c.before.errFull()
	}
	return nil
}

func (c *change) log(e proto.Event) { c.events = append(c.events, &e) }

func (c *change) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

// commit answers once the change is stored, and the members that answer have it. A runtime
// takes no entry before the certificates that its sender had, so the ack of our event shows that.
func (c *change) commit(call *answer.Call) {
	k, after := c.keeper, c.onto(c.before)
	reply := &proto.AccessReply{Changed: len(c.raws) > 0, Admins: after.admins(), Warnings: c.warnings}
	for _, inv := range c.before.invites {
		if c.before.closed(inv, proto.Key{}, k.now().Wall) == nil && (c.anew || after.revoked[inv] != nil) {
			reply.Revoked = append(reply.Revoked, inv.shortID())
		}
	}
	if reply.Changed {
		k.write(c.signed, c.events...)
	}
	k.rounds.ReplyAfter(call, k.rounds.Journal.LastQueued(), round.Linked, func(o round.Outcome) proto.Reply {
		reply.UnseenBy = append([]string{}, slices.DeleteFunc(o.Unseen, func(name string) bool { return after.out(k.keyOf(name)) })...)
		return reply
	})
}

func (k *Keeper) restrict(call *answer.Call) *proto.Error {
	c := &change{keeper: k, before: k.upcoming()}
	if !c.before.empty() {
		c.commit(call)
		return nil
	}
	if old := k.peers.Names(func(r *roster.Runtime) bool { return r.Lacks(proto.FeatureRestrict) }); len(old) > 0 {
		return proto.Errorf(proto.UpgradeNeeded, "the release on %s cannot link with a restricted mesh; nothing was changed; upgrade meshd there, "+
			"or run `meshd forget` for a runtime that is gone for good", prose.Names(old))
	}
	if unheard := k.peers.Names(func(r *roster.Runtime) bool { return r.LastHeard == 0 }); len(unheard) > 0 {
		return proto.Errorf(proto.NotActive, "nothing has been heard of %s since this sidecar started, so the release there may be too old; nothing was changed; "+
			"ask again when `meshd status` shows a link, or run `meshd forget` for a runtime that can join again later", prose.Names(unheard))
	}
	if k.peers.Joining {
		return k.rounds.Refusal(&round.Gap{Reason: proto.NotJoined}, "nothing was changed")
	}
	c.found(slices.Collect(k.peers.Members()))
	c.commit(call)
	return nil
}

func (k *Keeper) recover(call *answer.Call) *proto.Error {
	c := &change{keeper: k, before: k.upcoming()}
	if c.before.empty() {
		return proto.Errorf(proto.NotPermitted, "this mesh is not restricted, so it has no admins to replace; run `meshd restrict`")
	}
	heard := k.peers.Names(func(r *roster.Runtime) bool { return r.Heard() && c.before.office(r.Name, r.Key) != nil })
	if len(heard) > 0 && c.before.office(k.peers.Self, k.peers.Key) == nil {
		return proto.Errorf(proto.NotPermitted, "the admin %s answers, so nothing needs recovering; run `meshd admin add %s` there", heard[0], k.peers.Self)
	}
	c.found(slices.DeleteFunc(slices.Collect(k.peers.Members()), func(r *roster.Runtime) bool { return c.before.membership(r.Name, r.Key) == nil }))
	c.commit(call)
	return nil
}

// found signs a charter, and admits this runtime and some others under it.
func (c *change) found(others []*roster.Runtime) {
	self := &roster.Runtime{Name: c.keeper.peers.Self, Key: c.keeper.peers.Key}
	c.anew = true
	c.office = c.sign(terms{Kind: charter, Under: anchor(c.before.mesh), Name: self.Name, Key: self.Key, Count: 1 + len(others)})
	c.log(proto.Event{Kind: proto.MeshRestricted})
	for _, r := range append(others, self) {
		if c.sign(terms{Kind: admission, Name: r.Name, Key: r.Key}); r != self {
			c.log(proto.Event{Kind: proto.RuntimeAdmitted, Runtime: r.Name, By: self.Name})
		}
	}
}

func (k *Keeper) issue(call *answer.Call, req *Issue) *proto.Error {
	c, err := k.asAdmin(roomForOthers)
	if err != nil {
		return err
	}
	life, token := time.Duration(*req.Expires), req.Token
	if len(token.Addresses)+len(token.Hubs) == 0 {
		return proto.Errorf(proto.NotActive, "nobody can dial this runtime, and it dials no member; run `meshd restart --peer-listen 0.0.0.0:7422`, or restart it with --hub URL")
	}
	id := c.sign(terms{Kind: invite, Key: req.Key, Expires: k.now().Wall.Add(life), Count: req.Uses, CI: req.CI})
	after := c.onto(c.before)
	inv := after.byID[id]
	if inv == nil {
		return proto.Errorf(proto.InvalidRequest, "this machine's clock reads %s; set it, and ask again", date(k.now().Wall))
	}
	token.Certificates = after.chain(inv)
	reply := &proto.InviteReply{Token: token.Token(), Invite: after.describe(inv, k.now().Wall)}
	if _, err := proto.ParseInvite(reply.Token); err != nil {
		return proto.Errorf(proto.TooLarge, "the invite would be too long to read; issue it on an admin that was appointed earlier, or advertise fewer addresses")
	}
	k.write(c.signed, &proto.Event{Kind: proto.InviteIssued, ID: inv.shortID(), TTL: life})
	call.ReplyWhenStored(func() proto.Reply { return reply })
	return nil
}

func (c *change) revoke(id string) *proto.Error {
	inv := find(c.before.invites, func(inv *certificate) bool { return inv.shortID() == id })
	if inv == nil {
		return proto.Errorf(proto.NotFound, "no invite %s is known here; `meshd invite ls --all` lists them", id)
	}
	if cut := c.before.revoked[inv]; cut == nil || cut.Kind != revocation {
		c.sign(terms{Kind: revocation, Key: inv.Key})
		c.log(proto.Event{Kind: proto.InviteEnded, ID: id})
	}
	return nil
}

func (c *change) expel(name string) *proto.Error {
	k := c.keeper
	// A name that has passed to a new key leaves the old one admitted. A certificate does not
	// prove whose key it names, so that of another runtime is left alone.
	keys := []proto.Key{k.keyOf(name)}
	for _, known := range c.before.all {
		switch {
		case known.Kind != admission && known.Kind != appointment || known.Name != name || slices.Contains(keys, known.Key):
		case k.otherName(name, known.Key) != "":
			c.warnf("a key that was let in as %s is known as that of %s, and stays; expel that runtime too if it is the same", name, k.otherName(name, known.Key))
		default:
			keys = append(keys, known.Key)
		}
	}
	keys = slices.DeleteFunc(keys, func(key proto.Key) bool { return key == proto.Key{} || key == k.peers.Key })
	switch {
	case len(keys) == 0 && name == k.peers.Self:
		return proto.FieldErrorf(proto.InvalidRequest, "runtime", "%s is this runtime; expel it on another admin", name)
	case len(keys) == 0:
		return proto.Errorf(proto.NotFound, "no runtime %s is known here; `meshd status --all` lists them", name)
	}
	for _, key := range keys {
		if c.before.expelled[key] == nil {
			c.sign(terms{Kind: expulsion, Name: name, Key: key})
		}
		if held := k.passes.byKey[key]; held != nil && held.invite.CI {
			c.warnf("%s is a CI job, and whoever has its invite can start another; `meshd invite revoke %s` stops that", name, held.invite.shortID())
		}
	}
	// A member that has yet to hear may admit a new key by an invite that the expelled kept. Only a revocation undoes that.
	after := c.onto(c.before)
	for _, inv := range c.before.invites {
		if !inv.CI && after.revoked[inv] != nil && c.before.closed(inv, proto.Key{}, k.now().Wall) == nil {
			c.sign(terms{Kind: revocation, Name: name, Key: inv.Key})
		}
	}
	// The members that the mesh began with were not the admin's choice. Only an altered meshd
	// admits more without an invite, and those cannot be told from the first.
	smuggled := len(c.before.redeemed[nil]) > c.before.all[0].Count
	var favoured []string
	for _, known := range c.before.all {
		chosen := known.Kind == appointment || known.invite != nil || known.Kind == admission && smuggled
		by := slices.Contains(keys, known.Signer) || known.invite != nil && slices.Contains(keys, known.invite.Signer)
		label := known.Name
		if key := k.keyOf(label); key != (proto.Key{}) && key != known.Key {
			label = "another key under the name " + label
		}
		if chosen && by && known.Key != k.peers.Key && after.admits(known) && !slices.Contains(favoured, label) {
			favoured = append(favoured, label)
		}
	}
	if len(favoured) > 0 {
		c.warnf("those that %s let in or made admins stay so: %s; if its key was stolen, expel any that you do not know", name, strings.Join(favoured, ", "))
	}
	c.log(proto.Event{Kind: proto.RuntimeExpelled, Runtime: name})
	return nil
}

func (c *change) appoint(name string) *proto.Error {
	key := c.keeper.keyOf(name)
	switch {
	case key == proto.Key{}:
		return proto.Errorf(proto.NotFound, "no runtime %s is known here; `meshd status --all` lists them", name)
	case c.before.membership(name, key) == nil:
		return proto.Errorf(proto.NotPermitted, "%s is a CI job or is shut out, and only a member can be an admin; name another", name)
	case c.before.office(name, key) == nil:
		c.sign(terms{Kind: appointment, Name: name, Key: key})
		c.log(proto.Event{Kind: proto.AdminAdded, Runtime: name})
	}
	return nil
}

func (c *change) dismiss(name string) *proto.Error {
	if !slices.ContainsFunc(c.before.all, func(known *certificate) bool { return known.Name == name }) {
		return proto.Errorf(proto.NotFound, "no member %s is known here; `meshd status --all` lists them", name)
	}
	if !slices.ContainsFunc(c.before.admins(), func(admin string) bool { return admin != name }) {
		return proto.Errorf(proto.NotPermitted, "%s is the only admin; first name another with `meshd admin add`", name)
	}
	for _, office := range c.before.all {
		if office.Name != name || !slices.Contains(c.before.offices[office.Key], office) {
			continue
		}
		t := terms{Kind: dismissal, Name: name, Office: &office.id}
		if office.Key == c.keeper.peers.Key {
			t.Under = office.id // Under another of our offices, it would be disowned with that one.
		}
		c.sign(t)
	}
	c.log(proto.Event{Kind: proto.AdminRemoved, Runtime: name})
	for _, inv := range c.before.invites {
		if inv.by() == name && c.before.closed(inv, proto.Key{}, c.keeper.now().Wall) == nil {
			c.warnf("invite %s of %s stays open; `meshd invite revoke %[1]s` ends it", inv.shortID(), name)
		}
	}
	return nil
}
