package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A proxy carries TCP connections to one address, and can be cut.
type proxy struct {
	listener net.Listener
	target   string
	// tls says that the traffic is TLS, whose records are then counted.
	tls     bool
	records atomic.Int64
	// returned counts the bytes from the target.
	returned atomic.Int64
	// distance, if set, slows each direction of each connection.
	distance distance

	mu sync.Mutex
	// up is done while the proxy is cut.
	up   context.Context
	down context.CancelFunc
}

func (l *lab) startProxy(target string, tls bool) (*proxy, error) {
	listener, err := net.Listen("tcp", anyPort)
	if err != nil {
		return nil, err
	}
	p := &proxy{listener: listener, target: target, tls: tls, distance: l.distance}
	p.heal()
	l.onClear(func() {
		_ = listener.Close()
		p.cut()
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.carry(conn)
		}
	}()
	return p, nil
}

func (p *proxy) address() string { return p.listener.Addr().String() }

// cut closes every connection, and each new one until heal.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down()
}

func (p *proxy) heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.up, p.down = context.WithCancel(context.Background())
}

func (p *proxy) carry(near net.Conn) {
	defer func() { _ = near.Close() }()
	p.mu.Lock()
	ctx, hangUp := context.WithCancel(p.up)
	p.mu.Unlock()
	defer hangUp()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	go func() { p.copy(far, near); hangUp() }()
	go func() { p.copy(counted{near, &p.returned}, far); hangUp() }()
	<-ctx.Done()
}

// copy returns when either end fails. Bytes are passed on as they are read, so
// counting holds none back.
func (p *proxy) copy(to io.Writer, from io.Reader) {
	if p.distance != (distance{}) {
		p.distance.carry(to, from)
		return
	}
	if !p.tls {
		_, _ = io.Copy(to, from)
		return
	}
	stream := bufio.NewReaderSize(io.TeeReader(from, to), 32<<10)
	var header [5]byte // type, version, length
	for {
		if _, err := io.ReadFull(stream, header[:]); err != nil {
			return
		}
		p.records.Add(1)
		if _, err := stream.Discard(int(binary.BigEndian.Uint16(header[3:]))); err != nil {
			return
		}
	}
}
