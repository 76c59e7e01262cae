// `meshd init` wrote this plugin, and `meshd init --undo` removes it.
// It runs `meshd hook opencode`, which does nothing where `meshd init` has not run.
import { execFile } from "node:child_process"
import { existsSync } from "node:fs"

const { program, flags, checked, seconds, gone } = SETTINGS

export const Meshd = async ({ client, directory }) => {
  const meshd = () => (existsSync(program) ? program : "meshd")
  const parents = new Map() // of the sessions of subagents
  const started = new Set()

  // hook returns meshd's answer: {deny, context, warning}.
  async function hook(event, session, fields) {
    let conversation = session
    while (parents.has(conversation)) conversation = parents.get(conversation)
    const input = { hook_event_name: event, cwd: directory, session_id: conversation, ...fields }
    if (conversation !== session) input.agent_id = session
    const answer = await new Promise((resolve, reject) => {
      const child = execFile(meshd(), ["hook", "opencode", ...flags], { cwd: directory, timeout: seconds * 1000 },
        (error, output) => (error ? reject(error) : resolve(output)))
      child.stdin.on("error", () => {}).end(JSON.stringify(input))
    }).then((output) => JSON.parse(output || "{}"))
      .catch(() => (event === "SessionStart" || event === "PreToolUse" ? { warning: gone } : {}))
    if (answer.warning) {
      // `opencode run` shows no toasts.
      if (process.argv.includes("run")) console.error(answer.warning)
      else client.tui.showToast({ body: { message: answer.warning, variant: "warning" } }).catch(() => {})
    }
    return answer
  }

  const tool = (input, args) => ({ tool_name: input.tool, tool_use_id: input.callID, tool_input: args })
  const end = async (session) => started.delete(session) && hook(parents.has(session) ? "SubagentStop" : "SessionEnd", session)

  return {
    async config(config) {
      config.mcp = { meshd: { type: "local", command: [meshd(), "mcp", ...flags] }, ...config.mcp }
    },
    async "chat.message"({ sessionID }, { message, parts }) {
      const first = !started.has(sessionID)
      started.add(sessionID)
      if (parents.has(sessionID)) return
      const prompt = parts.filter((part) => part.type === "text" && !part.synthetic).map((part) => part.text).join("\n")
      const answers = [first ? await hook("SessionStart", sessionID) : {}, await hook("UserPromptSubmit", sessionID, { prompt })]
      const text = answers.flatMap((answer) => answer.context ?? []).join("\n\n")
      if (text) parts.push({ id: `${parts.at(-1)?.id ?? "prt_" + message.id}m`, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    async "tool.execute.before"(input, { args }) {
      if (!new RegExp(checked).test(input.tool)) return
      const { deny } = await hook("PreToolUse", input.sessionID, tool(input, args))
      if (deny) throw new Error(deny)
    },
    async "tool.execute.after"(input, result) {
      if (!result) return
      const { context } = await hook("PostToolUse", input.sessionID, tool(input, input.args))
      if (!context) return
      if (Array.isArray(result.content)) result.content.push({ type: "text", text: context }) // from an MCP server
      else result.output += "\n\n" + context
    },
    async event({ event: { type, properties } }) {
      if (type === "session.created" && properties.info.parentID) parents.set(properties.info.id, properties.info.parentID)
      if (type === "session.idle" && parents.has(properties.sessionID)) await end(properties.sessionID)
      if (type === "session.deleted") await end(properties.info.id)
    },
    async dispose() {
      await Promise.all([...started].map(end))
    },
  }
}
