// The registry of tools, commands and hooks. Definitions are cached, and each tool file is loaded on first use.
import { dirname, join, resolve } from 'node:path'
import type { Command, CommandList } from '../api/command.ts'
import type { Hook, HookEventName } from '../api/hook.ts'
import type { Host } from '../api/host.ts'
import type { Attacher, Check, Extension, Observer, Tool } from '../api/tool.ts'
import type { Config } from '../config/config.ts'
import { maskJson } from '../config/secrets.ts'
import { assertTrustUnchanged, listChangesSinceTrust } from '../config/trust.ts'
import { isCommandName } from '../kit/formats/commands.ts'
import { messageOf } from '../lib/errors.ts'
import { getBuildFingerprint, paths } from '../lib/files/app-paths.ts'
import { readCache, writeCache } from '../lib/files/cache.ts'
import { isInside } from '../lib/files/paths.ts'
import { isObject, type Json } from '../lib/json/json.ts'
import { raceWithTimeout } from '../lib/time.ts'
import type { ToolDefinition } from '../protocols/types.ts'
import { listFailedGuards } from './failed-guards.ts'
import { computeDependencyFingerprint, createHost, type Dependency } from './host.ts'
import {
  findToolModules,
  importToolModule,
  isBuildCurrent,
  listLoadedSources,
  listWatchedFiles,
  type ToolModule,
} from './modules.ts'

const LOAD_TIMEOUT_SECONDS = 60
const SLOW_FAILURE_THRESHOLD_MS = 10_000
const RETRY_DELAY_MS = 15 * 60_000
/** An expiry time that has always passed. */
const RETRY_IMMEDIATELY: Dependency = 'before:0'

const VALID_OPENS_VALUES: Command['opens'][] = ['history', 'request', 'current', 'named']
const HOOK_EVENT_NAMES: HookEventName[] = [
  'session.start',
  'session.end',
  'prompt',
  'tool.before',
  'tool.after',
  'notification',
  'answer',
  'turn.end',
]
/** An observer enforces its own timeout, which is at most a day. */
const OBSERVER_TIMEOUT_SECONDS = 86_400

interface ExtensionsByKind {
  tool: Tool<unknown, unknown>
  command: Command
  commands: CommandList
  hook: Hook
  check: Check
  attaches: Attacher
}

/** The kinds of which the toolbox keeps one definition per name. */
type UniqueKind = Exclude<keyof ExtensionsByKind, 'command' | 'hook'>

/** Every extension kind except `tool` is identified by the field that contains its name. */
const NAMED_KINDS = ['hook', 'command', 'commands', 'check', 'attaches'] as const

type ToolTraits = Omit<Tool, 'name' | 'description' | 'parameters' | 'source' | 'pre' | 'run'>

export interface ExtensionDefinition
  extends ToolDefinition,
    ToolTraits,
    Partial<Pick<Hook, 'on' | 'timeout' | 'option'>> {
  kind: keyof ExtensionsByKind
  source: string
  /** The command's fields, except `run`. */
  declared?: Omit<Command, 'run'>
  /** Whether the schema declares `properties`, even an empty map. Unknown arguments are then rejected. */
  listsArguments?: boolean
  /** Whether the hook was declared as an `Observer`. */
  isObserver?: boolean
  /** Set for a hook that replaces the guards of a file that failed to load. */
  loadError?: string
}

export interface ToolboxEntry {
  definition: ExtensionDefinition
  module: ToolModule
}

/** The cached definitions of one file. They are valid while the fingerprint of every dependency is unchanged. */
interface CachedDefinitions {
  isBuilt?: boolean
  needs: Record<Dependency, string>
  definitions: ExtensionDefinition[]
  warnings: string[]
}

function identifyExtension(extension: Extension, fileName = ''): { kind: keyof ExtensionsByKind; name: string } {
  const fields = extension as Partial<Record<keyof ExtensionsByKind | 'name', string>>
  const kind = NAMED_KINDS.find((field) => typeof fields[field] === 'string')
  return kind ? { kind, name: fields[kind] ?? '' } : { kind: 'tool', name: fields.name ?? fileName }
}

function createDefinition(extension: Extension, module: ToolModule): ExtensionDefinition {
  if (typeof extension?.run !== 'function') throw new Error('it must export default { description, parameters, run }')
  const { kind, name } = identifyExtension(extension, module.name)
  if (kind === 'tool') return createToolDefinition(extension as Tool, name, module.file)
  if (kind === 'command') return createCommandDefinition(extension as Command, module.file)
  if (kind === 'hook') return createHookDefinition(extension as Hook, module.file)
  return { kind, name, description: '', parameters: {}, source: module.file }
}

