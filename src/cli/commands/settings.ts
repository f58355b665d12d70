// Commands that change the request settings.
import { basename, join } from 'node:path'
import { reloadFiles } from '../../agent/open.ts'
import { configureRequest, rewriteRequest } from '../../agent/request/configure.ts'
import { getCallableTools, selectTools } from '../../agent/request/tool-selection.ts'
import { loadAgents, splitToolList } from '../../config/agents.ts'
import { trustProject } from '../../config/hook-trust.ts'
import { findTrustRoot } from '../../config/project.ts'
import { listPathsRequiringTrust, setTrust } from '../../config/trust.ts'
import { createUsageError } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { listDirectory } from '../../lib/files/read.ts'
import { listModels } from '../../providers/models.ts'
import { toPrintableLine, truncateToWidth } from '../../terminal/text.ts'
import { isBundled } from '../../toolbox/toolbox.ts'
import type { App } from '../app.ts'
import { type AppCommand, hasArguments, hasArgumentsOrPicker, hasNoArguments } from './command.ts'

const formatModelName = ({ session }: App): string => `${session.setup.provider}/${session.model}`

async function promptForModel(app: App): Promise<string> {
  const { endpoint, config } = app.session
  const models = await listModels(endpoint).catch((error) => {
    app.output.log.warn(error.message)
    return []
  })
  const profiles = Object.keys(config.settings.profiles ?? {}).map((value) => ({ value, hint: 'profile' }))
  const choices = [...models.map((label) => ({ value: `${endpoint.provider}/${label}`, label })), ...profiles]
  if (choices.length === 0)
    throw createUsageError(
      `No model list is available. Specify the model: /model MODEL. Current model: ${formatModelName(app)}`,
    )
  return app.showPrompt(({ searchOptions }, io) =>
    searchOptions(io, `Model (current: ${io.visible(formatModelName(app))})`, choices),
  )
}

export const modelCommand: AppCommand = {
  command: 'model',
  alias: 'm',
  description: 'Switch the model, or select one from a list',
  args: { model: { description: 'PROVIDER/MODEL, a profile or local, as for -m' } },
  completes: 'models',
  opens: 'current',
  modifiesConversation: hasArgumentsOrPicker,
  canRunDuringTurn: hasNoArguments,
  async run([name], app) {
    // Skip the default setup when `name` is set, because no default model may be configured.
    if (!name && !app.session.state.setup) await configureRequest(app.session, {})
    if (!name && !app.canShowInteractiveUi) return app.output.print(formatModelName(app))
    await configureRequest(app.session, { model: name ?? (await promptForModel(app)) })
    app.persistSettings()
    app.output.log.info(
      `The model is now ${formatModelName(app)}, for this conversation only. The default is in config.yaml.`,
    )
  },
}

export const thinkCommand: AppCommand = {
  command: 'think',
  description: 'Set or show the reasoning effort',
  args: { level: { description: 'off, minimal, low, medium, high, xhigh, max or default' } },
  completes: 'levels',
  opens: 'request',
  modifiesConversation: hasArguments,
  canRunDuringTurn: hasNoArguments,
  async run([level], app) {
    const { session } = app
    if (!level) return app.output.print(session.setup.think ?? 'default')
    await configureRequest(session, { think: level })
    app.output.log.info(`Reasoning effort is now ${session.setup.think ?? "the model's default"}.`)
  },
}

export const agentCommand: AppCommand = {
  command: 'agent',
  description: 'Switch the agent, or list them',
  args: { name: { description: 'The agent in agents/NAME.md, or none' } },
  usage: '[NAME|none]',
  completes: 'agents',
  opens: 'current',
  modifiesConversation: hasArguments,
  canRunDuringTurn: hasNoArguments,
  async run([name], app) {
    const { session } = app
    if (name) {
      await configureRequest(session, { agent: name === 'none' ? '' : name })
      app.persistSettings()
      return app.output.log.info(`The agent is now ${name}.`)
    }
    const agents = await loadAgents(session.config, (message) => session.emitNotice(message))
    const lines = agents.map(
      ({ name, description }) => `${name === session.state.setup?.agent ? '*' : ' '} ${name}  ${description}`,
    )
    if (lines.length > 0) app.output.print(lines.join('\n'))
    else app.output.log.info(`No agents are defined. Create one at ${join(paths.config, 'agents/NAME.md')}.`)
  },
}

