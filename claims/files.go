package claims

import "strings"

// Touches reports whether the scope covers a file or, if the name ends in a slash, anything
// in a directory. The name is from the repository's root, and need not be a valid scope.
func (s Scope) Touches(name string) bool {
	name, directory := strings.CutSuffix(name, "/")
	if name == "." {
		return true
	}
	return s.overlaps(Scope{key: foldScope(name), file: !directory}, nil)
}
