// Package doctor owns what `meshd doctor` can say: each problem's code, severity
// and remedy, which problems explain which, and how like findings are grouped.
// Other packages supply the facts. It is pure.
package doctor

import (
	"cmp"

	"github.com/meshd/meshd/proto"
)

const (
	warning = proto.SeverityWarning
	severe  = proto.SeverityError

	mendHub    = "Do what the message says. A changed file or hub is tried within 30 s. To change a flag, give it to `meshd restart`."
	raiseLimit = "Raise the limit in the hub's configuration and reload it. The hub is tried again within 30 s."
)

// The problems. In a remedy, NAME stands for the runtime that a finding is about.
var (
	Paused = Problem{proto.FindingNoLink, warning, "Run `meshd link resume`."}
	NoLink = Problem{proto.FindingNoLink, warning,
		"Check the network and that the others run; `meshd link ls` shows why each attempt failed. If a member has a new address, run `meshd link add HOST:PORT`. " +
			"Killed CI jobs drop out by themselves, unless they run the first release. For other members that are gone for good, run `meshd forget` with their names, or with --away for all that are away."}
	LinkFails  = Problem{proto.FindingLinkFailing, warning, "Check the address and the network. Change a hub with `meshd restart --hub URL`, and drop an address with `meshd link remove`."}
	NotInvited = Problem{proto.FindingNotJoined, severe,
		"Start the sidecar with --join or MESHD_JOIN set to the output of `meshd invite`, or claim with --require local to work alone."}
	NotJoined = Problem{proto.FindingNotJoined, severe,
		"Start a member that has joined, such as the inviter, and restore the link to it; `meshd link ls` shows why each attempt failed. To work alone, claim with --require local."}
	AllLeft = Problem{proto.FindingNotJoined, severe,
		"Link with any runtime of the mesh. If they are all gone for good, run `meshd forget` with the name of one; `meshd status --all` lists them."}
	JobCutOff = Problem{proto.FindingNotJoined, severe,
		"Restore a link, and it joins again by itself; `meshd link ls` shows why each attempt failed. If the others are gone for good, run `meshd forget --away`."}
	JobWithoutVoters = Problem{proto.FindingNotJoined, severe,
		"Start the voters or restore the links to them, and it joins by itself; `meshd voters` shows them. To work alone, claim with --require local."}
	JobAway = Problem{proto.FindingMemberAway, warning,
		"It is ephemeral, so it is forgotten by itself: within two minutes if most voters answer, or after 15 in a mesh without voters. " +
			"If it has surely stopped, `meshd forget NAME` does that at once."}
	MemberAway = Problem{proto.FindingMemberAway, warning, "Start it or restore its link. If it is gone for good, run `meshd forget NAME`; `meshd forget --away` forgets all that are away."}
	MeshFull   = Problem{proto.FindingMeshFull, severe,
		"Run `meshd forget` for members that are gone for good (--away forgets all that are away), or `meshd leave` on those that are not needed; `meshd status --all` lists them."}
	OlderRelease = Problem{proto.FindingOlderRelease, warning, "Upgrade meshd on NAME, and restart its sidecar."}
	NewerFormat  = Problem{proto.FindingNewerFormat, warning, "Upgrade meshd on this runtime."}

	HolderPaused   = Problem{proto.FindingClaimsNotReplicating, severe, Paused.remedy}
	HolderUnlinked = Problem{proto.FindingClaimsNotReplicating, severe, "Restore a link; `meshd status` shows what is being dialled."}
	HolderAway     = Problem{proto.FindingClaimsNotReplicating, severe,
		"Restore a link to it, or wait for the claims to lapse; `meshd ls --runtime NAME` shows when. If it is gone for good, run `meshd forget NAME`; " +
			"`meshd break CLAIM --now --reason TEXT` then frees a claim that is no lock."}
	HolderJobAway = Problem{proto.FindingClaimsNotReplicating, severe,
		"It is ephemeral, so it drops out by itself if it was killed. Its claims lapse with their leases; `meshd ls --runtime NAME` shows when."}
	Contest = Problem{proto.FindingContestedClaims, warning,
		"The lower of each pair is released as lost once the two runtimes hear each other; `meshd ls` shows them."}
	Uncompared = Problem{proto.FindingContestedClaims, warning,
		"Have its holder release it, and claim directories, or patterns that begin with one."}
	Deadlock = Problem{proto.FindingDeadlock, severe,
		"Have one of them release what it holds, or stop waiting. Claiming all paths in one request avoids this."}

	NoMajority = Problem{proto.FindingNoMajority, severe,
		"Start the voters, or restore the links to them. If most are gone for good, run `meshd voters force --lost` with their names."}
	NoMajorityYet    = Problem{proto.FindingNoMajority, severe, "Wait until the forced change of voters is in force."}
	VotersOutOfReach = Problem{proto.FindingNoMajority, warning, "Restore a link. Paths that are not protected can be claimed meanwhile, on an ephemeral runtime for up to a minute."}
	MajorityAtRisk   = Problem{proto.FindingMajorityAtRisk, warning,
		"Bring back those that `meshd voters` does not show as voting, or name three or five that answer with `meshd voters set`."}
	OneVoter     = Problem{proto.FindingMajorityAtRisk, warning, "If that is not intended, start two more runtimes with --voter, and name all three with `meshd voters set`."}
	Unseated     = Problem{proto.FindingNotVoting, warning, "Run `meshd voters set` with the same names, which seats it again. Without a majority, run `meshd voters force --lost NAME`."}
	Ineligible   = Problem{proto.FindingNotVoting, warning, "Run `meshd restart --voter` on NAME."}
	VotersForced = Problem{proto.FindingVotersChanging, warning, "Keep the lost voters stopped, and NAME running; `meshd voters` there shows when the change is due."}

	ChangeUnfinished = Problem{proto.FindingVotersChanging, warning,
		"Start NAME, which withdraws the change. If it is gone for good, run `meshd voters set`, or without a majority `meshd voters force`."}
	ProtectionUnseen = Problem{proto.FindingProtectionUnseen, warning, "Link it with the mesh once. If it is gone for good, run `meshd forget NAME`."}

	ShutOut        = Problem{proto.FindingShutOut, severe, "Do what the message says. To work without the mesh, use a new data directory."}
	NoAdmin        = Problem{proto.FindingNoAdmin, warning, "Start an admin that has departed. If all are gone for good, see `meshd admin recover --help`."}
	InviteExpiring = Problem{proto.FindingInviteExpiring, warning, "Run `meshd invite --ci` on an admin, and put the new invite in the settings of CI."}
	Overruled      = Problem{proto.FindingOverruled, warning, "If it was meant, do it again on an admin."}

	UnseenWhileAway = Problem{proto.FindingUnseenEntries, warning,
		"They go out when a link returns. If the runtime is gone for good, run `meshd forget NAME`."}
	UnseenWhileHeard = Problem{proto.FindingUnseenEntries, warning,
		"It answers, so it may only be catching up. If BEHIND in `meshd status` does not fall, run `meshd doctor` on NAME."}
	Undelivered = Problem{proto.FindingUndeliveredMessages, warning,
		"They stay owed until the session reads them, as with `meshd inbox --follow`, or its runtime departs."}
	Stalled = Problem{proto.FindingStalled, warning,
		"If a hub is a leaf node, give it the max_payload of its upstream server. Then run `meshd link pause` and `meshd link resume`."}
	EntryRejected = Problem{proto.FindingEntryRejected, warning,
		"Nothing of it was stored, and other neighbours are asked. Check the disk and the version of the runtime that passed them on."}

	ClockDrifts = Problem{proto.FindingClockSkew, warning, "Set both clocks by NTP. Beyond 1m0s, a lease may be taken for lapsed while it runs."}
	ClockWrong  = Problem{proto.FindingClockSkew, severe, ClockDrifts.remedy}

	NameShared = Problem{proto.FindingNameTaken, severe,
		"Stop one of the two and give it another name with `meshd repair --new-identity`, then run `meshd forget NAME` where this finding stays."}
	OwnNameTaken = Problem{proto.FindingNameTaken, severe, "Stop this sidecar and give it another name with `meshd repair --new-identity`."}

	// Only the command finds this, since it is about the clone and not the sidecar.
	HookGone = Problem{proto.FindingHookGone, severe, "Run `meshd init` again, which repairs it."}

	WorkUnreported = Problem{proto.FindingWorkUnreported, warning,
		"See that `git status` works in the clone, and that git is on the PATH of the sidecar; `meshd restart` gives it yours."}

	WriteFails = Problem{proto.FindingStorageFailed, severe,
		"Free space or mend the disk under the data directory. The write is tried again by itself; if that does not help, restart the sidecar."}
	SyncFails      = Problem{proto.FindingStorageFailed, severe, "Check the disk. The next write to this journal stores all of it anew."}
	DiskLow        = Problem{proto.FindingDiskLow, warning, "Free some space, or lower the limit with `meshd restart --retain-bytes SIZE`."}
	DiskFull       = Problem{proto.FindingDiskLow, severe, DiskLow.remedy}
	HistoryDamaged = Problem{proto.FindingHistoryDamaged, warning, "Check the disk."}
	JournalDamaged = Problem{proto.FindingHistoryDamaged, severe, "Check the disk, then run `meshd restart`. If the sidecar refuses to start, run `meshd repair`."}
	WeakPolicy     = Problem{proto.FindingWeakWritePolicy, warning, "Run `meshd restart --write-policy strict`."}
)

