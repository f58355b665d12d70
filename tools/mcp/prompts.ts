// Creates a slash command for each MCP prompt.
import type { Command, CommandContext, SendOptions } from 'pipechat'
import { IMAGE_TYPES, isObject, oneLine } from 'pipechat/kit'
import { formatContentPart, parseContentPart, toArray } from './convert.ts'
import type { ListedPrompt, ServerListing } from './listing.ts'
import { createMcpToolName } from './names.ts'
import { parsePromptArguments } from './prompt-arguments.ts'
import type { McpServer } from './server.ts'

const ATTACHABLE_TYPES = [...IMAGE_TYPES, 'application/pdf']

export const createMcpPromptCommands = (
  server: McpServer,
  { prompts }: ServerListing,
  serverNames: string[],
): Command[] =>
  prompts.map((prompt) =>
    createPromptCommand(server, prompt, createMcpToolName(server.config.name, prompt.name, serverNames)),
  )

function createPromptCommand(server: McpServer, prompt: ListedPrompt, commandName: string): Command {
  // Positional values are assigned to required arguments first.
  const declaredArguments = prompt.arguments.toSorted((a, b) => Number(b.required) - Number(a.required))
  const args = declaredArguments.map(({ name, description, required }, index) => [
    name,
    { description: oneLine(description), required, repeats: index === declaredArguments.length - 1 },
  ])
  return {
    command: commandName,
    description: oneLine(prompt.description),
    args: Object.fromEntries(args),
    opens: 'named',
    yields: true,
    sends: true,
    async run(inputArgs, context) {
      const request = {
        name: prompt.name,
        arguments: parsePromptArguments(inputArgs, declaredArguments, commandName, context),
      }
      const { messages } = await server.read(context, (client, options) => client.getPrompt(request, options))
      const { text, files } = await toUserMessage(toArray(messages), commandName, context)
      if (!text.trim()) throw new Error(`The MCP server "${server.config.name}" returned no text for /${commandName}.`)
      await context.send(text, { files })
    },
  }
}

/** Merges `rawMessages` into one user message. If any role is not `user`, each message is prefixed with its role. */
async function toUserMessage(
  rawMessages: unknown[],
  commandName: string,
  context: CommandContext,
): Promise<{ text: string } & SendOptions> {
  const messages = rawMessages.map((message) => (isObject(message) ? message : { content: message }))
  const hasMultipleRoles = messages.some(({ role = 'user' }) => role !== 'user')
  const files: SendOptions['files'] = []
  const texts: string[] = []
  for (const { role = 'user', content } of messages) {
    const lines = hasMultipleRoles ? [`[${role}]`] : []
    for (const part of await Promise.all(toArray(content).map(parseContentPart))) {
      if ('bytes' in part && ATTACHABLE_TYPES.includes(part.mimeType)) {
        files.push({ name: part.label, bytes: part.bytes })
        lines.push(`[${part.label}: attachment ${files.length}]`)
        continue
      }
      if ('bytes' in part)
        context.warn(`/${commandName} contains unsupported ${part.mimeType} content, which is omitted.`)
      lines.push(formatContentPart(part))
    }
    texts.push(lines.join('\n'))
  }
  return { text: texts.join('\n\n'), files }
}
