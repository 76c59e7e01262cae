package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

var scaleHeader = []string{
	"shape", "runtimes", "time to claim", "digests agree after healing", "frames a write",
	"idle CPU, median", "idle CPU, busiest", "memory, median", "memory, largest",
}

const scaleNote = `One client claims on a runtime that is not the centre. Every link runs through a proxy, which is cut for 2 s while each
runtime writes a claim. A write is one entry of the claimant's journal. On the hub, a frame is a message that the hub delivers;
in the star, it is a TLS record on any link, which may hold several. The idle rate is subtracted from both. CPU is a share of one
core and memory is RSS, of sidecars only, the star's centre among them.
`

const (
	// targetSize is the number of runtimes that the targets speak of.
	targetSize = 16
	// idleFor is a whole number of beats.
	idleFor = time.Second
	// writeFor is one too, since beats come in a burst on the second.
	writeFor = 2 * time.Second
	outage   = 2 * time.Second
)

// A meter reads a count that only rises.
type meter func() (float64, error)

// A network is a mesh whose links all run through one proxy.
type network struct {
	mesh   mesh
	proxy  *proxy
	frames meter
}

// A shape starts a network of n runtimes.
type shape func(ctx context.Context, l *lab, prefix string, n int) (network, error)

func star(ctx context.Context, l *lab, prefix string, n int) (network, error) {
	centre, err := freeAddresses(1)
	if err != nil {
		return network{}, err
	}
	p, err := l.startProxy(centre[0], true)
	if err != nil {
		return network{}, err
	}
	m, err := l.startMesh(ctx, prefix, n, aroundFirst("--peer-listen", centre[0], "--advertise", p.address()))
	return network{m, p, func() (float64, error) { return float64(p.records.Load()), nil }}, err
}

func hub(ctx context.Context, l *lab, prefix string, n int) (network, error) {
	address, delivered, err := l.startHub(ctx)
	if err != nil {
		return network{}, err
	}
	p, err := l.startProxy(address, false)
	if err != nil {
		return network{}, err
	}
	m, err := l.startMesh(ctx, prefix, n, aroundFirst("--hub", "nats://"+p.address()))
	return network{m, p, delivered}, err
}

// scaleCosts are measurements of one network.
type scaleCosts struct {
	claim, heal, frames   samples
	cpu, busiest          samples
	memory, largest       samples
	idleFramesEverySecond samples
}

func scaleRow(start shape) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		frames := make([]float64, len(l.sizes))
		for i, n := range l.sizes {
			var c scaleCosts
			err := l.apart(ctx, func(ctx context.Context, l *lab) error {
				net, err := start(ctx, l, fmt.Sprintf("of%d-", n), n)
				if err != nil {
					return err
				}
				return c.measure(ctx, net, l.runs)
			})
			if err != nil {
				return fmt.Errorf("%d runtimes: %w", n, err)
			}
			c.report(l.report, l.row, n)
			frames[i] = c.frames.median()
		}
		// What one more runtime adds stays the same if growth is linear, and rises with
		// the sizes if it is quadratic. A quarter is allowed for noise.
		added := func(i int) figure {
			from, to := l.sizes[i], l.sizes[i+1]
			return figure{samples{(frames[i+1] - frames[i]) / float64(to-from)}, number, fmt.Sprintf("from %d to %d", from, to)}
		}
		linear := atMost(1.25)
		linear.text = "linear: " + linear.text
		for i := range len(l.sizes) - 2 {
			l.report.compare(l.row+": frames a write that one more runtime adds", added(i+1), added(i), linear)
		}
		return nil
	}
}

