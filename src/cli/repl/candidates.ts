// Tab completion candidates for the REPL and the shell completion scripts.
import { existsSync, readdirSync } from 'node:fs'
import { THINKING_LEVELS } from '../../agent/request/model.ts'
import type { Completes } from '../../api/command.ts'
import { loadAgents } from '../../config/agents.ts'
import { listConversationNames } from '../../conversation/session-index.ts'
import { userPath } from '../../lib/files/app-paths.ts'
import { LOCAL_PROVIDER } from '../../providers/model-selection.ts'
import { listCachedModels } from '../../providers/models.ts'
import { vendors } from '../../providers/vendors.ts'
import type { TabCompletion } from '../../terminal/editor/completion-list.ts'
import type { App } from '../app.ts'
import { type AppCommand, findCommand } from '../commands/command.ts'

/** Makes no network request: model names come from the list that /model or /doctor last cached. */
export async function getCompletionCandidates(app: App, commands: AppCommand[], kind: string): Promise<string[]> {
  const { config, toolbox, state } = app.session
  const providers = [...Object.keys(config.settings.profiles ?? {}), ...Object.keys(vendors)]
  const candidateProviders: Record<Completes, () => string[] | Promise<string[]>> = {
    commands: () => commands.map(({ command }) => `/${command}`),
    sessions: listConversationNames,
    agents: async () => (await loadAgents(config, () => {})).map(({ name }) => name),
    levels: () => THINKING_LEVELS,
    tools: () => toolbox.list('tool').map(({ name }) => name),
    shells: () => ['bash', 'zsh', 'fish'],
    models: () => [
      LOCAL_PROVIDER,
      ...providers,
      ...providers.flatMap((provider) => listCachedModels(provider).map((model) => `${provider}/${model}`)),
      ...listCachedModels(state.setup?.provider ?? 'custom'),
    ],
  }
  return Object.hasOwn(candidateProviders, kind) ? [...new Set(await candidateProviders[kind as Completes]())] : []
}

function getPathCandidates(partialMention: string): string[] {
  const directory = partialMention.slice(1, partialMention.lastIndexOf('/') + 1)
  const includesHiddenFiles = partialMention.slice(directory.length + 1).startsWith('.')
  try {
    const resolvedDirectory = userPath(directory.replaceAll('\\ ', ' '))
    return readdirSync(resolvedDirectory, { withFileTypes: true })
      .filter(({ name }) => includesHiddenFiles || !name.startsWith('.'))
      .map(
        (entry) =>
          `@${directory}${entry.name.replaceAll(' ', '\\ ')}${existsSync(`${resolvedDirectory}/${entry.name}/`) ? '/' : ''}`,
      )
  } catch {
    return []
  }
}

/** Completes the path as a shell does or, if nothing has that prefix, searches the files below the directory. */
async function completeMention(app: App, partialMention: string): Promise<TabCompletion> {
  const candidates = getPathCandidates(partialMention).filter((candidate) => candidate.startsWith(partialMention))
  const isInRepository = app.session.config.repository !== undefined
  const { findPaths } = await import('./file-search.ts')
  // In a large repository, the listing completes while the user types the name.
  if (partialMention === '@' && isInRepository) findPaths('', true).catch(() => {})
  if (candidates.length > 0 || /^@(\/|~|\.\.\/|$)/.test(partialMention)) return { candidates, prefix: partialMention }
  const query = partialMention.replace(/^@(\.\/)?/, '').replaceAll('\\ ', ' ')
  // Outside a repository, hidden directories are mostly caches.
  const paths = await findPaths(query, isInRepository)
  return { candidates: paths.map((path) => `@${path.replaceAll(' ', '\\ ')}`), prefix: partialMention, isRanked: true }
}

export async function completeLine(app: App, commands: AppCommand[], textBeforeCursor: string): Promise<TabCompletion> {
  const partialWord = /(?:\\ |[^ \t\n])*$/.exec(textBeforeCursor.slice(-1000))?.[0] ?? ''
  if (partialWord.startsWith('@')) return completeMention(app, partialWord)
  const command = findCommand(commands, textBeforeCursor.split(' ', 1)[0] ?? '')
  const kind = textBeforeCursor === partialWord && partialWord.startsWith('/') ? 'commands' : (command?.completes ?? '')
  const allCandidates = await getCompletionCandidates(app, commands, kind)
  const getDescription = (name: string): string | undefined => findCommand(commands, name)?.description
  return {
    candidates: allCandidates.filter((candidate) => candidate.startsWith(partialWord)),
    prefix: partialWord,
    getDescription: kind === 'commands' ? getDescription : undefined,
  }
}
