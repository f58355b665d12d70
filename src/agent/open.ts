// Opens and reloads sessions.
import { existsSync, realpathSync } from 'node:fs'
import { resolve } from 'node:path'
import { type Config, loadConfig } from '../config/config.ts'
import { BlobStore } from '../conversation/blob-store.ts'
import { type ChatEventListener, Conversation, generateConversationName } from '../conversation/conversation.ts'
import { assertConversationExists } from '../conversation/session-index.ts'
import { followLinks } from '../lib/files/paths.ts'
import { clearSourceCache } from '../toolbox/modules.ts'
import { Toolbox } from '../toolbox/toolbox.ts'
import { CostTracker } from './cost-tracker.ts'
import type { Options } from './options.ts'
import { Session } from './session.ts'

type Warn = (message: string) => void

export interface OpenOptions extends Options {
  /** The workspace, with access to the rest of its repository. Unlike `workspace`, which limits tools as `-C` does. */
  cwd?: string
  /** If false, the conversation `session` must exist. */
  create?: boolean
  /** Additional MCP servers, in the format of `mcpServers` in config.yaml. They are not stored. */
  mcpServers?: Record<string, unknown>
  /** Receives every event, including those emitted while the conversation opens. */
  onEvent?: ChatEventListener
  /** @internal The blob store that already contains this run's input. */
  blobStore?: BlobStore
  /** @internal The cost tracker of this run's earlier conversations. */
  costTracker?: CostTracker
  /** @internal Whether an unsaved conversation leaves its `row` events on disk, as a saved one does. */
  omitsRows?: boolean
}

interface WorkspaceChoice {
  workspace: string
  /** The project is `workspace` itself, not the repository that contains it. */
  isExact: boolean
}

async function loadConfigAndTools(
  { workspace, isExact }: WorkspaceChoice,
  mcpServers: OpenOptions['mcpServers'],
  warn: Warn,
  shouldRefresh = false,
): Promise<[Config, Toolbox]> {
  const config = await loadConfig(workspace, isExact, mcpServers)
  config.warnings.forEach(warn)
  return [config, await new Toolbox(config, warn).discover(shouldRefresh)]
}

function warnAboutUntrustedFiles({ untrustedPaths = [] }: Config, warn: Warn): void {
  for (const path of untrustedPaths) warn(`${path} is ignored until you trust this project: chat /trust`)
}

/** A stored conversation resumes in its original workspace, unless `workspace` or `cwd` is set. */
function resolveWorkspace(
  { state }: Conversation,
  { workspace: requestedWorkspace, cwd }: OpenOptions,
  warn: Warn,
): WorkspaceChoice {
  if (requestedWorkspace) return { workspace: resolve(requestedWorkspace), isExact: true }
  const storedWorkspace = state.setup?.workspace
  const defaultWorkspace = storedWorkspace && existsSync(storedWorkspace) ? storedWorkspace : '.'
  const workspace = cwd === undefined ? resolve(defaultWorkspace) : followLinks(resolve(cwd))
  if (cwd === undefined && workspace !== realpathSync.native('.'))
    warn(`The workspace of this conversation is ${workspace}. Use "-C ." to change it to the current directory.`)
  return { workspace, isExact: workspace === storedWorkspace && !state.setup?.projectRoot }
}

/** Does not modify the request, so that a conversation can be inspected with no model configured. */
export async function openSession(options: OpenOptions): Promise<Session> {
  const { save = true, blobStore = new BlobStore(save) } = options
  if (options.create === false && options.session !== undefined) assertConversationExists(options.session)
  const conversation = await Conversation.open(
    options.session ?? generateConversationName(),
    blobStore,
    save,
    options.omitsRows,
  )
  const warn: Warn = (message) => conversation.emit({ type: 'notice', message })
  try {
    if (options.onEvent) conversation.listeners.add(options.onEvent)
    const [config, toolbox] = await loadConfigAndTools(
      resolveWorkspace(conversation, options, warn),
      options.mcpServers,
      warn,
    )
    warnAboutUntrustedFiles(config, warn)
    conversation.recordStart({ directory: config.workspace })
    const costTracker = options.costTracker ?? new CostTracker(options.maxCost ?? config.settings.maxCost)
    const session = new Session('main', conversation, { config, toolbox, options, costTracker })
    await session.permissions.checkToolNames()
    if (options.auto) session.permissions.assertAutoAllowed()
    return session
  } catch (error) {
    conversation.close()
    throw error
  }
}

/** Reloads the config and the tool files without modifying the request. */
export async function reloadFiles(session: Session): Promise<void> {
  clearSourceCache()
  const { workspace, projectRoot } = session.config
  const [config, toolbox] = await loadConfigAndTools(
    { workspace, isExact: projectRoot === workspace },
    session.config.addedServers,
    (message) => session.emitNotice(message),
    true,
  )
  warnAboutUntrustedFiles(config, (message) => session.emitNotice(message))
  session.reload(config, toolbox)
  await session.permissions.checkToolNames()
}
