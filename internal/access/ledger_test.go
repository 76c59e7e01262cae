package access

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

const noon = proto.Micros(1_800_000_000_000_000)

var testMesh = proto.MeshID{1}

func signerOf(name string) proto.Signer { return proto.NewSigner(sha256.Sum256([]byte(name))) }
func keyOf(name string) proto.Key       { return signerOf(name).Key() }

// fixture is a mesh that a has restricted, in which b and c are admins and m is a member.
type fixture struct {
	*ledger
	t testing.TB
	// officeOf and admissionOf give ids by name.
	officeOf, admissionOf map[string]proto.Hash
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{ledger: newLedger(testMesh, signerOf("")), t: t, officeOf: map[string]proto.Hash{}, admissionOf: map[string]proto.Hash{}}
	f.officeOf["a"] = f.add(sign(terms{Kind: charter, Under: anchor(testMesh), Name: "a", Key: keyOf("a"), Count: 4}, signerOf("a")))
	for _, name := range []string{"a", "b", "c", "m"} {
		f.admissionOf[name] = f.add(f.signed("a", terms{Kind: admission, Name: name, Key: keyOf(name)}))
	}
	for _, name := range []string{"b", "c"} {
		f.officeOf[name] = f.add(f.signed("a", terms{Kind: appointment, Name: name, Key: keyOf(name)}))
	}
	return f
}

// signed returns what an admin signs that knows the ledger as it is now.
func (f *fixture) signed(by string, t terms) []byte {
	t.Under, t.At = f.officeOf[by], noon
	for _, known := range f.all {
		if (&certificate{terms: t}).isCut() && t.covers(known) {
			t.Keep = append(t.Keep, known.id[:]...)
		}
	}
	return sign(t, signerOf(by))
}

func (f *fixture) add(raws ...[]byte) proto.Hash {
	f.t.Helper()
	var err error
	if f.ledger, err = f.with(raws); err != nil {
		f.t.Fatal(err)
	}
	return idOf(raws[0])
}

func (f *fixture) expel(by, name string) []byte {
	return f.signed(by, terms{Kind: expulsion, Name: name, Key: keyOf(name)})
}

// invite issues one for an hour, whose key is that of its label.
func (f *fixture) invite(by, label string, uses int, ci bool) proto.Hash {
	return f.add(f.signed(by, terms{Kind: invite, Key: keyOf(label), Expires: noon.Add(time.Hour), Count: uses, CI: ci}))
}

func passFor(name string, inv proto.Hash, label string) []byte {
	return sign(terms{Kind: pass, Under: inv, Name: name, Key: keyOf(name)}, signerOf(label))
}

func (f *fixture) redeem(by, name string, pass []byte, at proto.Micros) []byte {
	return sign(terms{Kind: admission, Under: f.admissionOf[by], At: at, Name: name, Key: keyOf(name), Pass: pass}, signerOf(by))
}

func (f *fixture) wantMembers(want ...string) {
	f.t.Helper()
	got := slices.DeleteFunc([]string{"a", "b", "c", "m", "x", "y"}, func(name string) bool { return f.membership(name, keyOf(name)) == nil })
	if !slices.Equal(got, want) {
		f.t.Fatalf("the members are %v, want %v", got, want)
	}
}

func (f *fixture) wantRefused(name string, raw []byte, at proto.Micros, code proto.Code) {
	f.t.Helper()
	p, _ := f.readPass(raw)
	if status, err := f.judge(name, keyOf(name), p, at); status.mayLink() || err == nil || err.Code != code {
		f.t.Fatalf("%s has status %d and the refusal %v, want %s", name, status, err, code)
	}
}

