package proto

// DoctorReply answers a [DoctorRequest].
type DoctorReply struct {
	// OK is false if any finding is an error.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// Add appends a finding.
func (r *DoctorReply) Add(f Finding) {
	r.Findings = append(r.Findings, f)
	r.OK = r.OK && f.Severity != SeverityError
}

// Finding is one thing that is wrong, and what to do about it.
type Finding struct {
	Code     FindingCode `json:"code"`
	Severity Severity    `json:"severity"`
	Runtime  string      `json:"runtime"`
	Message  string      `json:"message"`
	Remedy   string      `json:"remedy"`
	// SymptomOf is the code of another finding that explains this one.
	SymptomOf FindingCode `json:"symptom_of,omitempty"`
	// More counts the findings like this one that it stands for.
	More int `json:"more,omitempty"`
}

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	SeverityWarning Severity = "warning"
	SeverityError   Severity = "error"
)

// FindingCode is the stable name of a finding.
type FindingCode string

// What doctor can find.
const (
	FindingClaimsNotReplicating FindingCode = "claims_not_replicating"
	FindingUnseenEntries        FindingCode = "unseen_entries"
	FindingLinkRejected         FindingCode = "link_rejected"
	FindingClockSkew            FindingCode = "clock_skew"
	FindingContestedClaims      FindingCode = "contested_claims"
	FindingUndeliveredMessages  FindingCode = "undelivered_messages"
	FindingWeakWritePolicy      FindingCode = "weak_write_policy"
	FindingWorkUnreported       FindingCode = "work_unreported"
	FindingDiskLow              FindingCode = "disk_low"
	FindingNewerFormat          FindingCode = "newer_format"
	FindingStorageFailed        FindingCode = "storage_failed"
	FindingHistoryDamaged       FindingCode = "history_damaged"
	FindingNameTaken            FindingCode = "name_taken"
	FindingEntryRejected        FindingCode = "entry_rejected"
	FindingStalled              FindingCode = "replication_stalled"
	FindingLinkFailing          FindingCode = "link_failing"
	FindingNoLink               FindingCode = "no_link"
	FindingNotJoined            FindingCode = "not_joined"
	FindingMemberAway           FindingCode = "member_away"
	FindingMeshFull             FindingCode = "mesh_full"
	FindingDeadlock             FindingCode = "deadlock"
	FindingHookGone             FindingCode = "hook_gone"
	FindingOlderRelease         FindingCode = "older_release"
	FindingNoMajority           FindingCode = "no_majority"
	FindingMajorityAtRisk       FindingCode = "majority_at_risk"
	FindingNotVoting            FindingCode = "not_voting"
	FindingVotersChanging       FindingCode = "voters_changing"
	FindingProtectionUnseen     FindingCode = "protection_unseen"
)
