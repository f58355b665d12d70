import type { Config } from '../config/config.ts'
import type { Conversation } from '../conversation/conversation.ts'
import type { RequestSettings, SetReason, ToolState } from '../conversation/events.ts'
import { type ConversationState, getItems } from '../conversation/reducer.ts'
import { createUsageError } from '../lib/errors.ts'
import { isSameJson } from '../lib/json/json.ts'
import { protocols } from '../protocols/protocols.ts'
import type { Endpoint, Item, Message, Protocol, RequestBody, ToolCall } from '../protocols/types.ts'
import { EndpointRegistry } from '../providers/endpoint.ts'
import { getContextWindow } from '../providers/models.ts'
import { RequestSerializer } from '../providers/serializer.ts'
import type { ExtensionDefinition, Toolbox } from '../toolbox/toolbox.ts'
import type { CostTracker } from './cost-tracker.ts'
import type { SessionHooks } from './hooks/session-hooks.ts'
import type { Options } from './options.ts'
import { PermissionPolicy } from './permissions/policy.ts'
import { SteeringQueue } from './steering.ts'
import type { SnapshotQueue } from './tool-calls/workspace-snapshots.ts'
import type { Turn } from './turn.ts'
import { UndoSupport } from './undo-support.ts'

/** The user's conversation, a conversation started by a tool call, or one row of `--each`. */
export type SessionKind = 'main' | 'subagent' | 'row'

/** Everything that derives from the config and tool files. /reload replaces it as a unit. */
interface Environment {
  readonly config: Config
  readonly toolbox: Toolbox
  readonly endpoints: EndpointRegistry
  readonly undoSupport: UndoSupport
}

/** The dependencies of a newly opened session. */
export interface SessionServices {
  config: Config
  toolbox: Toolbox
  options: Readonly<Options>
  costTracker: CostTracker
}

const createEnvironment = (config: Config, toolbox: Toolbox): Environment => ({
  config,
  toolbox,
  endpoints: new EndpointRegistry(config),
  undoSupport: new UndoSupport(config.repository),
})

/** A conversation and the services that it needs to run turns. */
export class Session {
  readonly kind: SessionKind
  readonly conversation: Conversation
  readonly options: Readonly<Options>
  readonly costTracker: CostTracker
  readonly permissions: PermissionPolicy
  /** For a subagent, the session whose tool call started it. */
  readonly parent?: Session
  readonly serializer = new RequestSerializer()
  /** Messages that the user sent during the running turn. A subagent shares its parent's queue. */
  readonly steering: SteeringQueue
  /** Subagent conversations by name. Used only when the conversation is not saved, and so they have no journal. */
  readonly unsavedChildren = new Map<string, Conversation>()
  /** For a subagent, the name displayed in approval prompts. */
  label?: string
  /** The running turn, or the last one to end. */
  latestTurn?: Turn
  /** Created by the first turn of a main session that has hooks. */
  hooks?: SessionHooks
  /** Created on the root session before its first command. */
  snapshotQueue?: Promise<SnapshotQueue>
  /** The spill file with the piped text of `item`, once a tool has requested it. */
  pipedInputFile?: { item: Item; path: string }
  /** For a row, the conversation that runs its job. */
  readonly #jobOwner?: Session
  #environment: Environment
  #isBusy = false

  /** A subagent, a row or a fork passes the session that it derives from as `source`. */
  constructor(kind: SessionKind, conversation: Conversation, source: Session | SessionServices) {
    const sourceSession = source instanceof Session ? source : undefined
    this.kind = kind
    this.conversation = conversation
    this.options = source.options
    this.costTracker = source.costTracker
    this.#environment = sourceSession ? sourceSession.#environment : createEnvironment(source.config, source.toolbox)
    this.parent = kind === 'subagent' ? sourceSession : undefined
    this.#jobOwner = kind === 'row' ? sourceSession?.undoOwner : undefined
    this.steering = this.parent?.steering ?? new SteeringQueue()
    this.permissions = this.parent?.permissions ?? new PermissionPolicy(this, sourceSession?.permissions)
  }

