package proto

// IsUpkeep reports whether a request keeps or gives back what a client already
// has. A sidecar reserves room for these, because refusing one would cost a
// holder its lease or make an overload last longer.
func IsUpkeep(req Request) bool {
	switch req.(type) {
	case *RenewRequest, *TouchRequest, *ReleaseRequest, *AckRequest, *SessionCloseRequest, *LeaveRequest:
		return true
	}
	return false
}

// Stopping returns the refusal of a sidecar that has begun to stop.
func Stopping() *Error {
	return Errorf(ShuttingDown, "the sidecar is stopping; ask again once it has started")
}
