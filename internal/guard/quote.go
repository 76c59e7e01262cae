package guard

import (
	"regexp"
	"strings"
)

// Quote returns text as one word of a POSIX shell.
func Quote(text string) string {
	if regexp.MustCompile(`^[\w./:@+=,-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
