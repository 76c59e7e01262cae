package api

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meshd/meshd/proto"
)

// Metrics holds the latencies that /metrics shows. It is safe for concurrent
// use, and a nil one records nothing.
type Metrics struct{ rounds, syncs prometheus.Histogram }

// NewMetrics returns metrics with nothing observed.
func NewMetrics() *Metrics {
	buckets := prometheus.ExponentialBuckets(0.000125, 2, 16) // to 4 s, past a round's timeout
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	return &Metrics{
		rounds: histogram("meshd_round_seconds", "Time from a write until its round ended."),
		syncs:  histogram("meshd_sync_seconds", "Time to store an entry under the write policy."),
	}
}

// ObserveRound records how long a round took.
func (m *Metrics) ObserveRound(d time.Duration) {
	if m != nil {
		m.rounds.Observe(d.Seconds())
	}
}

// ObserveSync records how long an entry took to store.
func (m *Metrics) ObserveSync(d time.Duration) {
	if m != nil {
		m.syncs.Observe(d.Seconds())
	}
}

const (
	scrapeTimeout     = 2 * time.Second
	concurrentScrapes = 4
)

func metricsHandler(config HTTPConfig) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		stateCollector{config.Backend, config.Version},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	if m := config.Metrics; m != nil {
		registry.MustRegister(m.rounds, m.syncs)
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: concurrentScrapes})
}

// stateCollector reads its gauges at each scrape, so that they agree with
// mesh.state, and a departed runtime's series end with it.
type stateCollector struct {
	backend Backend
	version string
}

// Describe sends nothing, which spares the backend a request at start-up.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		desc := prometheus.NewDesc(name, help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	state, up := await(ctx, submit(c.backend, &proto.StateRequest{Limit: 1})).Reply.(*proto.StateReply)
	gauge("meshd_up", "1 if the sidecar answered this scrape's request for its state.", one(up), nil)
	if !up {
		return
	}
	gauge("meshd_info", "The sidecar's runtime, mesh and version.", 1,
		prometheus.Labels{"runtime": state.Runtime, "mesh": state.Mesh, "version": c.version})
	gauge("meshd_active", "1 while at least one link is ready.", one(state.Active), nil)

	for _, r := range state.Runtimes {
		runtime := prometheus.Labels{"runtime": r.Name}
		gauge("meshd_claims", "Live claims of a runtime.", float64(r.Claims), runtime)
		gauge("meshd_owed_messages", "Messages that a runtime has sent and not seen acknowledged.", float64(r.Unacknowledged), runtime)
		gauge("meshd_journal_sequence", "The last entry of a runtime's journal that is folded here.", float64(r.Seq), runtime)
		if r.State == proto.StateSelf {
			continue
		}
		gauge("meshd_peer_behind_entries", "Entries of ours that a runtime has not acked.", float64(r.Behind), runtime)
		gauge("meshd_peer_missing_entries", "Entries of a runtime's journal that are not yet here.", float64(r.Missing), runtime)
		for _, s := range []proto.RuntimeState{proto.StateLinked, proto.StateAway, proto.StateLeft, proto.StateForgotten} {
			gauge("meshd_peer_state", "1 for the state that a runtime is in.", one(r.State == s),
				prometheus.Labels{"runtime": r.Name, "state": string(s)})
		}
	}

	links := make(map[proto.Link]int)
	for _, l := range state.Links {
		links[proto.Link{Runtime: l.Runtime, Kind: l.Kind, State: l.State}]++
	}
	for l, n := range links {
		gauge("meshd_links", "Links and attempts at one. The runtime is empty until it is known.", float64(n),
			prometheus.Labels{"runtime": l.Runtime, "kind": string(l.Kind), "state": string(l.State)})
	}
}

func one(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