func TestAForgedOrReplayedAdmissionIsRefused(t *testing.T) {
	f := newFixture(t)
	open, counted, ci := f.invite("a", "open", 0, false), f.invite("a", "counted", 1, false), f.invite("a", "ci", 0, true)
	good := f.redeem("m", "x", passFor("x", open, "open"), noon)
	altered := slices.Clone(good)
	altered[len(altered)-1] ^= 1
	x := terms{Kind: admission, Name: "x", Key: keyOf("x")}
	under := func(t terms, id proto.Hash) terms { t.Under = id; return t }
	for what, raw := range map[string][]byte{
		"altered":                             altered,
		"with another's signature":            slices.Concat(f.all[0].raw[:signatureBytes], good[signatureBytes:]),
		"signed under another's office":       sign(under(x, f.officeOf["a"]), signerOf("m")),
		"by a member, without a pass":         sign(under(x, f.admissionOf["m"]), signerOf("m")),
		"by an invite's key":                  sign(under(x, open), signerOf("open")),
		"by the newcomer":                     f.redeem("x", "x", passFor("x", open, "open"), noon),
		"with another runtime's pass":         f.redeem("m", "y", passFor("x", open, "open"), noon),
		"with a pass under another key":       f.redeem("m", "x", passFor("x", open, "guess"), noon),
		"with a pass that names no invite":    f.redeem("m", "x", passFor("x", f.admissionOf["m"], "m"), noon),
		"after the invite expired":            f.redeem("m", "x", passFor("x", open, "open"), noon.Add(time.Hour)),
		"for a counted invite of another":     f.redeem("m", "x", passFor("x", counted, "counted"), noon),
		"for an invite for CI":                f.redeem("a", "x", passFor("x", ci, "ci"), noon),
		"that is a pass":                      passFor("x", open, "open"),
		"that is a charter":                   sign(terms{Kind: charter, Under: anchor(testMesh), Name: "x", Key: keyOf("x")}, signerOf("x")),
		"that is a member's appointment":      sign(terms{Kind: appointment, Under: f.admissionOf["m"], Name: "m", Key: keyOf("m")}, signerOf("m")),
		"that is an expulsion by CI":          sign(terms{Kind: expulsion, Under: ci, Name: "a", Key: keyOf("a")}, signerOf("ci")),
		"that disowns the office of its own":  sign(terms{Kind: expulsion, Under: f.officeOf["b"], Name: "a", Key: keyOf("a")}, signerOf("b")),
		"that is a dismissal, but of nothing": sign(terms{Kind: dismissal, Under: f.officeOf["a"], Name: "b"}, signerOf("a")),
	} {
		if grown, err := f.with([][]byte{raw}); err == nil || grown != f.ledger {
			t.Errorf("a certificate %s was taken", what)
		}
	}
	if _, err := newLedger(proto.MeshID{2}, f.verifier).with(rawOf(f.all)); !errors.Is(err, errOtherCharter) {
		t.Errorf("another mesh takes these certificates: %v", err)
	}
	f.wantRefused("y", passFor("x", ci, "ci"), noon, proto.InviteRevoked)
	f.add(good)
	f.wantMembers("a", "b", "c", "m", "x")
	if f.membership("y", keyOf("x")) != nil {
		t.Error("a key is a member under another name")
	}
}

func TestAnInviteSaysWhyItIsClosed(t *testing.T) {
	f := newFixture(t)
	once, ci, shared, ofB := f.invite("a", "once", 1, false), f.invite("a", "ci", 0, true), f.invite("a", "shared", 0, false), f.invite("b", "b's", 0, true)
	f.wantRefused("x", passFor("x", ci, "ci"), noon.Add(time.Hour), proto.InviteExpired)
	f.add(f.redeem("a", "x", passFor("x", once, "once"), noon))
	f.wantRefused("y", passFor("y", once, "once"), noon, proto.InviteUsedUp)
	f.add(f.signed("c", terms{Kind: revocation, Key: keyOf("ci")}))
	f.wantRefused("y", passFor("y", ci, "ci"), noon, proto.InviteRevoked)

	// Whoever is expelled cannot return under a new key with an invite that it kept.
	f.add(f.redeem("m", "y", passFor("y", shared, "shared"), noon))
	f.add(f.expel("a", "y"), f.expel("a", "b"))
	f.wantRefused("y", passFor("y", shared, "shared"), noon, proto.Expelled)
	f.wantRefused("z", passFor("z", shared, "shared"), noon, proto.InviteRevoked)
	f.wantRefused("z", passFor("z", ofB, "b's"), noon, proto.InviteRevoked)
}

func TestNothingCanBeBackdatedPastACut(t *testing.T) {
	for what, cut := range map[string]func(*fixture) []byte{
		"the signer's expulsion": func(f *fixture) []byte { return f.expel("a", "m") },
		"the invite's revocation": func(f *fixture) []byte {
			return f.signed("a", terms{Kind: revocation, Key: keyOf("open")})
		},
	} {
		t.Run(what, func(t *testing.T) {
			f := newFixture(t)
			open := f.invite("b", "open", 0, false)
			f.add(f.redeem("m", "x", passFor("x", open, "open"), noon))
			f.add(cut(f), f.redeem("m", "y", passFor("y", open, "open"), noon.Add(-time.Hour)))
			if f.membership("x", keyOf("x")) == nil {
				t.Error("the admission from before does not stand")
			}
			f.wantRefused("y", nil, noon, proto.NotAdmitted)
		})
	}
	for what, cut := range map[string]func(*fixture) []byte{
		"an admin's expulsion": func(f *fixture) []byte { return f.expel("a", "b") },
		"an admin's dismissal": func(f *fixture) []byte {
			return f.signed("a", terms{Kind: dismissal, Name: "b", Office: new(f.officeOf["b"])})
		},
	} {
		t.Run(what, func(t *testing.T) {
			f := newFixture(t)
			f.add(cut(f))
			late := f.invite("b", "late", 0, true)
			f.add(f.signed("b", terms{Kind: admission, Name: "x", Key: keyOf("x")}), f.expel("b", "m"))
			f.officeOf["x"] = f.add(f.signed("b", terms{Kind: appointment, Name: "x", Key: keyOf("x")}))
			f.add(f.expel("x", "c"))
			f.wantRefused("x", nil, noon, proto.NotAdmitted)
			f.wantRefused("y", passFor("y", late, "late"), noon, proto.InviteRevoked)
			if admins := f.admins(); !slices.Equal(admins, []string{"a", "c"}) || f.out(keyOf("m")) || len(f.overruled) != 2 {
				t.Errorf("the admins are %v, and %d cuts are overruled", admins, len(f.overruled))
			}
		})
	}
}

