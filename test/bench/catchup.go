package main

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	backlogEvents  = 50_000
	backlogWriters = 256
)

// catchUpRow times a member from its start until it has all that it missed.
func catchUpRow(ctx context.Context, l *lab) error {
	events := backlogEvents / l.shrink
	var packed, single, theirs samples
	many, err := l.leaveBehind(ctx, "packed", func(writer *sidecar) error { return writeCycles(ctx, writer, events) })
	if err != nil {
		return err
	}
	one, err := l.leaveBehind(ctx, "single", func(writer *sidecar) error { return writeSingly(ctx, writer, events) })
	if err != nil {
		return err
	}
	turns := []func(int) error{
		func(run int) error { return catchUp(ctx, many[1+run], many[0], &packed) },
		func(run int) error { return catchUp(ctx, one[1+run], one[0], &single) },
	}
	if !l.skipEtcd {
		turns = append(turns, func(int) error { return l.catchUpEtcd(ctx, events, &theirs) })
	}
	if err := interleave(l.runs, turns...); err != nil {
		return err
	}
	member := figure{theirs, inTime, "etcd"}
	l.report.compare(fmt.Sprintf("a stopped member catches up on %s events from %d writers", count(events), backlogWriters),
		figure{packed, inTime, ""}, member, atMost(1.2))
	l.report.compare("the same, written one to an entry", figure{single, inTime, ""}, member, atMost(10))
	l.report.compare("catching up on events written one to an entry", figure{single, inTime, ""}, figure{packed, inTime, "from many writers"}, target{})
	return nil
}

// leaveBehind returns a writer, and for each run a stopped member that lacks
// what it wrote. So the backlog, which is slow to write, is written once.
func (l *lab) leaveBehind(ctx context.Context, prefix string, write func(*sidecar) error) (mesh, error) {
	m, err := l.startMesh(ctx, prefix, 1+l.runs, aroundFirst("--peer-listen", anyPort))
	if err != nil {
		return nil, err
	}
	for _, s := range m[1:] {
		if err := s.shutDown(); err != nil {
			return nil, err
		}
	}
	return m, write(m[0])
}

// writeCycles writes at least so many events, as fast as the sidecar takes them.
func writeCycles(ctx context.Context, writer *sidecar, events int) error {
	clients, err := mesh{writer}.clients(backlogWriters, client{local: true})
	if err == nil {
		_, err = cycle(ctx, clients, distinctPaths, times((events+eventsPerCycle-1)/eventsPerCycle))
	}
	return err
}

// writeSingly renews one claim, since a renewal is one event and a claim is two.
func writeSingly(ctx context.Context, writer *sidecar, events int) error {
	c := writer.admin
	c.local = true
	id, err := c.claim(onePath(0))
	if err != nil {
		return err
	}
	if err := together(ctx, 1, times(events), func(context.Context, int) error { return c.renew(id) }); err != nil {
		return err
	}
	head, err := writer.own()
	if err == nil && head.Seq < events {
		err = fmt.Errorf("%d renewals made only %d entries", events, head.Seq)
	}
	return err
}

func catchUp(ctx context.Context, member, writer *sidecar, took *samples) error {
	head, err := writer.own()
	if err != nil {
		return err
	}
	if err := member.start(ctx); err != nil {
		return err
	}
	err = member.await(ctx, catchUpPause, func() error {
		replica, err := member.admin.runtime(writer.runtime)
		if err == nil && replica.Seq < head.Seq {
			err = fmt.Errorf("it has %d of %d entries", replica.Seq, head.Seq)
		}
		return err
	})
	if err != nil {
		return err
	}
	took.add(time.Since(member.began).Seconds())
	if err := (mesh{writer, member}).awaitAgreement(ctx); err != nil {
		return err
	}
	return member.shutDown()
}

// catchUpPause keeps the questions from slowing a member that catches up.
const catchUpPause = 5 * time.Millisecond

// catchUpEtcd takes a plain put for an event, which is less to apply than a
// lock's transaction. Each writer has one key, so that the state stays small, as
// meshd's does. The leader is free to send a snapshot in place of the events.
func (l *lab) catchUpEtcd(ctx context.Context, events int, took *samples) error {
	return l.apart(ctx, func(ctx context.Context, l *lab) error {
		cluster, err := l.startEtcd(ctx, 3)
		if err != nil {
			return err
		}
		member := cluster[2]
		if err := member.shutDown(); err != nil {
			return err
		}
		writers := make([]*clientv3.Client, backlogWriters)
		for i := range writers {
			if writers[i], err = cluster[0].connect(ctx); err != nil {
				return err
			}
		}
		err = together(ctx, len(writers), times(events), func(ctx context.Context, i int) error {
			_, err := writers[i].Put(ctx, fmt.Sprint("src/d", i), "held")
			return err
		})
		if err != nil {
			return err
		}
		if err := member.launch(); err != nil {
			return err
		}
		conn, err := member.connect(ctx)
		if err != nil {
			return err
		}
		err = member.await(ctx, catchUpPause, func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			// A serializable read shows what this member itself has applied.
			read, err := conn.Get(ctx, "src/d0", clientv3.WithSerializable())
			if err == nil && read.Header.Revision <= int64(events) {
				err = fmt.Errorf("it has %d of %d puts", read.Header.Revision-1, events)
			}
			return err
		})
		took.add(time.Since(member.began).Seconds())
		return err
	})
}
