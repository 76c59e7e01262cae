package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	// afterKill outlasts the time for which meshd takes a silent member for alive, and an election of etcd's.
	afterKill = 5 * time.Second
	// etcdRetryAfter is when a client of etcd asks again. A request that went to the dead leader
	// would otherwise wait for the server's own timeout of 7 s, which says nothing of the election.
	etcdRetryAfter = 100 * time.Millisecond
)

// startVoters starts three linked sidecars that all vote.
func (l *lab) startVoters(ctx context.Context) (mesh, error) {
	m, err := l.startMesh(ctx, "voter", 3, func(earlier mesh) []string { return append(fullyLinked("strict")(earlier), "--voter") })
	if err != nil {
		return nil, err
	}
	if out, err := m[0].command(ctx, "voters", "set", m[0].runtime, m[1].runtime, m[2].runtime).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("meshd voters set: %w: %s", err, out)
	}
	return m, m.awaitAgreement(ctx)
}

// A lockClient claims with require majority, and releases with the default.
type lockClient struct{ *client }

func (c lockClient) lock(_ context.Context, path string) (func() error, error) {
	held, err := c.ask("mesh.claim", request{Session: c.session, Paths: []string{path}, Require: "majority"})
	if err == nil && held.LockedUntil == "" {
		err = fmt.Errorf("claim %s is %s, and no lock", held.Claim.ID, held.Claim.State)
	}
	return func() error {
		_, err := c.ask("mesh.release", request{Claim: held.Claim.ID})
		return err
	}, err
}

// majorityRow compares the two levels on the same three runtimes, and locks with etcd's.
func majorityRow(ctx context.Context, l *lab) error {
	m, err := l.startVoters(ctx)
	if err != nil {
		return err
	}
	linked := func(_ context.Context, _ *lab, w workload) ([]locker, error) {
		return lockers(m[:1].clients(w.clients, client{}))
	}
	majority := func(_ context.Context, _ *lab, w workload) (locks []locker, err error) {
		clients, err := m[:1].clients(w.clients, client{})
		for _, c := range clients {
			locks = append(locks, lockClient{c})
		}
		return locks, err
	}
	for _, c := range []struct {
		work, label string
		clients     int
		against     system
		target      target
	}{
		{"one client", "`linked`", 1, linked, atMost(1.25)},
		{"64 clients on one of them", "`linked`", manyClients, linked, atMost(1.25)},
		{"one client", "etcd", 1, etcd, target{}},
	} {
		ours, theirs, err := l.race(ctx, workload{members: 3, clients: c.clients}, majority, c.against)
		if err != nil {
			return err
		}
		l.report.compare("median time to claim with `majority`: 3 voters, "+c.work,
			ours.figure(load.timeToClaim, inTime, ""), theirs.figure(load.timeToClaim, inTime, c.label), c.target)
		if c.clients > 1 {
			l.report.compare("cycles with `majority`: 3 voters, "+c.work, ours.rate(""), theirs.rate(c.label), target{})
		}
	}
	return nil
}

// failoverRow kills one of three members while a client of another locks and unlocks.
func failoverRow(ctx context.Context, l *lab) error {
	ours, theirs := figure{unit: inTime}, figure{unit: inTime, label: "etcd, its leader"}
	turn := func(gaps *samples, start func(context.Context, *lab) (locker, *process, error)) func(int) error {
		return func(int) error {
			return l.apart(ctx, func(ctx context.Context, l *lab) error {
				survivor, victim, err := start(ctx, l)
				if err != nil {
					return err
				}
				gap, err := longestGap(ctx, survivor, victim)
				gaps.add(gap.Seconds())
				return err
			})
		}
	}
	turns := []func(int) error{turn(&ours.of, besideVoter)}
	if !l.skipEtcd {
		turns = append(turns, turn(&theirs.of, besideLeader))
	}
	if err := interleave(l.runs, turns...); err != nil {
		return err
	}
	l.report.compare("the longest gap in grants when one of 3 voters is killed", ours, theirs, atMost(0.2))
	return nil
}

func besideVoter(ctx context.Context, l *lab) (locker, *process, error) {
	m, err := l.startVoters(ctx)
	if err != nil {
		return nil, nil, err
	}
	c, err := m[1].connect("s")
	return lockClient{c}, m[0].process, err
}

func besideLeader(ctx context.Context, l *lab) (locker, *process, error) {
	cluster, err := l.startEtcd(ctx, 3)
	if err != nil {
		return nil, nil, err
	}
	clients, err := cluster[1:2].clients(ctx, 1)
	if err != nil {
		return nil, nil, err
	}
	return retryingClient(clients[0]), cluster[0].process, nil
}

// A retryingClient gets through an election of etcd's as fast as a client can.
type retryingClient etcdClient

func (c retryingClient) lock(ctx context.Context, path string) (func() error, error) {
	// A mutex that is given up on waits to delete its key, so the requests are made here.
	key := fmt.Sprintf("%s/%x", path, c.session.Lease())
	etcd := c.session.Client()
	err := retry(ctx, func(ctx context.Context) error {
		_, err := etcd.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, "", clientv3.WithLease(c.session.Lease()))).Commit()
		return err
	})
	return func() error {
		return retry(ctx, func(ctx context.Context) error {
			_, err := etcd.Delete(ctx, key)
			return err
		})
	}, err
}

func retry(ctx context.Context, request func(context.Context) error) (err error) {
	for more := lasting(patience); more() && ctx.Err() == nil; {
		attempt, cancel := context.WithTimeout(ctx, etcdRetryAfter)
		err = request(attempt)
		if cancel(); err == nil {
			return nil
		}
		_ = sleep(ctx, closely) // The loop looks at ctx.
	}
	return errors.Join(err, ctx.Err())
}

// longestGap returns the longest time between two grants, from when a member is killed.
func longestGap(ctx context.Context, survivor locker, victim *process) (longest time.Duration, err error) {
	var killed time.Time
	var killer errgroup.Group
	killer.Go(func() error {
		if err := sleep(ctx, 2*warmUp); err != nil {
			return err
		}
		killed = time.Now()
		return victim.stop(os.Kill)
	})
	result, err := cycle(ctx, []locker{survivor}, distinctPaths, lasting(2*warmUp+afterKill))
	if err := errors.Join(err, killer.Wait()); err != nil {
		return 0, err
	}
	// A last release that never lets another grant follow counts too.
	grants := append(slices.Clone(result.all()), span{to: time.Now()})
	for i := 1; i < len(grants); i++ {
		if grants[i].to.After(killed) {
			longest = max(longest, grants[i].to.Sub(grants[i-1].to))
		}
	}
	return longest, nil
}
