//go:build unix

package hosts

import (
	"fmt"

	"github.com/meshd/meshd/internal/hosts"
)

const task = "Tidy the shop"

// driver knows how to run a host without an account, and what its model calls its tools.
type driver struct {
	*hosts.Host
	// settings returns files below the home directory that trust dirs and point the host at the model.
	settings func(url string, dirs ...string) map[string]string
	env      func(url string) []string
	// args stand for a user who approves everything.
	args  []string
	write func(path string) toolCall
	shell func(command string) toolCall
	mcp   func(tool string, args object) toolCall
	// subagent starts one and waits for it. Codex's do not wait, and Gemini CLI tells hooks nothing of its own.
	subagent toolCall
}

var drivers = []*driver{claude, codex, gemini, copilot, openCode}

func prefixed(prefix string) func(string, object) toolCall {
	return func(tool string, args object) toolCall { return toolCall{name: prefix + tool, args: args} }
}

func shellTool(name string) func(string) toolCall {
	return func(command string) toolCall {
		return toolCall{name: name, args: object{"command": command, "description": "Run a command"}}
	}
}

func writeTool(name, pathField, contentField string) func(string) toolCall {
	return func(path string) toolCall {
		return toolCall{name: name, args: object{pathField: path, contentField: "new\n"}}
	}
}

var claude = &driver{
	Host:     hosts.Claude,
	settings: func(string, ...string) map[string]string { return nil },
	env: func(url string) []string {
		return []string{"ANTHROPIC_BASE_URL=" + url, "ANTHROPIC_API_KEY=none", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
			"DISABLE_AUTOUPDATER=1", "ENABLE_TOOL_SEARCH=false", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1"}
	},
	args: []string{"-p", task, "--output-format", "stream-json", "--verbose", "--permission-mode", "acceptEdits",
		"--allowedTools", "Bash,Write,Agent,EnterWorktree,mcp__meshd"},
	write: writeTool("Write", "file_path", "content"), shell: shellTool("Bash"), mcp: prefixed("mcp__meshd__"),
	subagent: toolCall{name: "Agent", args: object{"description": "Help", "prompt": "Help", "subagent_type": "general-purpose"}},
}

var codex = &driver{
	Host: hosts.Codex,
	settings: func(url string, dirs ...string) map[string]string {
		config := fmt.Sprintf(`model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = %q
wire_api = "responses"
`, url)
		for _, dir := range dirs {
			config += fmt.Sprintf("\n[projects.%q]\ntrust_level = \"trusted\"\n", dir)
		}
		return map[string]string{".codex/config.toml": config}
	},
	env:  func(string) []string { return nil },
	args: []string{"exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access", task},
	write: func(path string) toolCall {
		return toolCall{name: "apply_patch", text: "*** Begin Patch\n*** Add File: " + path + "\n+new\n*** End Patch\n"}
	},
	shell: func(command string) toolCall { return toolCall{name: "exec_command", args: object{"cmd": command}} },
	mcp: func(tool string, args object) toolCall {
		return toolCall{name: tool, args: args, namespace: "mcp__meshd"}
	},
}

var gemini = &driver{
	Host: hosts.Gemini,
	settings: func(_ string, dirs ...string) map[string]string {
		trusted := object{}
		for _, dir := range dirs {
			trusted[dir] = "TRUST_FOLDER"
		}
		return map[string]string{".gemini/trustedFolders.json": toJSON(trusted), ".gemini/settings.json": toJSON(object{
			"security": object{"auth": object{"selectedType": "gemini-api-key"}},
			"privacy":  object{"usageStatisticsEnabled": false},
			"general":  object{"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
		})}
	},
	env:   func(url string) []string { return []string{"GOOGLE_GEMINI_BASE_URL=" + url, "GEMINI_API_KEY=none"} },
	args:  []string{"--yolo", "--model", "gemini-2.5-flash", "-p", task},
	write: writeTool("write_file", "file_path", "content"), shell: shellTool("run_shell_command"), mcp: prefixed("mcp_meshd_"),
}

var copilot = &driver{
	Host: hosts.Copilot,
	settings: func(_ string, dirs ...string) map[string]string {
		return map[string]string{".copilot/config.json": toJSON(object{"trustedFolders": dirs})}
	},
	env: func(url string) []string {
		return []string{"COPILOT_OFFLINE=true", "COPILOT_PROVIDER_BASE_URL=" + url, "COPILOT_MODEL=scripted"}
	},
	args:  []string{"--no-auto-update", "--allow-all-tools", "-p", task},
	write: writeTool("create", "path", "file_text"), shell: shellTool("bash"), mcp: prefixed("meshd-"),
	subagent: toolCall{name: "task", args: object{"description": "Help", "prompt": "Help", "name": "help", "agent_type": "general-purpose", "mode": "sync"}},
}

var openCode = &driver{
	Host: hosts.OpenCode,
	settings: func(url string, _ ...string) map[string]string {
		return map[string]string{".config/opencode/opencode.json": toJSON(object{
			"model": "scripted/scripted",
			"provider": object{"scripted": object{
				"npm": "@ai-sdk/openai-compatible", "options": object{"baseURL": url, "apiKey": "none"}, "models": object{"scripted": object{}},
			}},
		})}
	},
	env: func(string) []string {
		return []string{"OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1"}
	},
	args:  []string{"run", task},
	write: writeTool("write", "filePath", "content"), shell: shellTool("bash"), mcp: prefixed("meshd_"),
	subagent: toolCall{name: "task", args: object{"description": "Help", "prompt": "Help", "subagent_type": "general"}},
}
