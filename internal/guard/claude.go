package guard

const (
	preToolUse = "PreToolUse"
	editTools  = "Edit|MultiEdit|Write|NotebookEdit"
)
