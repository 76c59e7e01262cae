package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	manyClients = 64
	warmUp      = 500 * time.Millisecond
)

// A workload is the same for every system that runs it.
type workload struct {
	members, clients int
	// spread deals the clients out. Otherwise all are on one runtime, or on the
	// leader, which is the best place for them.
	spread bool
	// contended has all clients queue for one path.
	contended bool
	// ttl, if set, is what meshd's clients ask for.
	ttl string
}

// hosts is the number of members that have clients.
func (w workload) hosts() int {
	if w.spread {
		return w.members
	}
	return 1
}

// A system starts its servers and connects the workload's clients.
type system func(context.Context, *lab, workload) ([]locker, error)

func lockers[L locker](clients []L, err error) ([]locker, error) {
	all := make([]locker, len(clients))
	for i, c := range clients {
		all[i] = c
	}
	return all, err
}

func meshdUnder(policy string) system {
	return func(ctx context.Context, l *lab, w workload) ([]locker, error) {
		m, err := l.startMesh(ctx, policy, w.members, fullyLinked(policy))
		if err != nil {
			return nil, err
		}
		return m.lockers(w)
	}
}

// lockers connects a workload's clients.
func (m mesh) lockers(w workload) ([]locker, error) {
	like := client{ttl: w.ttl}
	if w.contended {
		like.wait = "50s"
	}
	return lockers(m[:w.hosts()].clients(w.clients, like))
}

func etcd(ctx context.Context, l *lab, w workload) ([]locker, error) {
	if l.skipEtcd {
		return nil, nil
	}
	cluster, err := l.startEtcd(ctx, w.members)
	if err != nil {
		return nil, err
	}
	return lockers(cluster[:w.hosts()].clients(ctx, w.clients))
}

func natsKV(ctx context.Context, l *lab, w workload) ([]locker, error) {
	leader, err := l.startKV(ctx)
	clients := make([]locker, w.clients)
	for i := 0; i < len(clients) && err == nil; i++ {
		clients[i], err = l.connectKV(ctx, leader)
	}
	return clients, err
}

// loads are the runs of one system.
type loads []load

func (ls loads) figure(of func(load) float64, u unit, label string) figure {
	f := figure{unit: u, label: label}
	for _, l := range ls {
		f.of.add(of(l))
	}
	return f
}

func (ls loads) rate(label string) figure { return ls.figure(load.rate, perSecond, label) }

// race warms two systems up alike, and then has them take turns at a workload.
// A system without clients is left out.
func (l *lab) race(ctx context.Context, w workload, a, b system) (ofA, ofB loads, err error) {
	path := distinctPaths
	if w.contended {
		path = onePath
	}
	var results [2]loads
	var turns []func(int) error
	for i, start := range []system{a, b} {
		clients, err := start(ctx, l, w)
		if err != nil {
			return nil, nil, err
		}
		if len(clients) == 0 {
			continue
		}
		if _, err := cycle(ctx, clients, path, lasting(warmUp)); err != nil {
			return nil, nil, err
		}
		turns = append(turns, func(int) error {
			result, err := cycle(ctx, clients, path, lasting(l.duration))
			results[i] = append(results[i], result)
			return err
		})
	}
	err = interleave(l.runs, turns...)
	return results[0], results[1], err
}

// raceEtcd reports the cycles of meshd and etcd, and returns their runs.
func (l *lab) raceEtcd(ctx context.Context, work string, w workload, t target) (ours, theirs loads, err error) {
	if ours, theirs, err = l.race(ctx, w, meshdUnder("strict"), etcd); err == nil {
		l.report.compare("cycles: "+work, ours.rate(""), theirs.rate("etcd"), t)
	}
	return ours, theirs, err
}

func threeRow(ctx context.Context, l *lab) error {
	_, _, err := l.raceEtcd(ctx, "3 runtimes, 64 clients on one of them", workload{members: 3, clients: manyClients}, atLeast(2))
	return err
}

func aloneRow(ctx context.Context, l *lab) error {
	_, _, err := l.raceEtcd(ctx, "alone, 64 clients", workload{members: 1, clients: manyClients}, atLeast(2.3))
	return err
}

