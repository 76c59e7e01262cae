package proto

// Features is a set of rules that a release keeps to and the first did not.
// Beats carry it, so that nobody relies on a rule that a member lacks. A bit
// never changes its meaning.
type Features uint64

// The features.
const (
	// FeatureForgottenLeases: its beats name a forgotten runtime for as long as
	// that one's leases run, and it grants nothing before it has folded those.
	FeatureForgottenLeases Features = 1 << iota
	// FeatureShortWaits: its claims have a lease of at most [WaitingTTL] while they wait.
	FeatureShortWaits
	// FeatureLocks: it can vote, and claims protected scopes only as locks.
	FeatureLocks
	// FeatureBreak: it acts on a [Break].
	FeatureBreak
	// FeatureHandover: it can accept an [Offer], and acts on a [Void].
	FeatureHandover
	// FeatureEarlyGrants: it knows [Event.Early], and does not report it as a newer format.
	FeatureEarlyGrants
	// FeatureShortBeats: it reads a [Report] that has only [Changes], and waits for a runtime that skips beats.
	FeatureShortBeats
	// FeatureRestrict: it can link with a restricted mesh.
	FeatureRestrict

	// KnownFeatures is what this release understands.
	KnownFeatures = FeatureForgottenLeases | FeatureShortWaits | FeatureLocks | FeatureBreak | FeatureHandover | FeatureEarlyGrants | FeatureShortBeats | FeatureRestrict
)

// Has reports whether f includes all of wanted.
func (f Features) Has(wanted Features) bool { return f&wanted == wanted }
