package sidecar

import "github.com/meshd/meshd/internal/budget"

// Budget implements [api.Backend].
func (s *Sidecar) Budget() *budget.Budget { return s.broker.Budget() }
