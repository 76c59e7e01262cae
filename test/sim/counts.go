package sim

import "github.com/meshd/meshd/proto"

// branchCounts says of each rare branch how many runs reached it.
type branchCounts map[rareBranch]int

// rareBranch is something that a run may never come to.
type rareBranch string

const (
	contest              rareBranch = "contest"
	lost                 rareBranch = "claim lost"
	lapse                rareBranch = "lapse"
	expiry               rareBranch = "claim expired"
	promised             rareBranch = "claim confirmed by others"
	nextHolder           rareBranch = "next holder with a higher fence"
	headOfQueue          rareBranch = "part at the head of the queue"
	newEpoch             rareBranch = "new epoch"
	heir                 rareBranch = "name taken over"
	halted               rareBranch = "identity conflict"
	refusedLink          rareBranch = "link refused"
	unreadBeat           rareBranch = "beat asked for whole"
	startFromCheckpoint  rareBranch = "start from a checkpoint"
	followFromCheckpoint rareBranch = "catch-up from a checkpoint"
	skimmed              rareBranch = "history stored and not folded"
	eventsBetweenParts   rareBranch = "events inside a checkpoint"
	left                 rareBranch = "runtime left"
	forgotten            rareBranch = "runtime forgotten"
	droppedReplica       rareBranch = "replica dropped"
	crashBetweenEffects  rareBranch = "crash between effects"
	cleanStop            rareBranch = "clean stop"
	failedWrite          rareBranch = "failed write"
	failedDelivery       rareBranch = "failed delivery"
	redelivery           rareBranch = "message delivered again"
	returned             rareBranch = "message returned"
	droppedAck           rareBranch = "ack dropped"
	repeatedClaim        rareBranch = "claim request repeated"
	grantAfterReturn     rareBranch = "grant after a return"
	grantToNewcomer      rareBranch = "grant to an ephemeral newcomer"
	forgottenHolder      rareBranch = "refused for a forgotten holder"
	catchingUp           rareBranch = "refused while catching up"
	outwaited            rareBranch = "dead waiter outwaited"
	droppedOut           rareBranch = "job forgotten unasked, without voters"
	votedOut             rareBranch = "job forgotten unasked, with voters"
	cutOff               rareBranch = "claim of a job that is cut off ended"
	grantAfterDropOut    rareBranch = "grant to a job that was forgotten unasked"
	handedOver           rareBranch = "claim handed to another runtime"
	handedOverHere       rareBranch = "claim handed over within a runtime"
	lockHandedOver       rareBranch = "lock handed over"
	queuePassed          rareBranch = "claim handed over past a waiter"
	acceptanceFailed     rareBranch = "accepted, and not granted"
	offerLapsed          rareBranch = "offer lapsed"
	grantAfterVoid       rareBranch = "grant after a void"
	lockFollows          rareBranch = "lock after another runtime's"
	lockPassed           rareBranch = "lock after one that was never released"
	lockRenewed          rareBranch = "lock renewed"
	lockRaised           rareBranch = "claim raised to a lock"
	noMajority           rareBranch = "refused without a majority"
	votersChanged        rareBranch = "voters changed"
	votersForced         rareBranch = "voters forced"
	earlyGrant           rareBranch = "grant answered before it was stored"
	earlyRestored        rareBranch = "such a grant stored by the next start"
	fullLeaseWaiter      rareBranch = "waiter with a full lease"
	slotAfterWait        rareBranch = "second slot after a wait"
	changeWithdrawn      rareBranch = "change of voters withdrawn"
)

// rareBranches lists all that a few hundred seeds must reach between them.
var rareBranches = []rareBranch{
	contest, lost, lapse, expiry, promised, nextHolder, headOfQueue, newEpoch, heir, halted, refusedLink, unreadBeat,
	startFromCheckpoint, followFromCheckpoint, skimmed, eventsBetweenParts, left, forgotten, droppedReplica,
	crashBetweenEffects, cleanStop, failedWrite, failedDelivery, redelivery, returned, droppedAck,
	repeatedClaim, grantAfterReturn, grantToNewcomer, forgottenHolder, outwaited,
	droppedOut, votedOut, cutOff, grantAfterDropOut,
	catchingUp, lockFollows, lockPassed, lockRenewed, lockRaised, noMajority, votersChanged, votersForced, changeWithdrawn,
	handedOver, handedOverHere, lockHandedOver, queuePassed, acceptanceFailed, offerLapsed, grantAfterVoid, refusal(proto.NotOffered),
	refusal(proto.ClaimConflict), refusal(proto.NotActive), refusal(proto.NotHeld), refusal(proto.StorageFailed),
	slotAfterWait, earlyGrant, earlyRestored, fullLeaseWaiter, refusal(proto.Reconfiguring), refusal(proto.ShuttingDown),
}

func refusal(code proto.Code) rareBranch { return rareBranch("refused " + code) }

func (w *world) count(b rareBranch, reached bool) {
	if reached {
		w.reached[b] = 1
	}
}

func (w *world) countRefusal(err *proto.Error) {
	w.count(refusal(err.Code), true)
	w.count(catchingUp, err.Reason == proto.CatchingUp)
	w.count(noMajority, err.Reason == proto.NoMajority)
	for _, c := range err.Conflicts {
		w.count(forgottenHolder, w.ledger.forgotten[c.Runtime] && c.State == proto.Held)
	}
}

func (w *world) countEvent(e *proto.Event) {
	w.count(lost, e.Reason == proto.ReasonLost)
	w.count(expiry, e.Reason == proto.ReasonExpired)
	w.count(headOfQueue, e.Terms != nil && e.Terms.Place != 0 && e.Terms.From == "")
	w.count(left, e.Kind == proto.RuntimeLeft)
	w.count(forgotten, e.Kind == proto.RuntimeForgotten)
	w.count(returned, e.Kind == proto.MessageReturned)
	w.count(droppedAck, e.Kind == proto.AckDropped)
}
