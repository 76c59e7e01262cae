package broker

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

const jetStreamAPI = "$JS.API.>"

var consumerCreations = []string{"$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.DURABLE.CREATE.>"}

// streamFilter answers those JetStream requests of local clients that Local does
// not import. It creates pull consumers on their behalf, and refuses all else with
// a reason, where the server alone would say "no responders".
//
// Creation cannot be imported: a push consumer delivers inside Core, to any
// subject that its creator names, and so into a stream.
type streamFilter struct {
	core *nats.Conn
	idle time.Duration
}

func (b *Broker) filterStreamRequests(lim limits) error {
	core, err := b.Connect(Core)
	if err != nil {
		return err
	}
	local, err := b.Connect(Local)
	if err != nil {
		return err
	}
	f := streamFilter{core: core, idle: lim.consumerIdle}
	sub, err := local.Subscribe(jetStreamAPI, func(msg *nats.Msg) {
		if msg.Reply != "" && !matchesAny(msg.Subject, streamReads) {
			_ = msg.Respond(f.answer(msg)) // It fails only while the broker closes.
		}
	})
	if err == nil {
		err = sub.SetPendingLimits(maxFilterRequests, proto.MaxReplyBytes)
	}
	if err == nil {
		err = local.Flush()
	}
	if err != nil {
		return fmt.Errorf("filter the requests to JetStream: %w", err)
	}
	return nil
}

func matchesAny(subject string, filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return server.SubjectMatchesFilter(subject, filter) })
}

func (f streamFilter) answer(msg *nats.Msg) []byte {
	if !matchesAny(msg.Subject, consumerCreations) {
		return refusal(http.StatusForbidden, "meshd's streams are read-only; change claims and messages through the mesh.* requests")
	}
	var req server.CreateConsumerRequest
	if err := json.Unmarshal(msg.Data, &req); err != nil {
		return refusal(http.StatusBadRequest, "the request is not a consumer's configuration: "+err.Error())
	}
	if req.Config.DeliverSubject != "" {
		return refusal(http.StatusForbidden, "meshd allows only pull consumers; leave out deliver_subject")
	}
	req.Config = f.confine(req.Config)
	// JetStream gets the request encoded anew, so that it sees only what was checked.
	data, err := json.Marshal(req)
	if err != nil {
		return refusal(http.StatusBadRequest, "the request is not a consumer's configuration: "+err.Error())
	}
	reply, err := f.core.Request(msg.Subject, data, filterTimeout)
	if err != nil {
		return refusal(http.StatusServiceUnavailable, "JetStream did not answer: "+err.Error()+"; try again")
	}
	return reply.Data
}

// confine keeps the settings that choose what to read. The consumer stays off
// the disk, and goes soon after its last use.
func (f streamFilter) confine(asked server.ConsumerConfig) server.ConsumerConfig {
	config := server.ConsumerConfig{
		Name:           asked.Name,
		Durable:        asked.Durable,
		DeliverPolicy:  asked.DeliverPolicy,
		OptStartSeq:    asked.OptStartSeq,
		OptStartTime:   asked.OptStartTime,
		FilterSubject:  asked.FilterSubject,
		FilterSubjects: asked.FilterSubjects,
		HeadersOnly:    asked.HeadersOnly,
		AckPolicy:      asked.AckPolicy,
		MaxDeliver:     asked.MaxDeliver,

		MemoryStorage:     true,
		MaxWaiting:        maxPullsWait,
		InactiveThreshold: atMost(asked.InactiveThreshold, f.idle),
	}
	if asked.AckPolicy != server.AckNone {
		config.MaxAckPending = atMost(asked.MaxAckPending, maxAckPending)
		// An unacknowledged message keeps its consumer for this long.
		config.AckWait = atMost(asked.AckWait, f.idle)
	}
	return config
}

// atMost bounds a setting in which zero and below mean no bound.
func atMost[T int | time.Duration](asked, limit T) T {
	if asked <= 0 {
		return limit
	}
	return min(asked, limit)
}

// refusal is an error as JetStream's clients expect one.
func refusal(status int, why string) []byte {
	data, _ := json.Marshal(server.ApiResponse{ // These types always encode.
		Error: &server.ApiError{Code: status, ErrCode: uint16(server.JSBadRequestErr), Description: why},
	})
	return data
}
