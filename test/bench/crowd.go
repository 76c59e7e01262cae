package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// crowdIdleFor is a whole number of beats among 256 runtimes.
	crowdIdleFor = 16 * time.Second
	// wave is how many join before all must have caught up.
	wave = 8
)

// crowdRow starts a large mesh on a hub, and has some of its runtimes claim.
//
// Each runtime would have a machine of its own, and here they share a few cores. So the
// sidecars yield to the hub, run on one core each, beat seldom, and join one after the other.
func crowdRow(ctx context.Context, l *lab) error {
	address, delivered, err := l.startHub(ctx)
	if err != nil {
		return err
	}
	l.crowded = true
	began := time.Now()
	m, err := l.startMesh(ctx, "r", l.crowd, func(earlier mesh) []string {
		return append(aroundFirst("--hub", "nats://"+address)(earlier), "--beat-rate", fmt.Sprint(l.beatRate))
	})
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d runtimes on a hub: ", len(m))
	l.report.compare(name+"time until all have joined and agree", figure{samples{time.Since(began).Seconds()}, inTime, ""}, figure{}, target{})

	var idle scaleCosts
	if err := errors.Join(sleep(ctx, settle), idle.idleOver(ctx, network{mesh: m, frames: delivered}, crowdIdleFor)); err != nil {
		return err
	}
	var claims, agreement samples
	for run := range l.runs {
		if err := m.excludeEachOther(ctx, m[run%len(m)], m[len(m)-1-run%(len(m)/2)], &claims, &agreement); err != nil {
			return err
		}
	}
	l.report.compare(name+"time to a claim that all confirmed", figure{claims, inTime, ""}, figure{}, target{})
	l.report.compare(name+"time until all digests agree after a release", figure{agreement, inTime, ""}, figure{}, target{})
	l.report.compare(name+"idle CPU of a sidecar", figure{idle.cpu, inPercent, ""}, figure{}, target{})
	l.report.compare(name+"memory (RSS) of a sidecar", figure{idle.memory, inMiB, ""}, figure{}, target{})
	return nil
}

// excludeEachOther has one runtime claim a path, sees the other refused, and frees the path.
func (m mesh) excludeEachOther(ctx context.Context, holder, rival *sidecar, claims, agreement *samples) error {
	began := time.Now()
	// So many on a few cores may need more than one round.
	id, err := holder.admin.write("mesh.claim", request{Session: holder.admin.session, Paths: []string{onePath(0)}, Require: "all", Wait: "50s"}, "held")
	if err != nil {
		return err
	}
	claims.add(time.Since(began).Seconds())
	if _, err := rival.admin.claim(onePath(0)); err == nil || !strings.Contains(err.Error(), holder.runtime+"/") {
		return fmt.Errorf("%s holds the path, and %s is not refused for that: %w", holder.runtime, rival.runtime, err)
	}
	began = time.Now()
	_, err = holder.admin.ask("mesh.release", request{Claim: id, Require: "local"})
	if err := errors.Join(err, m.awaitAgreement(ctx)); err != nil {
		return err
	}
	agreement.add(time.Since(began).Seconds())
	return nil
}

// settleNewest waits until the last sidecar has the journal of every other. After a wave it waits for all.
func (m mesh) settleNewest(ctx context.Context) error {
	newest := m[len(m)-1]
	err := newest.await(ctx, 200*time.Millisecond, func() error {
		state, err := newest.admin.state()
		if have := slices.DeleteFunc(state.Runtimes, func(r runtimeState) bool { return r.Seq == 0 }); err == nil && len(have) < len(m) {
			err = fmt.Errorf("it has %d of %d journals", len(have), len(m))
		}
		return err
	})
	if err := errors.Join(err, giveWay(newest.pid())); err != nil || len(m)%wave != 0 {
		return err
	}
	return m.awaitAgreement(ctx)
}