  get config(): Config {
    return this.#environment.config
  }
  get toolbox(): Toolbox {
    return this.#environment.toolbox
  }
  get endpoints(): EndpointRegistry {
    return this.#environment.endpoints
  }
  get undoSupport(): UndoSupport {
    return this.#environment.undoSupport
  }
  /** The nearest session, starting from this one, that is not a subagent. */
  get root(): Session {
    return this.parent?.root ?? this
  }
  /** The session whose /undo covers this session's changes. */
  get undoOwner(): Session {
    return this.root.#jobOwner ?? this.root
  }
  /** False for a row whose job has no journal, unless auto mode requires its changes to be reversible. */
  get recordsChanges(): boolean {
    return this.root.kind !== 'row' || this.undoOwner.conversation.isSaved || this.permissions.isAuto
  }
  get isBusy(): boolean {
    return this.#isBusy
  }
  get name(): string {
    return this.conversation.name
  }
  get state(): ConversationState {
    return this.conversation.state
  }
  get setup(): RequestSettings {
    if (this.state.setup) return this.state.setup
    throw createUsageError('This conversation has no request yet. Send a message first.')
  }
  get body(): RequestBody {
    return this.state.body
  }
  get items(): Item[] {
    return getItems(this.state)
  }
  get model(): string {
    return String(this.body.model ?? '')
  }
  /** In the form PROVIDER/MODEL. */
  get qualifiedModel(): string {
    return `${this.setup.provider}/${this.model}`
  }
  get protocol(): Protocol {
    return protocols[this.setup.api]
  }
  get endpoint(): Endpoint {
    return this.endpoints.get(this.setup.provider, this.setup.api)
  }
  get contextWindow(): number | undefined {
    return getContextWindow(this.endpoint, this.model)
  }
  /** Role of the last item, or `system` if the history is empty. */
  get lastRole(): Message['role'] {
    return this.protocol.decode(this.items.at(-1) ?? { role: 'system' }).role
  }
  /** Number of leading system messages in `items`. */
  get systemItemCount(): number {
    const firstIndex = this.items.findIndex((item) => this.protocol.decode(item).role !== 'system')
    return firstIndex < 0 ? this.items.length : firstIndex
  }

  /** Returns the hooks that are enabled in this session. */
  listHooks(): ExtensionDefinition[] {
    const isEnabled = ({ option }: ExtensionDefinition): boolean =>
      !option || (this.kind === 'main' && this.options[option] !== undefined)
    return this.toolbox.list('hook').filter(isEnabled)
  }

  assertIdle(): void {
    if (this.isBusy) throw createUsageError('A turn is still running in this conversation.')
  }

  /** Runs a task that modifies the history. Throws if another such task is running. */
  async runExclusive<Result>(task: () => Promise<Result>): Promise<Result> {
    this.assertIdle()
    this.#isBusy = true
    try {
      return await task()
    } finally {
      this.#isBusy = false
    }
  }

  reload(config: Config, toolbox: Toolbox): void {
    this.#environment = createEnvironment(config, toolbox)
    this.permissions.reload()
  }

  /** Discovers the tools again, keeping the config. */
  async refreshToolbox(): Promise<void> {
    const toolbox = await this.toolbox.rediscover()
    this.#environment = { ...this.#environment, toolbox }
  }

  encode(message: Message): Item[] {
    return this.protocol.encode(message, this.endpoint.quirks, this.setup.marker)
  }

  /** Records a new body. The leading items that it shares with the current body are not written to the journal again. */
  setBody(reason: SetReason, body: RequestBody, setup = this.setup, toolState?: ToolState): void {
    const items = body[setup.list] as Item[]
    const previousItems = this.items
    const firstChangedIndex = items.findIndex((item, index) => !isSameJson(item, previousItems[index]))
    const keep = firstChangedIndex < 0 ? items.length : firstChangedIndex
    const storedBody = { ...body, [setup.list]: items.slice(keep) }
    this.conversation.record({
      type: 'set',
      reason,
      profile: setup,
      body: storedBody,
      keep: keep || undefined,
      kept: toolState,
    })
  }

  setItems(reason: SetReason, items: Item[], toolState?: ToolState): void {
    this.setBody(reason, { ...this.body, [this.setup.list]: items }, this.setup, toolState)
  }

  emitNotice(message: string): void {
    this.conversation.emit({ type: 'notice', message })
  }
}

/** Returns the tool calls of the last reply, if their results have not been appended yet. */
export function getOpenCalls({ items, protocol }: Session): ToolCall[] {
  const replyIndex = items.findLastIndex((item) => protocol.decode(item).role !== 'assistant') + 1
  return items.slice(replyIndex).flatMap((item) => protocol.decode(item).calls ?? [])
}