const MIN_SUMMARY_COLUMNS = 40

/** Returns the first sentence of `description`. If it exceeds `columns`, it ends with a whole word and an ellipsis. */
function summarizeDescription(description: string, columns: number): string {
  const [firstSentence = ''] = description.trim().split(/(?<=\.)(?<!\b(?:e\.g|i\.e|etc|vs)\.)\s|\n[ \t\r]*\n/, 1)
  const sentence = toPrintableLine(firstSentence)
  const summary = truncateToWidth(sentence, columns)
  return summary === sentence ? summary : summary.replace(/ \S*$/, ' …')
}

export const toolsCommand: AppCommand = {
  command: 'tools',
  description: 'Set the enabled tools, or list all tools',
  args: { list: { description: 'Tool names, with optional * wildcards, or none', repeats: true } },
  usage: '[LIST|none]',
  completes: 'tools',
  opens: 'current',
  modifiesConversation: hasArguments,
  canRunDuringTurn: hasNoArguments,
  async run(names, app) {
    const { session } = app
    if (names.length > 0) {
      await configureRequest(session, { tools: splitToolList(names.join(' ')) })
      app.persistSettings()
    }
    const { enabledTools: selectedTools, unlisted: unlistedTools } = selectTools(session, app.requestOptions)
    const enabledTools = new Set(session.state.setup ? getCallableTools(session) : [...selectedTools, ...unlistedTools])
    const allTools = session.toolbox.list('tool')
    const columnWidth = Math.max(0, ...allTools.map(({ name }) => name.length))
    const screenColumns = app.output.stdoutIsTerminal ? app.output.screen?.columns : undefined
    const lines = allTools.map((tool) => {
      const { name, description, source, readOnly } = tool
      const isEnabled = enabledTools.has(tool)
      if (app.flags.json) return JSON.stringify({ name, offered: isEnabled, readOnly, source, description })
      const sourceSuffix = isBundled(tool) ? '' : ` (${source})`
      const prefix = `${isEnabled ? '*' : ' '} ${name.padEnd(columnWidth)}  `
      const availableColumns = (screenColumns ?? Number.POSITIVE_INFINITY) - prefix.length - sourceSuffix.length
      return prefix + summarizeDescription(description, Math.max(MIN_SUMMARY_COLUMNS, availableColumns)) + sourceSuffix
    })
    app.output.print(lines.join('\n'))
    if (!app.flags.json) app.output.log.info('* marks the enabled tools.')
  },
}

export const reloadCommand: AppCommand = {
  command: 'reload',
  description: 'Reload the config, tools and system prompt',
  opens: 'current',
  modifiesConversation: true,
  async run(_, app) {
    await reloadFiles(app.session)
    await app.confirmTrust()
    await rewriteRequest(app.session)
    app.output.log.info(`Reloaded the config and ${app.session.toolbox.list('tool').length} tools.`)
  },
}

export const trustCommand: AppCommand = {
  command: 'trust',
  description: "Trust this project's .chat, .mcp.json and hooks, or revoke trust",
  args: { off: { description: 'Pass "off" to revoke trust' } },
  usage: '[off]',
  modifiesOtherState: true,
  async run([offArgument], app) {
    if (offArgument && offArgument !== 'off')
      throw createUsageError(`Invalid argument "${offArgument}". Expected /trust or /trust off.`)
    const projectDirectory = findTrustRoot(app.session.config.workspace)
    const configDirectory = join(projectDirectory, '.chat')
    if (offArgument) setTrust(projectDirectory, false)
    const hookFiles = offArgument ? [] : await trustProject(app.session.config.workspace)
    const trustedFiles = listPathsRequiringTrust(projectDirectory).flatMap((path) =>
      path === configDirectory ? listDirectory(configDirectory) : basename(path),
    )
    const fileSummary = trustedFiles.length > 0 ? ` It contains: ${trustedFiles.join(', ')}.` : ''
    app.output.log.info(
      offArgument
        ? `${projectDirectory} is no longer trusted.`
        : `${projectDirectory} is trusted: ${configDirectory} can now run code and configure endpoints.${fileSummary}`,
    )
    for (const file of hookFiles) app.output.log.info(`The hooks in ${file} now run.`)
    if (!app.isInteractive) return
    await reloadFiles(app.session)
    await rewriteRequest(app.session)
  },
}