function createHookDefinition(extension: Hook, file: string): ExtensionDefinition {
  const { hook: name, on, timeout, option, source = file } = extension
  if (!HOOK_EVENT_NAMES.includes(on))
    throw new Error(`the hook ${name} has the invalid event "${on}"; expected one of: ${HOOK_EVENT_NAMES.join(', ')}`)
  if (timeout !== undefined && !(typeof timeout === 'number' && timeout > 0 && Number.isFinite(timeout)))
    throw new Error(`the hook ${name} has the invalid timeout ${timeout}; expected a number of seconds above 0`)
  const isObserver = 'observer' in extension
  return {
    kind: 'hook',
    name,
    description: '',
    parameters: {},
    source: resolve(source),
    on,
    timeout,
    option,
    isObserver,
  }
}

/** Converts an `Observer` to the equivalent hook, and returns any other extension unchanged. */
function convertObserver(extension: Extension): Extension {
  const observer = extension as Observer | undefined
  if (typeof observer?.observer !== 'string' || typeof observer.run !== 'function') return extension
  const hook: Hook = {
    hook: observer.observer,
    on: 'turn.end',
    timeout: OBSERVER_TIMEOUT_SECONDS,
    run: async ({ events }, context) => void (await observer.run(events, context)),
  }
  return { observer: observer.observer, ...hook } as Hook
}

function createCommandDefinition(extension: Command, file: string): ExtensionDefinition {
  const { command, alias, args, usage, completes, opens, description = '', source = file } = extension
  const { yields, sends, reports } = extension
  if (!isCommandName(command)) throw new Error(`the command "${command}" must be named with letters, digits, _ or -`)
  if (opens && !VALID_OPENS_VALUES.includes(opens)) {
    throw new Error(
      `/${command} has the invalid opens value "${opens}"; expected one of: ${VALID_OPENS_VALUES.join(', ')}`,
    )
  }
  const declaration = { command, alias, description, args, usage, completes, opens, yields, sends, reports }
  return { kind: 'command', name: command, description, parameters: {}, source: resolve(source), declared: declaration }
}

function createToolDefinition(extension: Tool, name: string, file: string): ExtensionDefinition {
  const { description, parameters = {}, source = file, readOnly, interactive } = extension
  if (!/^[\w-]{1,64}$/.test(name)) throw new Error(`the name "${name}" must be 1 to 64 letters, digits, _ or -`)
  if (typeof description !== 'string') throw new Error(`${name} has no description`)
  if (!isObject(parameters) || (parameters.type ?? 'object') !== 'object') {
    throw new Error(`the parameters of ${name} must be a JSON Schema of type "object"`)
  }
  const schema: Json = JSON.parse(JSON.stringify({ type: 'object', properties: {}, ...parameters }))
  return {
    kind: 'tool',
    name,
    description,
    parameters: schema,
    source: resolve(source),
    readOnly: readOnly === true,
    interactive,
    readsFiles: extension.readsFiles,
    canBeReadOnly: extension.canBeReadOnly,
    confined: extension.confined,
    standsInFor: extension.standsInFor,
    otherNames: extension.otherNames && [extension.otherNames].flat().map(String),
    instructions: extension.instructions,
    reachedThrough: extension.reachedThrough,
    listsArguments: 'properties' in parameters,
  }
}

/** Hooks for different events may have the same name. */
const formatKey = ({ kind, name, on }: Pick<ExtensionDefinition, 'kind' | 'name' | 'on'>): string =>
  kind === 'hook' ? `${on} hook ${name}` : `${kind} ${name}`

const getExtensionKey = (extension: Extension, fileName?: string): string =>
  formatKey({ ...identifyExtension(extension, fileName), on: (extension as Hook).on })

async function evaluateModule(module: ToolModule, host: Host): Promise<Extension[]> {
  const loadExtensions = async (): Promise<Extension[]> => {
    const defaultExport = await importToolModule(module)
    const extensions = [typeof defaultExport === 'function' ? await defaultExport(host) : defaultExport].flat()
    if (!module.commandListName) return extensions.map(convertObserver)
    return (
      extensions.find((extension) => getExtensionKey(extension) === `commands ${module.commandListName}`)?.run(host) ??
      []
    )
  }
  const extensions = await raceWithTimeout(LOAD_TIMEOUT_SECONDS * 1000, loadExtensions())
  if (!extensions) throw new Error(`it did not load within ${LOAD_TIMEOUT_SECONDS} seconds`)
  return extensions
}

export const isBundled = ({ source = '' }: { source?: string }): boolean =>
  isInside(join(paths.packageRoot, 'tools'), source)

