// Runs command hooks in Claude Code's format, from `hooks` in config.yaml and a trusted project's Claude Code settings.
import type { Hook, HookCall, HookContext, HookEventName, HookEvents, HookResult, Host } from 'pipechat'
import { firstCharacters, messageOf, oneLine } from 'pipechat/kit'
import { runHookCommand } from './command.ts'
import { type Condition, type HookEntry, type HookSource, parseHookSource } from './entries.ts'
import { EVENT_MAPPINGS, type EventMapping, getCommonFields } from './events.ts'
import { interpretOutput } from './output.ts'

const MAX_LABEL_LENGTH = 40
/** Lets the command's own timeout expire first. */
const TIMEOUT_MARGIN_SECONDS = 5
const SCRIPT_NAME_PATTERN = /^[\w.-]+\.((ba|z)?sh|py|[cm]?[jt]s|rb|pl)$/

export default function loadCommandHooks(host: Host): Hook[] {
  const sources = (host.settings.hooks ?? []) as HookSource[]
  const entries = sources.flatMap((source) => parseHookSource(source, host.warn))
  // A command that several entries name runs once for each event.
  const duplicateGroups = Map.groupBy(entries, ({ eventName, program, error, source }) =>
    JSON.stringify([
      eventName,
      program?.command ?? error,
      program?.args,
      program?.isAsync,
      source.directory ?? host.projectRoot,
    ]),
  )
  const nameCounts = new Map<string, number>()
  return [...duplicateGroups.values()].flatMap((duplicates) => {
    const [entry] = duplicates as [HookEntry]
    // An invalid guard still counts as a guard that fails.
    if (entry.error && entry.eventName !== 'PreToolUse') return []
    const baseName = `${entry.eventName} (${createLabel(entry, host)})`
    const count = (nameCounts.get(baseName) ?? 0) + 1
    nameCounts.set(baseName, count)
    const conditions = duplicates.map(({ condition }) => condition)
    return createHook(count > 1 ? `${baseName} #${count}` : baseName, entry, conditions)
  })
}

/** Returns the name of the script that the entry runs, or else the start of its command. */
function createLabel({ program }: HookEntry, host: Host): string {
  if (!program) return 'invalid'
  const commandLine = oneLine(host.mask([program.command, ...(program.args ?? [])].join(' ')))
  const scriptName = commandLine.split(/[\s"'/;]/).find((word) => SCRIPT_NAME_PATTERN.test(word))
  const isShort = commandLine.length <= MAX_LABEL_LENGTH
  return scriptName ?? (isShort ? commandLine : `${firstCharacters(commandLine, MAX_LABEL_LENGTH)}…`)
}

async function isAnyConditionMet(conditions: Condition[], matchedValue: unknown, call?: HookCall): Promise<boolean> {
  const aliases = call ? [call.tool, ...call.aliases] : []
  for (const { matches, rule } of conditions) {
    if (typeof matchedValue === 'string' && !matches(matchedValue, aliases)) continue
    if (!rule || (await call?.matchesRule(rule))) return true
    // In Claude Code, an `Edit` rule covers every tool that changes a file.
    if (call?.tool === 'write' && (await call.matchesRule(rule.replace(/^Edit\b/, 'Write')))) return true
  }
  return false
}

function createHook(name: string, { eventName, program, error, source }: HookEntry, conditions: Condition[]): Hook {
  const { on, matchedField = '', getFields } = EVENT_MAPPINGS[eventName] as EventMapping
  async function runCommandHook(event: HookEvents[HookEventName], context: HookContext): Promise<HookResult> {
    const fields = getFields(event, context)
    const call = 'tool' in event ? (event as HookCall) : undefined
    if (!fields || !(await isAnyConditionMet(conditions, fields[matchedField], call))) return {}
    if (!program) throw new Error(error)
    const input = { ...getCommonFields(eventName, context), ...fields }
    const commandResult = runHookCommand(program, source.directory, input, context)
    if (program.isAsync) {
      const completion = commandResult
        .then(({ failure, stderr }) => failure && `It ${failure}.\n${stderr}`.trim(), messageOf)
        .then((message) => void (message && context.warn(`The hook ${name} failed: ${message}`)))
      context.onExit(() => completion)
      return {}
    }
    try {
      return interpretOutput(await commandResult, { name, on, call, context })
    } catch (failure) {
      if (!program.blocksOnFailure || (on !== 'prompt' && on !== 'tool.before')) throw failure
      return { block: messageOf(failure) }
    }
  }
  const timeout = (program?.timeoutSeconds ?? 0) + TIMEOUT_MARGIN_SECONDS
  return { hook: name, on, timeout, source: source.file, run: runCommandHook } as Hook
}
