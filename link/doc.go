// Package link carries frames between the runtimes of a mesh.
//
// It owns TLS from the mesh secret, the gate that turns a connection into a
// ready link, the keys of each link in a restricted mesh, backoff, liveness, hubs and discovery. It may not look inside a
// frame: relaying, routing and sending again belong to its [Handler], which
// must tolerate lost frames and send something on each link every
// [proto.BeatInterval], less the beats that [Manager.Allow] lets it skip.
//
// Every NATS connection is run by a carrier: one goroutine that owns the state
// of the peers met there and calls the Handler, and one that writes. Dialled
// connections, the peer port and hubs differ only in their medium, so they all
// pass the same gate.
package link