// linkRemedies says what to do about a link that was rejected with a code.
var linkRemedies = map[proto.Code]string{
	proto.MeshMismatch:     "The two ends are in different meshes. Drop the address with `meshd link remove`, or join with that mesh's invite in a new data directory.",
	proto.NameTaken:        "Rename the newcomer with `meshd repair --new-identity`, or run `meshd forget` on a member if the name's owner is gone for good.",
	proto.IdentityConflict: "A data directory was copied. Stop one of the two sidecars and run `meshd repair --new-identity` on it.",
	proto.ProtocolMismatch: "Upgrade meshd on the older of the two runtimes.",
	proto.HubUntrusted:     mendHub,
	proto.Unauthorized:     mendHub,
	proto.HubLimit:         raiseLimit,
	proto.TooLarge:         raiseLimit,
}

// LinkRejected returns the problem of a rejected link. It is only a warning if nobody
// configured the link here.
func LinkRejected(l proto.Link) Problem {
	p := Problem{proto.FindingLinkRejected, severe, cmp.Or(linkRemedies[l.Code], "Mend what the message names; the link is tried again within 30 s.")}
	// A runtime that is itself shut out has a finding of its own, and one that knocks is no fault of this one.
	if l.Code.ShutsOut() {
		p.remedy = "Do what the message says on the runtime that is shut out, or stop it. If it is dialled from here, run `meshd link remove`."
	}
	if l.Kind == proto.LinkAccepted || l.Kind == proto.LinkDiscovered || l.Code.ShutsOut() {
		p.severity = warning
	}
	return p
}

// causes says which findings explain which. One that is about everyone explains
// its symptoms on any runtime; the others only on the runtime that they name.
var causes = []struct {
	code     proto.FindingCode
	severity proto.Severity
	everyone bool
	symptoms []proto.FindingCode
}{
	{proto.FindingShutOut, severe, true, []proto.FindingCode{
		proto.FindingLinkRejected, proto.FindingLinkFailing, proto.FindingNotJoined, proto.FindingNoLink, proto.FindingClaimsNotReplicating,
	}},
	{proto.FindingLinkRejected, severe, true, []proto.FindingCode{proto.FindingNotJoined, proto.FindingNoLink}},
	{proto.FindingNotJoined, severe, true, []proto.FindingCode{proto.FindingNoLink}},
	{proto.FindingNoLink, warning, true, []proto.FindingCode{proto.FindingMemberAway, proto.FindingProtectionUnseen}},
	{proto.FindingDiskLow, severe, true, []proto.FindingCode{proto.FindingStorageFailed}},
	{proto.FindingMemberAway, warning, false, []proto.FindingCode{proto.FindingUnseenEntries, proto.FindingUndeliveredMessages}},
}