export class Toolbox {
  readonly host: Host
  /** Every command in discovery order, including those with the same name. The CLI resolves their precedence. */
  readonly commands: ToolboxEntry[] = []
  private readonly config: Config
  private readonly registry = new Map<string, ToolboxEntry>()
  private readonly loadedModules = new Map<ToolModule, Promise<Extension[]>>()
  private readonly emittedWarnings: Set<string>
  private readonly onWarning: (message: string) => void
  private refresh = false
  private retriesFailures = true
  private commandDiscovery?: Promise<void>

  constructor(config: Config, onWarning: (message: string) => void, emittedWarnings = new Set<string>()) {
    this.emittedWarnings = emittedWarnings
    this.config = config
    this.onWarning = onWarning
    this.host = createHost(config, { warn: (message) => this.warn(message) })
  }

  private warn(message: string): void {
    if (this.emittedWarnings.has(message)) return
    this.emittedWarnings.add(message)
    this.onWarning(message)
  }

  async discover(refresh = false): Promise<this> {
    this.refresh = refresh
    await this.registerModules(findToolModules(this.config), 'all')
    return this
  }

  /** Returns a toolbox for looking up command names. It prints no warnings, and does not retry files that failed to load. */
  static async createCommandIndex(config: Config): Promise<Toolbox> {
    const toolbox = new Toolbox(config, () => {})
    toolbox.retriesFailures = false
    await toolbox.discover()
    await toolbox.discoverCommands()
    return toolbox
  }

  /** Returns a new toolbox with the current definitions. It does not repeat warnings that this one has emitted. */
  rediscover(): Promise<Toolbox> {
    return new Toolbox(this.config, this.onWarning, this.emittedWarnings).discover()
  }

  /** Registers the commands of each `CommandList`. Call it before looking up a command. */
  discoverCommands(): Promise<void> {
    const commandLists = [...this.registry.values()].filter(({ definition }) => definition.kind === 'commands')
    const modules = commandLists.map(({ definition, module }) => ({ ...module, commandListName: definition.name }))
    this.commandDiscovery ??= this.registerModules(modules, 'commands')
    return this.commandDiscovery
  }

  private async registerModules(modules: ToolModule[], cacheName: string): Promise<void> {
    const { config, refresh } = this
    const key = join('definitions', paths.packageRoot, config.project ?? '', cacheName)
    const buildFingerprint = getBuildFingerprint()
    const cache = refresh ? undefined : readCache<{ build: string; files: Record<string, CachedDefinitions> }>(key)
    const cachedFiles = cache?.build === buildFingerprint ? cache.files : {}
    const isCurrent = ({ needs }: CachedDefinitions): boolean =>
      Object.entries(needs).every(
        ([dependency, value]) =>
          (dependency === RETRY_IMMEDIATELY && !this.retriesFailures) ||
          computeDependencyFingerprint(dependency, config) === value,
      )

    const getModuleId = ({ file, commandListName }: ToolModule): string =>
      commandListName ? `${file} ${commandListName}` : file
    const files: Record<string, CachedDefinitions> = {}
    await Promise.all(
      modules.map(async (module) => {
        const cachedEntry = cachedFiles[getModuleId(module)]
        files[getModuleId(module)] =
          cachedEntry && isCurrent(cachedEntry) ? cachedEntry : await this.loadDefinitions(module, modules, cachedEntry)
      }),
    )
    const isChanged = modules.map(getModuleId).some((id) => files[id] !== cachedFiles[id])
    if (isChanged) writeCache(key, JSON.parse(maskJson(JSON.stringify({ build: buildFingerprint, files }))))

    for (const module of modules) {
      const { definitions, warnings, isBuilt } = files[getModuleId(module)] as CachedDefinitions
      module.isBuilt = isBuilt
      for (const warning of warnings) this.warn(warning)
      for (const definition of definitions) {
        if (definition.kind === 'command') this.commands.push({ definition, module })
        else this.registerDefinition(definition, module)
      }
    }
  }

  private registerDefinition(definition: ExtensionDefinition, module: ToolModule): void {
    const key = formatKey(definition)
    const existingDefinition = this.registry.get(key)?.definition
    const getLayerIndex = ({ source }: ExtensionDefinition): number =>
      this.config.layers.findLastIndex((layer) => isInside(layer, source))
    const isPackaged = isInside(paths.packages, definition.source)
    // A package may add tools, but never override one.
    if (existingDefinition && (isPackaged || getLayerIndex(existingDefinition) === getLayerIndex(definition))) {
      this.warn(`Both ${existingDefinition.source} and ${definition.source} define the ${key}. The first is used.`)
    } else if (!existingDefinition || getLayerIndex(existingDefinition) < getLayerIndex(definition))
      this.registry.set(key, { definition, module })
  }