func (c *scaleCosts) report(r *report, shape string, n int) {
	r.scale = append(r.scale, []string{
		shape, count(n), inTime(c.claim.median()), inTime(c.heal.median()), number(c.frames.median()),
		inPercent(c.cpu.median()), inPercent(c.busiest.median()), inMiB(c.memory.median()), inMiB(c.largest.median()),
	})
	if n == targetSize {
		name := fmt.Sprintf("%s of %d: ", shape, n)
		r.bound(name+"idle CPU of the busiest sidecar", figure{c.busiest, inPercent, ""}, under(0.01, inPercent))
		r.bound(name+"digests agree after healing", figure{c.heal, inTime, ""}, under(3, inTime))
	}
}

func (c *scaleCosts) measure(ctx context.Context, net network, runs int) error {
	if err := sleep(ctx, settle); err != nil {
		return err
	}
	for _, step := range []func(context.Context, network) error{c.idle, c.write, c.partition} {
		for range runs {
			if err := step(ctx, net); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *scaleCosts) idle(ctx context.Context, net network) error {
	return c.idleOver(ctx, net, idleFor)
}

func (c *scaleCosts) idleOver(ctx context.Context, net network, length time.Duration) error {
	framesBefore, errFrames := net.frames()
	cpuBefore, errCPU := net.mesh.each(cpuSeconds)
	began := time.Now()
	if err := errors.Join(errFrames, errCPU, sleep(ctx, length)); err != nil {
		return err
	}
	cpu, errCPU := net.mesh.each(cpuSeconds)
	frames, errFrames := net.frames()
	took := time.Since(began).Seconds()
	memory, errMemory := net.mesh.each(residentBytes)
	if err := errors.Join(errFrames, errCPU, errMemory); err != nil {
		return err
	}
	for i := range cpu {
		cpu[i] = (cpu[i] - cpuBefore[i]) / took
	}
	c.cpu.add(cpu.median())
	c.busiest.add(slices.Max(cpu))
	c.memory.add(memory.median())
	c.largest.add(slices.Max(memory))
	c.idleFramesEverySecond.add((frames - framesBefore) / took)
	return nil
}

func cpuSeconds(pid int) (float64, error) {
	used, err := cpuTime(pid)
	return used.Seconds(), err
}

func (m mesh) each(read func(pid int) (float64, error)) (values samples, err error) {
	values = make(samples, len(m))
	for i, s := range m {
		if values[i], err = read(s.pid()); err != nil {
			return nil, fmt.Errorf("%s: %w", s.runtime, err)
		}
	}
	return values, nil
}

func (c *scaleCosts) write(ctx context.Context, net network) error {
	writer := net.mesh[len(net.mesh)-1]
	headBefore, errHead := writer.own()
	framesBefore, errFrames := net.frames()
	if err := errors.Join(errHead, errFrames); err != nil {
		return err
	}
	// The last release is confirmed by every member, so no frame is still on its way.
	result, err := cycle(ctx, []*client{writer.admin}, distinctPaths, lasting(writeFor))
	frames, errFrames := net.frames()
	head, errHead := writer.own()
	if err := errors.Join(err, errHead, errFrames); err != nil {
		return err
	}
	idle := c.idleFramesEverySecond.median() * result.took.Seconds()
	c.frames.add((frames - framesBefore - idle) / float64(head.Seq-headBefore.Seq))
	c.claim.add(result.timeToClaim())
	return nil
}

// partition cuts every runtime off from every other. The time that it reports
// includes what is left of each link's backoff.
func (c *scaleCosts) partition(ctx context.Context, net network) error {
	net.proxy.cut()
	healAt := time.Now().Add(outage)
	for i, s := range net.mesh {
		offline := *s.admin
		offline.local = true
		if _, err := offline.claim(distinctPaths(i)); err != nil {
			return err
		}
	}
	if err := sleep(ctx, time.Until(healAt)); err != nil {
		return err
	}
	if net.mesh.agree() == nil {
		return errors.New("the digests agree while the links are cut")
	}
	net.proxy.heal()
	healed := time.Now()
	if err := net.mesh.awaitAgreement(ctx); err != nil {
		return err
	}
	c.heal.add(time.Since(healed).Seconds())
	return net.mesh.awaitLevel(ctx)
}
