package api

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshd/meshd/internal/budget"
	"github.com/meshd/meshd/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is only ever used up by a test that fails.
const patience = 30 * time.Second

type backendFunc func(proto.Request, func(proto.Reply, *proto.Error))

func (f backendFunc) Submit(req proto.Request, done func(proto.Reply, *proto.Error)) { f(req, done) }

// Budget is asked for once by each transport, so no two tests share one.
func (backendFunc) Budget() *budget.Budget { return new(budget.Budget) }

func operationOn(subject string) *operation {
	return operations()[slices.IndexFunc(operations(), func(op *operation) bool { return op.subject == subject })]
}

// emptyBackend answers every request with the zero value of its reply.
var emptyBackend = backendFunc(func(req proto.Request, done func(proto.Reply, *proto.Error)) {
	done(reflect.New(operationOn(req.Subject()).reply).Interface().(proto.Reply), nil)
})

// submission is a request that the test answers when it chooses.
type submission struct {
	req  proto.Request
	done func(proto.Reply, *proto.Error)
}

type heldBackend chan submission

func newHeldBackend() heldBackend { return make(heldBackend, 2*proto.MaxInFlight) }

func (b heldBackend) Submit(req proto.Request, done func(proto.Reply, *proto.Error)) {
	b <- submission{req, done}
}

func (heldBackend) Budget() *budget.Budget { return new(budget.Budget) }

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("no %v came", reflect.TypeFor[T]())
		panic("unreachable")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%.200q: %v", data, err)
	}
	return value
}

// codeOf returns the code in a reply, or "" if it is no refusal.
func codeOf(t *testing.T, data []byte) proto.Code {
	t.Helper()
	if err := parse[proto.ErrorReply](t, data).Error; err != nil {
		return err.Code
	}
	return ""
}
