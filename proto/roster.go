package proto

// Roster is what a runtime knows of others beyond its replicas: members whose
// journal it has yet to fetch, their addresses, and who departed. It is kept in
// the data directory, and peers can restore all of it.
type Roster struct {
	Runtimes List[RosterEntry] `msgpack:"ru"`
	// Stamp is set in a mesh that has voters. It is above the fences of the departed,
	// whose journals may not be here.
	Stamp Stamp `msgpack:"s,omitempty"`
}

// RosterEntry is one runtime of a [Roster].
type RosterEntry struct {
	Runtime   string     `msgpack:"name"`
	Key       Key        `msgpack:"k"`
	Addresses []string   `msgpack:"ad,omitempty"`
	Departure *Departure `msgpack:"de,omitempty"`
	// Since is when the departure was learned. The retention runs from it.
	Since Micros `msgpack:"si,omitempty"`
	// Last is the last mark of a replica that was deleted, kept also if the
	// runtime then comes back.
	Last *Mark `msgpack:"la,omitempty"`
}
