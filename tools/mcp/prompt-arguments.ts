// Parses the arguments of an MCP prompt command.
import type { CommandContext } from 'pipechat'
import type { ListedPrompt } from './listing.ts'

const ARGUMENT_TOKEN = /\s*(?:([^\s"=]+=)?"([^"]*)"(?!\S)|(\S+))/g

interface ArgumentToken {
  value: string
  /** Source text of the token, including quotes and leading whitespace. */
  rawText: string
  /** `false` after the first line, where `NAME=` is part of pasted text. */
  canBeNamed: boolean
}

function tokenizeArguments(args: string[], { inLoop, argumentText }: CommandContext): ArgumentToken[] {
  if (!inLoop) return args.map((value) => ({ value, rawText: ` ${value}`, canBeNamed: true }))
  const [firstLine = ''] = argumentText.split('\n', 1)
  return [...argumentText.matchAll(ARGUMENT_TOKEN)].map(
    ({ 0: rawText, 1: name = '', 2: quotedValue, 3: unquotedValue, index }): ArgumentToken => ({
      value: unquotedValue ?? name + quotedValue,
      rawText,
      canBeNamed: index + rawText.search(/\S/) < firstLine.length,
    }),
  )
}

/** Multiple `tokens` are joined as free text, preserving line breaks, whitespace and quotes. */
const joinTokens = (tokens: ArgumentToken[]): string | undefined =>
  tokens.length > 1
    ? tokens
        .map(({ rawText }) => rawText)
        .join('')
        .replace(/^(\s*\n| )/, '')
    : tokens[0]?.value

/** `NAME=VALUE` sets an argument by name. Positional tokens set the others in order, and the last is variadic. */
export function parsePromptArguments(
  args: string[],
  declaredArguments: ListedPrompt['arguments'],
  commandName: string,
  context: CommandContext,
): Record<string, string> {
  const values = new Map<string, string>()
  const positionalTokens: ArgumentToken[] = []
  for (const token of tokenizeArguments(args, context)) {
    const lowercaseValue = token.canBeNamed ? token.value.toLowerCase() : ''
    const argument = declaredArguments.find(({ name }) => lowercaseValue.startsWith(`${name.toLowerCase()}=`))
    if (argument && values.has(argument.name))
      throw new Error(`Duplicate argument ${argument.name} for /${commandName}.`)
    if (argument) values.set(argument.name, token.value.slice(argument.name.length + 1))
    else positionalTokens.push(token)
  }
  const unassignedArguments = declaredArguments.filter(({ name }) => !values.has(name))
  if (unassignedArguments.length === 0 && positionalTokens[0]) {
    throw new Error(`Unexpected argument "${positionalTokens[0].value}". Quote values that contain spaces.`)
  }
  for (const [index, { name, required, description }] of unassignedArguments.entries()) {
    const value = joinTokens(
      positionalTokens.slice(index, index === unassignedArguments.length - 1 ? undefined : index + 1),
    )
    if (value !== undefined) values.set(name, value)
    else if (required) throw new Error(`/${commandName} requires ${name.toUpperCase()}: ${description}`)
  }
  return Object.fromEntries(values)
}
