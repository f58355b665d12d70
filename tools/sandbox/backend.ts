// The interface between the sandbox tool, which decides what a command may access, and the mechanism that enforces it.
import type { Context } from 'pipechat'
import type { CommandLine } from 'pipechat/kit'
import type { SandboxSettings } from './settings.ts'

/** Inside the sandbox, `path` has the content of the host path `source`. */
export interface Replacement {
  path: string
  source: string
}

/** What one command may access. System directories are readable, and every other unlisted path is inaccessible. */
export interface SandboxPolicy {
  /** A real path. `undefined` if the project is too broad to expose; see `isHomeOrSystemRoot`. */
  projectRoot?: string
  /** Inside `projectRoot`. Without a project, the command starts in its temporary directory. */
  workingDirectory?: string
  /** Whether `projectRoot` is writable. Otherwise only temporary and cache directories are. */
  isWritable: boolean
  hasNetwork: boolean
  /** Readable files and directories outside the project, with symlinks unresolved. They need not exist. */
  visiblePaths: string[]
  /** Real paths that can be neither read nor changed. They take precedence over every other path. */
  hiddenPaths: string[]
  /** Real paths that remain read-only in a writable project. They need not exist. */
  readOnlyPaths: string[]
  /** The entries of `hiddenPaths` and `readOnlyPaths` whose parent directories must not be renamed. */
  pinnedPaths: string[]
  /** Read-only substitutes, such as a config file without its credentials. The original must not be readable. */
  replacedPaths: Replacement[]
  /** Writable substitutes for the user's caches. Without a `source`, the backend supplies a temporary directory. */
  cacheDirectories: { path: string; source?: string }[]
  /** The complete environment, except for `TMPDIR`. */
  env: Record<string, string>
}

export interface CommandResult {
  text: string
  failed: boolean
  /** Facts for the model about the backend, such as a restart. */
  notes: string[]
  /** Whether the command tried to reach an address without a route. `undefined` if the backend cannot detect that. */
  wasNetworkBlocked?: boolean
}

/** The tool runs one command at a time. */
export interface SandboxBackend {
  /** Whether `/tmp` and `localhost` are separate from the host's, and `/input` exists. */
  readonly hasNamespaces: boolean
  /** Whether a background job of an earlier command can write to the project while any command runs. */
  readonly hasWritingJobs: boolean
  /** If true, the tool creates a new backend for the next command. */
  readonly isClosed: boolean
  /** Also makes the spill files and piped input readable. No process may be running when the promise settles. */
  run(commandLine: CommandLine, policy: SandboxPolicy, context: Context): Promise<CommandResult>
  /**
   * Called after a command that removed project files, for a backend whose temporary directories are discarded. Ensures
   * that files moved there since `startTime` survive `close`, and returns notes for the model.
   */
  preserveMovedFiles?(startTime: number): string[]
  /** Terminates the background jobs of earlier commands, and returns whether there were any. */
  terminateJobs?(): Promise<boolean>
  /** Terminates all processes and removes `BackendOptions.directory`. Returns notices for the user. */
  close(): string[]
}

export interface BackendOptions {
  settings: SandboxSettings
  /** An empty private directory inside `spillDirectory`. The tool stores the sources of `replacedPaths` in it. */
  directory: string
  /** The directory of all conversations' spill files. It is one of the `hiddenPaths`. */
  spillDirectory: string
}

export type CreateBackend = (options: BackendOptions) => SandboxBackend