func spreadRow(ctx context.Context, l *lab) error {
	_, _, err := l.raceEtcd(ctx, "64 clients spread over 3 runtimes", workload{members: 3, clients: manyClients, spread: true}, target{})
	return err
}

func contendedRow(ctx context.Context, l *lab) error {
	// Each client needs some turns for their number to say anything.
	l.duration *= 3
	w := workload{members: 3, clients: manyClients, contended: true}
	err := l.apart(ctx, func(ctx context.Context, l *lab) error {
		return l.queue(ctx, "3 runtimes, 64 clients on one of them queueing for one path", w, atLeast(3.5))
	})
	if err != nil {
		return err
	}
	w.spread = true
	err = l.apart(ctx, func(ctx context.Context, l *lab) error {
		return l.queue(ctx, "64 clients spread over 3 runtimes, queueing for one path", w, atLeast(2.5))
	})
	if err != nil {
		return err
	}
	// With this ttl, which is that of etcd's sessions, a waiter's lease is whole, and it needs no fresh round.
	w.ttl = "1m"
	_, _, err = l.raceEtcd(ctx, "64 clients spread over 3 runtimes, queueing for one path with a ttl of 1 minute", w, target{})
	return err
}

// queue reports a contended workload's cycles, and how evenly the clients shared them.
func (l *lab) queue(ctx context.Context, work string, w workload, t target) error {
	ours, theirs, err := l.raceEtcd(ctx, work, w, t)
	if err != nil {
		return err
	}
	// Even a starved client gets one turn, once the others have stopped asking.
	least, most := ours.fairness()
	unstarved := target{"none starved: at least 2, and half of the most", func(v float64) bool { return v >= max(2, most/2) }}
	var against string
	if len(theirs) > 0 {
		least, most := theirs.fairness()
		against = fmt.Sprintf("etcd: %s to %s", number(least), number(most))
	}
	l.report.targets = append(l.report.targets, []string{
		"cycles of one client there, in the least even run", number(least) + " to " + number(most), against, "",
		unstarved.text, unstarved.verdict(least),
	})
	return nil
}

// fairness returns the least and the most cycles of a client, in the run where they are furthest apart.
func (ls loads) fairness() (least, most float64) {
	for i, l := range ls {
		shares := l.shares()
		if low, high := slices.Min(shares), slices.Max(shares); i == 0 || low*most < least*high {
			least, most = low, high
		}
	}
	return least, most
}

func latencyRow(members int, ratio float64) func(context.Context, *lab) error {
	work := "median time to claim: alone, one client"
	if members > 1 {
		work = fmt.Sprintf("median time to claim: %d runtimes, one client", members)
	}
	return func(ctx context.Context, l *lab) error {
		ours, theirs, err := l.race(ctx, workload{members: members, clients: 1}, meshdUnder("strict"), etcd)
		if err == nil {
			l.report.compare(work, ours.figure(load.timeToClaim, inTime, ""), theirs.figure(load.timeToClaim, inTime, "etcd"), atMost(ratio))
		}
		return err
	}
}

func kvRow(ctx context.Context, l *lab) error {
	ours, theirs, err := l.race(ctx, workload{members: 3, clients: manyClients}, meshdUnder("strict"), natsKV)
	if err == nil {
		l.report.compare("cycles: 3 runtimes, 64 clients on one of them", ours.rate(""), theirs.rate("NATS KV, R3, always synced"), target{})
	}
	return err
}

func policiesRow(ctx context.Context, l *lab) error {
	for _, policy := range []string{"buffered", "fast"} {
		err := l.apart(ctx, func(ctx context.Context, l *lab) error {
			weaker, strict, err := l.race(ctx, workload{members: 3, clients: manyClients}, meshdUnder(policy), meshdUnder("strict"))
			if err == nil {
				l.report.compare("cycles under `"+policy+"`: 3 runtimes, 64 clients on one of them", weaker.rate(""), strict.rate("`strict`"), target{})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
