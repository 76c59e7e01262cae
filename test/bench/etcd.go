package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

// An etcdMember is one etcd process. Its settings are the defaults, but that it
// spends no time on logging. Unlike meshd's links, its peers' have no TLS to pay for.
type etcdMember struct {
	*process
	lab             *lab
	member, address string
	flags           []string
}

type etcdCluster []*etcdMember

// launchEtcd starts n members, and does not wait for them.
func (l *lab) launchEtcd(n int) (etcdCluster, error) {
	addresses, err := freeAddresses(2 * n)
	if err != nil {
		return nil, err
	}
	cluster := make(etcdCluster, n)
	var peers []string
	for i := range cluster {
		reached, err := l.wayTo(addresses[n+i])
		if err != nil {
			return nil, err
		}
		name, clientURL, peerURL := fmt.Sprint("etcd", i), "http://"+addresses[i], "http://"+reached
		peers = append(peers, name+"="+peerURL)
		cluster[i] = &etcdMember{lab: l, member: name, address: addresses[i], flags: []string{
			"--name", name, "--data-dir", l.path(name), "--log-level", "error",
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", "http://" + addresses[n+i], "--initial-advertise-peer-urls", peerURL,
		}}
	}
	for _, m := range cluster {
		m.flags = append(m.flags, "--initial-cluster", strings.Join(peers, ","))
		if err := m.launch(); err != nil {
			return nil, err
		}
	}
	return cluster, nil
}

func (m *etcdMember) launch() (err error) {
	m.process, err = m.lab.spawn(m.member, exec.Command(m.lab.programs.etcd, m.flags...), os.Kill)
	return err
}

// startEtcd returns n members that all know their leader, which comes first.
func (l *lab) startEtcd(ctx context.Context, n int) (etcdCluster, error) {
	cluster, err := l.launchEtcd(n)
	if err != nil {
		return nil, err
	}
	return cluster, cluster.putLeaderFirst(ctx)
}

func (c etcdCluster) putLeaderFirst(ctx context.Context) error {
	for i, m := range slices.Clone(c) {
		conn, err := m.connect(ctx)
		if err != nil {
			return err
		}
		err = m.await(ctx, loosely, func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			status, err := conn.Status(ctx, m.address)
			switch {
			case err != nil:
				return err
			case status.Leader == 0:
				return errors.New("there is no leader")
			case status.Leader == status.Header.MemberId:
				c[0], c[i] = c[i], c[0]
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// connect returns a client of this member alone.
func (m *etcdMember) connect(ctx context.Context) (*clientv3.Client, error) {
	if err := m.awaitPort(ctx, m.address); err != nil {
		return nil, err
	}
	conn, err := clientv3.New(clientv3.Config{Endpoints: []string{m.address}, Context: ctx, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	m.lab.onClear(func() { _ = conn.Close() })
	return conn, nil
}

// An etcdClient keeps one session, so that no cycle pays for a lease.
type etcdClient struct{ session *concurrency.Session }

// clients connects n clients, dealt out over the members.
func (c etcdCluster) clients(ctx context.Context, n int) ([]etcdClient, error) {
	clients := make([]etcdClient, n)
	for i := range clients {
		conn, err := c[i%len(c)].connect(ctx)
		if err != nil {
			return nil, err
		}
		if clients[i].session, err = concurrency.NewSession(conn); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func (c etcdClient) lock(ctx context.Context, path string) (func() error, error) {
	mutex := concurrency.NewMutex(c.session, path)
	return func() error { return mutex.Unlock(ctx) }, mutex.Lock(ctx)
}
