package api

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/wire"
)

func TestTheManualListsEveryOperationAsItIs(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/API.md")))
	for _, op := range operations() {
		row := fmt.Sprintf("| `%s` | `%s %s` | %s | %s |", op.subject, op.method(), strings.TrimPrefix(op.path, httpPrefix),
			wire.ListFields(op.fields), wire.ListFields(wire.FieldsOf(op.reply)))
		if !strings.Contains(manual, row) {
			t.Errorf("docs/API.md lacks the row\n%s %s |", row, op.description)
		}
	}
}
