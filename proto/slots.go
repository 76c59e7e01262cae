package proto

import (
	"path"
	"strconv"
	"strings"
)

// MaxSlots is the most slots that a name can have.
const MaxSlots = 256

// SlotPath returns the path that the holder of a slot claims. Slots count from 1.
func SlotPath(name string, slot int) string { return path.Join(name, "#"+strconv.Itoa(slot)) }

// SlotOf returns the slot that a claim of some paths stands for, or 0.
func SlotOf(paths []string) int {
	if len(paths) != 1 {
		return 0
	}
	number, marked := strings.CutPrefix(path.Base(paths[0]), "#")
	slot, err := strconv.ParseUint(number, 10, 16)
	if !marked || err != nil || slot > MaxSlots {
		return 0
	}
	return int(slot)
}

// TicketName is what a ticket claims, below a name that has slots.
const TicketName = "#queue"

// IsTicket reports whether a claim has the path and the mode of a place in the queue for a slot.
func IsTicket(paths []string, mode Mode) bool {
	return mode == Advisory && len(paths) == 1 && path.Base(paths[0]) == TicketName
}

func (r *ClaimRequest) checkSlots() *Error {
	switch {
	case r.Slots == 0:
	case r.Slots < 0 || r.Slots > MaxSlots:
		return FieldErrorf(InvalidRequest, "slots", "is %d; give the number of holders that the name may have, from 1 to %d", r.Slots, MaxSlots)
	case len(r.Paths) != 1 || strings.ContainsAny(r.Paths[0], "*?"):
		return FieldErrorf(InvalidRequest, "paths", "must be one name without wildcards to go with slots, such as gpu; claim other paths separately")
	case r.Mode != Exclusive:
		return FieldErrorf(InvalidRequest, "mode", "is %s, and a slot has one holder; leave out the mode, or the slots", r.Mode)
	}
	return nil
}
