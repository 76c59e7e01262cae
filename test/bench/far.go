package main

import (
	"bytes"
	"context"
	"io"
	"time"
)

// A distance is what a network does to the bytes of one connection.
type distance struct {
	roundTrip time.Duration
	// bitsPerSecond, if set, limits each direction.
	bitsPerSecond int
}

// carry passes bytes on, each as late as the distance makes it, until either end fails.
func (d distance) carry(to io.Writer, from io.Reader) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets, done := make(chan packet, 1024), make(chan struct{})
	defer close(done)
	go func() {
		defer close(packets)
		var freeAt time.Time
		for buffer := make([]byte, 8<<10); ; {
			n, err := from.Read(buffer)
			if now := time.Now(); freeAt.Before(now) {
				freeAt = now
			}
			if d.bitsPerSecond > 0 {
				freeAt = freeAt.Add(time.Duration(8*n) * time.Second / time.Duration(d.bitsPerSecond))
			}
			select {
			case packets <- packet{bytes.Clone(buffer[:n]), freeAt.Add(d.roundTrip / 2)}:
			case <-done:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}

// wayTo returns what other members dial to reach an address across the lab's distance.
func (l *lab) wayTo(address string) (string, error) {
	if l.distance == (distance{}) {
		return address, nil
	}
	p, err := l.startProxy(address, false)
	if err != nil {
		return "", err
	}
	return p.address(), nil
}

// farPort returns the flags of a peer port that is reached across the lab's distance.
func (l *lab) farPort() ([]string, error) {
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	reached, err := l.wayTo(addresses[0])
	return []string{"--peer-listen", addresses[0], "--advertise", reached}, err
}

// farMeshd links each runtime with each, across the lab's distance.
func farMeshd(ctx context.Context, l *lab, w workload) ([]locker, error) {
	ports := make([][]string, w.members)
	for i := range ports {
		var err error
		if ports[i], err = l.farPort(); err != nil {
			return nil, err
		}
	}
	// Of two --peer-listen flags the later counts.
	m, err := l.startMesh(ctx, "far", w.members, func(earlier mesh) []string {
		return append(fullyLinked("strict")(earlier), ports[len(earlier)]...)
	})
	if err != nil {
		return nil, err
	}
	return m.lockers(w)
}

// farRow puts 40 ms between any two members. The clients are beside one runtime, or the leader.
func farRow(ctx context.Context, l *lab) error {
	race := func(w workload, report func(ours, theirs loads)) error {
		return l.apart(ctx, func(ctx context.Context, l *lab) error {
			l.distance = distance{roundTrip: 40 * time.Millisecond}
			ours, theirs, err := l.race(ctx, w, farMeshd, etcd)
			if err == nil {
				report(ours, theirs)
			}
			return err
		})
	}
	w := workload{members: 3, clients: 16}
	err := race(w, func(ours, theirs loads) {
		l.report.compare("40 ms round trip, 16 clients: time to claim",
			ours.figure(load.timeToClaim, inTime, ""), theirs.figure(load.timeToClaim, inTime, "etcd"), atMost(1.1))
	})
	if err != nil {
		return err
	}
	// Each client needs some turns, and etcd gives about ten a second in all.
	l.duration *= 3
	w.contended = true
	return race(w, func(ours, theirs loads) {
		l.report.compare("40 ms round trip, 16 clients on one path: cycles", ours.rate(""), theirs.rate("etcd"), atLeast(10))
	})
}