  private async loadDefinitions(
    module: ToolModule,
    allModules: ToolModule[],
    previousEntry?: CachedDefinitions,
  ): Promise<CachedDefinitions> {
    const { refresh } = this
    const cacheEntry: CachedDefinitions = { needs: {}, definitions: [], warnings: [] }
    const startTime = Date.now()
    let isRecording = true
    const recordDependency = (dependency: Dependency): void => {
      if (isRecording)
        cacheEntry.needs[dependency] ??= dependency.startsWith('before:')
          ? 'true'
          : computeDependencyFingerprint(dependency, this.config)
    }
    const recordWarning = (message: string): void =>
      void (isRecording ? cacheEntry.warnings.push(message) : this.warn(message))
    module.isBuilt = isBuildCurrent(module)
    for (const file of listWatchedFiles(module)) recordDependency(`file:${file}`)
    cacheEntry.isBuilt = module.isBuilt
    try {
      const extensions = await evaluateModule(
        module,
        createHost(this.config, { onDependency: recordDependency, warn: recordWarning, refresh }),
      )
      cacheEntry.definitions = extensions.map((extension) => createDefinition(extension, module))
      this.loadedModules.set(module, Promise.resolve(extensions))
      const helperFiles = module.isBuilt
        ? []
        : listLoadedSources().filter((path) => !allModules.some(({ file }) => file === path))
      for (const path of helperFiles) recordDependency(`file:${path}`)
    } catch (error) {
      const cause = messageOf(error).split('\nRequire stack')[0]?.replace(/\s+/g, ' ').trim()
      recordWarning(`The tool file ${module.file} was skipped: ${cause}`)
      if (!module.commandListName) cacheEntry.definitions = listFailedGuards(module, previousEntry?.definitions)
      // The cause may be external, such as a library that is not installed yet. A fast failure is retried on the next
      // run, and a slow one after `RETRY_DELAY_MS`.
      recordDependency(
        Date.now() - startTime > SLOW_FAILURE_THRESHOLD_MS
          ? `before:${Date.now() + RETRY_DELAY_MS}`
          : RETRY_IMMEDIATELY,
      )
    }
    isRecording = false
    return cacheEntry
  }

  list(kind: UniqueKind | 'hook'): ExtensionDefinition[] {
    return [...this.registry.values()]
      .map(({ definition }) => definition)
      .filter((definition) => definition.kind === kind)
  }

  definition(kind: UniqueKind, name: string): ExtensionDefinition | undefined {
    return this.registry.get(`${kind} ${name}`)?.definition
  }

  load<Kind extends UniqueKind>(kind: Kind, name: string): Promise<ExtensionsByKind[Kind]> {
    return this.loadExtension(kind, name, this.registry.get(`${kind} ${name}`))
  }

  async loadHook(definition: ExtensionDefinition): Promise<Hook> {
    if (definition.loadError) throw new Error(definition.loadError)
    return this.loadExtension('hook', definition.name, this.registry.get(formatKey(definition)))
  }

  loadCommand(entry: ToolboxEntry): Promise<Command> {
    return this.loadExtension('command', entry.definition.name, entry)
  }

  private async loadExtension<Kind extends keyof ExtensionsByKind>(
    kind: Kind,
    name: string,
    entry?: ToolboxEntry,
  ): Promise<ExtensionsByKind[Kind]> {
    const { module, definition } = entry ?? {}
    const { project, settings } = this.config
    const isProjectHook = settings.hooks?.some(({ file, directory }) => directory && file === definition?.source)
    // A shell command such as `git pull` may have changed the project's tools or hooks since they were trusted.
    if (project && definition && (isProjectHook || isInside(project, definition.source))) {
      assertTrustUnchanged(dirname(project), listChangesSinceTrust(dirname(project)))
    }
    if (module && !this.loadedModules.has(module)) this.loadedModules.set(module, evaluateModule(module, this.host))
    const extensions = module && (await this.loadedModules.get(module))
    const key = formatKey({ kind, name, on: definition?.on })
    const matchingExtensions = extensions?.filter((candidate) => getExtensionKey(candidate, module?.name) === key) ?? []
    const isRegisteredSource = (candidate: Extension): boolean =>
      'source' in candidate && resolve(candidate.source ?? '') === definition?.source
    const extension = matchingExtensions.find(isRegisteredSource) ?? matchingExtensions[0]
    if (!extension) throw new Error(`The ${kind} ${name} no longer exists. Run /reload to update the definitions.`)
    return extension as ExtensionsByKind[Kind]
  }
}