func TestAdminsThatExpelEachOtherAreAllOutAndBringNobodyBack(t *testing.T) {
	f := newFixture(t)
	f.add(f.expel("b", "c"), f.expel("c", "b"))
	f.wantMembers("a", "m")
	f.add(f.expel("c", "m"))
	f.wantMembers("a")

	f = newFixture(t)
	f.add(f.expel("a", "b"), f.expel("b", "c"), f.expel("c", "a"))
	f.wantMembers("m")

	// One that is expelled by a third is no longer part of a circle.
	f = newFixture(t)
	f.add(f.expel("b", "c"), f.expel("c", "b"), f.expel("c", "m"), f.expel("a", "c"))
	f.wantMembers("a", "b", "m")
}

func TestTheOrderOfCertificatesDoesNotMatter(t *testing.T) {
	random, admins, outcomes := rand.New(rand.NewPCG(1, 2)), []string{"a", "b", "c"}, map[string]bool{}
	for range 100 {
		f := newFixture(t)
		var raws [][]byte
		for range 1 + random.IntN(6) {
			by, of := admins[random.IntN(3)], admins[random.IntN(3)]
			if random.IntN(2) == 0 {
				raws = append(raws, f.signed(by, terms{Kind: dismissal, Name: of, Office: new(f.officeOf[of])}))
			} else {
				raws = append(raws, f.expel(by, of))
			}
		}
		outcome := func() string {
			l := f.ledger
			random.Shuffle(len(raws), func(i, j int) { raws[i], raws[j] = raws[j], raws[i] })
			for _, raw := range raws {
				l, _ = l.with([][]byte{raw})
			}
			outcomes[fmt.Sprint(l.admins())] = true
			return fmt.Sprint(l.sum, l.admins(), len(l.cuts), l.out(keyOf("a")), l.out(keyOf("b")), l.out(keyOf("c")))
		}
		for first := outcome(); len(raws) > 0 && random.IntN(4) > 0; {
			if again := outcome(); again != first {
				t.Fatalf("the same certificates give %s and %s", first, again)
			}
		}
	}
	if len(outcomes) < 7 {
		t.Errorf("only these sets of admins were reached: %v", outcomes)
	}
}

func TestVersion1CertificatesKeepTheirMeaning(t *testing.T) {
	data, err := os.ReadFile("testdata/v1/access.msgpack")
	var saved proto.Access
	if err == nil {
		_, err = proto.Unmarshal(data, &saved)
	}
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{ledger: newLedger(testMesh, signerOf("")), t: t}
	f.add(saved.Certificates...)
	f.wantMembers("a", "b", "m", "x")
	f.wantRefused("y", saved.Pass, noon, proto.InviteUsedUp)
	if got, want := fmt.Sprintf("%v %d %x", f.admins(), len(f.cuts), f.sum), "[a] 3 96086f878060ed3a45e6545939df3a91"; got != want {
		t.Errorf("the admins, cuts and sum are %s, want %s", got, want)
	}
}

// FuzzCertificate gives a ledger bytes as they are, and bytes that an admin has signed.
func FuzzCertificate(f *testing.F) {
	base := newFixture(f)
	open := base.invite("a", "open", 0, false)
	for _, raw := range append(rawOf(base.all), passFor("x", open, "open"), base.redeem("b", "x", passFor("x", open, "open"), noon),
		base.expel("b", "a"), base.signed("b", terms{Kind: dismissal, Name: "c", Office: new(base.officeOf["c"])}), base.signed("b", terms{Kind: revocation, Key: keyOf("open")})) {
		f.Add(raw[signatureBytes:])
	}
	admin := signerOf("b")
	f.Fuzz(func(t *testing.T, body []byte) {
		if grown, _ := base.with([][]byte{body, slices.Concat(make([]byte, signatureBytes), body)}); grown != base.ledger {
			t.Fatal("a certificate that nobody signed was taken")
		}
		signature := admin.Sign(signedBytes(sha256.Sum256(body)))
		raw := slices.Concat(signature[:], body)
		_, _ = base.readPass(raw)
		grown, _ := base.with([][]byte{raw})
		again, err := newLedger(testMesh, admin).with(rawOf(grown.all))
		if err != nil || again.sum != grown.sum || !slices.Equal(again.admins(), grown.admins()) {
			t.Fatalf("the ledger does not load as it was: %v", err)
		}
		for _, c := range grown.all {
			_, _ = grown.judge(c.Name, c.Key, nil, noon)
			grown.chain(grown.evidence(c.Key, nil)...)
		}
		for _, inv := range grown.invites {
			grown.describe(inv, noon)
		}
		_, _ = Prepare(proto.Access{Pass: raw}, Start{Mesh: testMesh, Name: "x", Signer: admin, Invite: append(rawOf(base.all), raw), InviteKey: admin})
	})
}
