// Copy this file to ~/.config/chat/tools/append.ts and edit it. The file name becomes the tool name.
// Files whose names start with "_" are not loaded. docs/tools.md documents the tool interface.
import { appendFile } from 'node:fs/promises'
import type { Tool } from 'pipechat'
// docs/kit.md lists the helpers that the bundled tools use, and shows how to propose a change as a diff.
import { locate } from 'pipechat/kit'

// The first type parameter is the model's arguments; the second is the `args` that `pre` passes to `run`.
const tool: Tool<{ path: string; line: string }, { file: string; line: string }> = {
  // The model selects tools by `description`. It is sent with every request, so keep it short.
  description: 'Add one line to the end of a file',

  // JSON Schema. Arguments are validated against it before `pre` and `run` are called.
  parameters: {
    type: 'object',
    properties: { path: { type: 'string' }, line: { type: 'string' } },
    required: ['path', 'line'],
  },

  // Set `readOnly` to true only if the tool has no side effects: it then runs without approval.
  readOnly: false,

  // Optional; must have no side effects. If it throws, the model receives the error and no approval is requested.
  pre({ path, line }, context) {
    if (line.includes('\n')) throw new Error('`line` contains a line break. Expected a single line.')
    // `real` is absolute, with `~` and symlinks resolved. `name` is workspace-relative for a path in the workspace.
    const { real: realPath, name } = locate(path, context)
    return {
      summary: name, // displayed in the approval prompt
      preview: line,
      targets: [name], // matched by permission rules such as append(logs/*)
      aliases: [realPath], // matched only by deny and ask rules
      args: { file: realPath, line },
    }
  },

  // Performs the approved action. The return value or thrown error is sent to the model.
  async run({ file, line }, context) {
    await context.willChange(file) // lets /undo revert the change
    await appendFile(file, `${line}\n`)
    return `Added a line to ${file}`
  },
}

export default tool
