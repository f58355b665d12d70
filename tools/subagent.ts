// Delegates a task to a child conversation. `context.agent` manages the child's journal, limits and permissions.
import type { AgentTask, Host, Tool } from 'pipechat'

const BASE_DESCRIPTION = 'Hand a task to a child agent, which sees only the prompt. Several calls run at once.'

export default async function loadSubagentTool(host: Host): Promise<Tool<AgentTask>[]> {
  const agentLines = (await host.agents()).map(({ name, description }) =>
    `- ${name}: ${description}`.replace(/\s+/g, ' '),
  )
  return [
    {
      name: 'subagent',
      otherNames: ['Task', 'Agent'],
      description: agentLines.length > 0 ? [`${BASE_DESCRIPTION} Agents:`, ...agentLines].join('\n') : BASE_DESCRIPTION,
      parameters: {
        type: 'object',
        properties: {
          prompt: { type: 'string' },
          ...(agentLines.length > 0 && { agent: { type: 'string' } }),
          session: { type: 'string', description: "A child's id, to continue it" },
        },
        required: ['prompt'],
      },
      // Each tool call of the child goes through its own permission check.
      readOnly: true,
      pre({ prompt, agent, session }) {
        // Some models fill every optional field with "".
        const args = { prompt, agent: agent || undefined, session: session || undefined }
        return { summary: agent ? `${agent}: ${prompt}` : prompt, args }
      },
      async run(task, context) {
        const { text, session } = await context.agent(task)
        // The session ID comes first, so that it is preserved when a long result is truncated.
        return `[session: ${session}]\n${text}`
      },
    },
  ]
}
