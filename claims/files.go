package claims

import "strings"

// Touches reports whether the scope covers a file or, if the name ends in a slash, anything
// in a directory. The name is from the repository's root, and need not be a valid scope.
func (s Scope) Touches(name string) bool {
	name, directory := strings.CutSuffix(name, "/")
	if name == "." {
		return true
	}
	// In a file's name these are no wildcards, so they become a letter that only a wildcard matches.
	name = strings.ReplaceAll(strings.ReplaceAll(name, "*", "\ufffd"), "?", "\ufffd")
	return s.overlaps(Scope{key: foldScope(name), file: !directory}, nil)
}
