// /auto, /read-only and /allow, which control the tool calls that may run.
import { getMode, type Mode, setMode } from '../../agent/mode.ts'
import { configureRequest } from '../../agent/request/configure.ts'
import { savedRulesFile } from '../../config/saved-rules.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { App } from '../app.ts'
import { type AppCommand, hasArguments } from './command.ts'

/** Enables the tools that were withheld because approval was unavailable, if they are now allowed. */
async function refreshEnabledTools(app: App): Promise<void> {
  if (!app.session.isBusy && app.session.state.setup) await configureRequest(app.session, {})
  app.persistSettings()
}

/** Sets `mode`, and returns its description. */
export async function switchMode(app: App, mode: Mode): Promise<string> {
  await setMode(app.session, mode)
  if (mode === 'ask') app.startsInAutoMode = undefined
  app.persistSettings()
  if (mode === 'read-only') return 'Read-only mode: the model investigates and plans, and changes nothing.'
  if (mode === 'auto') return app.session.permissions.describeAuto()
  return app.flags.yes ? 'All tool calls are approved, because of -y.' : 'Changes require approval.'
}

function parseToggle(command: string, value = 'on'): boolean {
  if (!/^(on|off)$/i.test(value))
    throw createUsageError(`Invalid argument "${value}". Expected /${command} or /${command} off.`)
  return value.toLowerCase() === 'on'
}

export const autoCommand: AppCommand = {
  command: 'auto',
  description: 'Auto-approve edits and sandboxed commands',
  args: { off: { description: 'Pass "off" to disable auto mode' } },
  usage: '[off]',
  opens: 'current',
  modifiesConversation: true,
  canRunDuringTurn: () => true,
  async run([value], app) {
    if (parseToggle('auto', value))
      return app.output.log.info(`${await switchMode(app, 'auto')}\n/auto off disables it.`)
    // Unlike the `ask` mode, this must not end read-only mode.
    app.session.permissions.setAuto(false)
    app.startsInAutoMode = undefined
    app.persistSettings()
    app.output.log.info('Auto mode is off.')
  },
}

export const readOnlyCommand: AppCommand = {
  command: 'read-only',
  description: 'Investigate and plan, with no changes',
  args: { off: { description: 'Pass "off" to allow changes again' } },
  usage: '[off]',
  opens: 'request',
  modifiesConversation: true,
  canRunDuringTurn: () => true,
  async run([value], app) {
    const { session, output } = app
    if (parseToggle('read-only', value))
      return output.log.info(`${await switchMode(app, 'read-only')}\n/read-only off or /auto ends it.`)
    await configureRequest(session, { readOnly: false })
    app.persistSettings()
    output.log.info(`Read-only mode is off.${getMode(session) === 'auto' ? ' Auto mode is on.' : ''}`)
  },
}

function printRules({ session, flags, output }: App): void {
  const sessionRules = [...session.state.alwaysAllowedKeys].map((text) => ({
    level: 'allow',
    text,
    source: 'this conversation',
  }))
  const rules = [...session.permissions.rules, ...sessionRules].map(({ level, text, source }) => ({
    level,
    rule: text,
    source,
  }))
  const columnWidth = Math.min(50, Math.max(0, ...rules.map(({ rule }) => rule.length)))
  for (const entry of rules) {
    output.print(
      flags.json
        ? JSON.stringify(entry)
        : `${entry.level.padEnd(5)}  ${entry.rule.padEnd(columnWidth)}  ${entry.source}`,
    )
  }
  if (rules.length === 0)
    output.log.info('No permission rules are defined. Add one, for example: /allow bash(npm test:*)')
}

export const allowCommand: AppCommand = {
  command: 'allow',
  description: 'List the permission rules, or add one',
  args: {
    rule: {
      description: 'TOOL or TOOL(GLOB). Applies to this conversation, or to this project if followed by "project"',
      repeats: true,
    },
  },
  usage: '[RULE [project]]',
  opens: 'current',
  modifiesConversation: hasArguments,
  canRunDuringTurn: () => true,
  async run(args, app, { argumentText }) {
    if (args.length === 0) return printRules(app)
    const { session } = app
    const [, rawRule = '', projectSuffix] = /^(.*?)(\s+project)?$/is.exec(argumentText) ?? []
    const rule = rawRule.replace(/^(["'])(.*)\1$/s, '$2')
    session.permissions.addRules([rule], Boolean(projectSuffix))
    await session.permissions.checkToolNames()
    if (!projectSuffix) await refreshEnabledTools(app)
    const scope = projectSuffix ? `${session.config.workspace}. It is saved in ${savedRulesFile}` : 'this conversation'
    app.output.log.info(`${rule} is now allowed in ${scope}.`)
  },
}
