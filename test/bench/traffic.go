package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// counted counts the bytes that are written through it.
type counted struct {
	io.Writer
	bytes *atomic.Int64
}

func (c counted) Write(data []byte) (int, error) {
	c.bytes.Add(int64(len(data)))
	return c.Writer.Write(data)
}

// trafficRow compares what an idle runtime receives in the two largest meshes, with
// all that TLS and NATS add. It leaves out the centre of a star.
func trafficRow(ctx context.Context, l *lab) error {
	sizes := l.sizes[max(0, len(l.sizes)-2):]
	for _, s := range []struct {
		name    string
		start   shape
		centres int
	}{{"star", star, 1}, {"hub", hub, 0}} {
		var figures []figure
		for _, n := range sizes {
			f := figure{unit: func(v float64) string { return inBytes(v) + "/s" }, label: fmt.Sprint(n, " members")}
			err := l.apart(ctx, func(ctx context.Context, l *lab) error {
				net, err := s.start(ctx, l, fmt.Sprintf("of%d-", n), n)
				if err == nil {
					f.of, err = net.idleBytes(ctx, l.runs, n-s.centres)
				}
				return err
			})
			if err != nil {
				return fmt.Errorf("%s of %d: %w", s.name, n, err)
			}
			figures = append(figures, f)
		}
		l.report.compare(s.name+": bytes that an idle runtime receives", figures[len(figures)-1], figures[0], atMost(5))
	}
	return nil
}

// idleBytes returns what each of so many runtimes behind the proxy receives in a second.
func (net network) idleBytes(ctx context.Context, runs, receivers int) (rates samples, err error) {
	// Beats repeat the last change for some seconds.
	const quietAfter, watchFor = 8 * time.Second, 5 * time.Second
	err = sleep(ctx, quietAfter)
	for ; runs > 0 && err == nil; runs-- {
		before, began := net.proxy.returned.Load(), time.Now()
		err = sleep(ctx, watchFor)
		rates.add(float64(net.proxy.returned.Load()-before) / time.Since(began).Seconds() / float64(receivers))
	}
	return rates, err
}
