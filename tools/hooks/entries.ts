// Parses and validates the `hooks` of one settings file.
import { flagField, isObject, listField, messageOf, secondsField } from 'pipechat/kit'
import { EVENT_MAPPINGS } from './events.ts'

const DEFAULT_TIMEOUT_SECONDS = 600
/** `statusMessage` and `description` are labels, which change nothing. */
const ENTRY_FIELDS = ['type', 'command', 'args', 'timeout', 'if', 'async', 'onFailure', 'statusMessage', 'description']
const UNSUPPORTED_TYPES = ['http', 'mcp_tool', 'prompt', 'agent']

/** An element of `settings.hooks`. `directory` is the project that defines the hooks, and is unset for the user's. */
export interface HookSource {
  file: string
  directory?: string
  events: unknown
}

export interface Condition {
  /** `aliases` are further names that a list of names may use. */
  matches(name: string, aliases: string[]): boolean
  /** The permission rule in `if`. */
  rule?: string
}

export interface CommandEntry {
  command: string
  /** If set, `command` is a program, and no shell is used. */
  args?: string[]
  timeoutSeconds: number
  isAsync: boolean
  blocksOnFailure: boolean
}

/** An invalid entry has `error` instead of `program`. */
export interface HookEntry {
  eventName: string
  source: HookSource
  condition: Condition
  program?: CommandEntry
  error?: string
}

function parseMatcher(matcher: unknown): Condition['matches'] {
  if (matcher === undefined || matcher === null || matcher === '' || matcher === '*') return () => true
  if (typeof matcher !== 'string') throw new Error('"matcher" must be a string, such as Edit|Write')
  if (/^[\w ,|-]+$/.test(matcher)) {
    const names = new Set(matcher.toLowerCase().split(/[ ,|]+/))
    return (name, aliases) => [name, ...aliases].some((candidate) => names.has(candidate.toLowerCase()))
  }
  const pattern = new RegExp(matcher)
  return (name) => pattern.test(name)
}

function parseCommandEntry(eventName: string, entry: Record<string, unknown>): CommandEntry {
  const { type = 'command', command, args, timeout, if: rule = '' } = entry
  if (type !== 'command') throw new Error(`invalid "type" ${JSON.stringify(type)}. Expected "command"`)
  if (typeof command !== 'string' || !command.trim()) throw new Error('"command" must be a non-empty string')
  if (typeof rule !== 'string') throw new Error('"if" must be a permission rule, such as Bash(git *)')
  return {
    command,
    args: args === undefined ? undefined : listField('args', args),
    timeoutSeconds:
      secondsField('timeout', timeout) ?? EVENT_MAPPINGS[eventName]?.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS,
    isAsync: flagField('async', entry.async),
    blocksOnFailure: entry.onFailure === 'block',
  }
}

/** Adds the features that are not supported to `unsupportedFeatures`. */
function parseGroup(
  eventName: string,
  group: unknown,
  source: HookSource,
  unsupportedFeatures: Set<string>,
): HookEntry[] {
  const { matcher, hooks } = isObject(group) ? group : ({} as Record<string, unknown>)
  return [hooks].flat().flatMap((entry): HookEntry[] => {
    const condition: Condition = { matches: () => true }
    try {
      condition.matches = parseMatcher(matcher)
      if (!isObject(entry)) throw new Error('expected {matcher, hooks: [{type: command, command: COMMAND}]}')
      if (UNSUPPORTED_TYPES.includes(String(entry.type))) {
        unsupportedFeatures.add(`the ${eventName} hook of type ${entry.type}`)
        return []
      }
      for (const field of Object.keys(entry))
        if (!ENTRY_FIELDS.includes(field)) unsupportedFeatures.add(`the field ${field}`)
      const program = parseCommandEntry(eventName, entry)
      return [{ eventName, source, program, condition: { ...condition, rule: entry.if as string | undefined } }]
    } catch (error) {
      return [
        { eventName, source, condition, error: `Invalid ${eventName} hook in ${source.file}: ${messageOf(error)}.` },
      ]
    }
  })
}

export function parseHookSource(source: HookSource, warn: (message: string) => void): HookEntry[] {
  const { file, events } = source
  if (!isObject(events)) {
    warn(`"hooks" in ${file} is ignored. Expected a mapping of event names, such as PreToolUse, to lists.`)
    return []
  }
  const unsupportedFeatures = new Set<string>()
  const entries = Object.entries(events).flatMap(([rawName, groups]) => {
    const eventName = Object.keys(EVENT_MAPPINGS).find((name) => name.toLowerCase() === rawName.toLowerCase())
    const groupList = [groups ?? []].flat()
    if (eventName) return groupList.flatMap((group) => parseGroup(eventName, group, source, unsupportedFeatures))
    if (groupList.length > 0) unsupportedFeatures.add(`the event ${rawName}`)
    return []
  })
  if (unsupportedFeatures.size > 0)
    warn(`Not supported in the hooks of ${file}, and ignored: ${[...unsupportedFeatures].join(', ')}.`)
  for (const { error } of entries) if (error) warn(error)
  return entries
}
