// Package prose puts numbers, names and paths into sentences of bounded length.
// It is pure, and knows nothing of the protocol.
package prose

import (
	"fmt"
	"strings"
)

// Count returns a number with its noun, as in "1 claim" and "2 claims".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Names lists some runtimes, and counts the rest.
func Names(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown-1], ", "), len(names)-shown+1)
}
