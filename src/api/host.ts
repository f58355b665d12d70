// The services available to every tool file.
import type { IncomingHttpHeaders } from 'node:http'
import type { Readable } from 'node:stream'

/**
 * The result of a tool file's factory function is cached. The cache is invalidated when its source files change, or
 * any value that it read through `workspace`, `projectRoot`, `settings`, `env`, `expand`, `folders`, `agents` or
 * `dependOn`.
 */
export interface Host {
  /** The absolute workspace path, with symlinks resolved. */
  readonly workspace: string
  /** The directory that tools reach without approval: the repository root, or `workspace` with `-C` or outside one. */
  readonly projectRoot: string
  /**
   * `project` is the trusted project's `.chat` directory, and `projectServers` is its `.mcp.json`, if that is also
   * trusted. Any of the directories may not exist yet.
   */
  readonly paths: {
    config: string
    state: string
    cache: string
    packages: string
    project?: string
    projectServers?: string
  }
  /**
   * The merged `config.yaml` of the packages, the user and the trusted project, with `${VAR}` unexpanded.
   * `hooks` is a list of `{ file, directory, events }`, with one element for each file that defines hooks.
   */
  readonly settings: Record<string, unknown>
  /** True during `/reload`, when the tool must bypass its caches. */
  readonly refresh: boolean
  /** Returns a variable from the environment or `.env`. `process.env` does not include `.env` values. */
  env(name: string): string | undefined
  /** Expands `${VAR}` and `${VAR:-default}` in `text`. Throws if a variable is unset. */
  expand(text: string): string
  /** Existing directories of `kind` (such as `tools`) by ascending precedence: bundled, packages, user, project. */
  folders(kind: string): string[]
  agents(): Promise<AgentDefinition[]>
  /** Splits Markdown into leniently parsed YAML front matter and a body. Keys are converted to lower case. */
  frontMatter(text: string): Promise<{ fields: Record<string, unknown>; body: string }>
  /** Sends one HTTP request, through the configured proxy if any. It does not follow redirects or decompress. */
  request(url: string, options?: HttpOptions): Promise<HttpResponse>
  /** Masks configured secrets. Results and events are masked automatically; use this for files that a tool writes. */
  mask(text: string): string
  /** Masks `text` for the rest of the run. If the variable `name` is passed, only if it appears to be a secret. */
  addSecret(text: string, name?: string): void
  /** Invalidates the cached result when the file or directory listing at `path` is changed, created or deleted. */
  dependOn(path: string): void
  /** Invalidates the cached result after `seconds`, for example when a server was unavailable. */
  recheckAfter(seconds: number): void
  /** Writes a warning to stderr. A warning from the factory function is cached with its tools and replayed. */
  warn(message: string): void
  /** Registers `callback` to run when `chat` exits, including on a signal. It may take up to three seconds. */
  onExit(callback: () => void | Promise<void>): void
}

export interface AgentDefinition {
  name: string
  description: string
  model?: string
  tools?: string[]
  disallowedTools?: string[]
  /** Selecting the agent starts read-only mode. */
  isReadOnly?: boolean
  /** Front matter keys that chat does not support. */
  ignored?: string[]
  system: string
}

export interface HttpOptions {
  method?: string
  headers?: Record<string, string>
  body?: string | Buffer
  /** Disables the automatic retry that occurs when the server has just closed an idle connection. */
  once?: boolean
  signal?: AbortSignal
}

export interface HttpResponse {
  status: number
  headers: IncomingHttpHeaders
  body: Readable
}
