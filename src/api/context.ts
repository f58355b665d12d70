// The services available to a tool call's `pre` and `run`.
import type { ReadStream, WriteStream } from 'node:tty'
import type { Host } from './host.ts'
import type { Access } from './tool.ts'

export interface Context extends Host {
  /** Aborts when the turn is cancelled. The tool must then stop immediately and release its resources. */
  signal: AbortSignal
  terminal?: Terminal
  /** Displays `text` while the call runs. It is never stored. */
  progress(text: string): void
  /** Stores `text` with the call for `/logs`. It is never sent to the model. */
  log(text: string): void
  /** Evaluates the permission rules for a call of `tool` with `access`. `allow` means that it needs no prompt. */
  verdict(tool: string, access: Access): 'allow' | 'ask' | 'deny'
  /**
   * Call before writing, creating or deleting `path`, so that `/undo` can revert the change. If the new `content` is
   * passed, the change can be reverted even if `chat` is killed during the call.
   */
  willChange(path: string, content?: Buffer): Promise<void>
  /** Maximum size in bytes of a result that fits the model's context window. `Infinity` if that is unknown. */
  pageBytes: number
  /** Records the `version` of `path` that the model has read: any string that changes when the file does. */
  markSeen(path: string, version: string): void
  /** Returns the last version that any tool in this conversation passed to `markSeen` for `path`. */
  seen(path: string): string | undefined
  /**
   * Replaces placeholders in `editedText` with the secrets in `originalText`. `isMoved` is true if a secret was moved
   * or duplicated, in which case set `mustAsk`. Throws if a placeholder is ambiguous or represents
   * another secret. Unless a tool is `readOnly`, a call with a placeholder runs only if its `pre` calls this.
   */
  unmask(editedText: string, originalText: string): { text: string; isMoved: boolean }
  /** Opens a private spill file for text too long for a result. It is masked, and deleted with the conversation. */
  spill(): Spill
  /** Whether `path` is a spill file, including one for piped input. Reading a spill file needs no approval. */
  isSpill(path: string): boolean
  /** Returns the paths of the spill files that the history references. */
  spills(): string[]
  /** Returns the path of a file with the conversation's most recent piped text, or `undefined`. */
  pipedInput(): string | undefined
  /** Returns the tools that the model may call, including those with `reachedThrough`. */
  tools(): { name: string; description: string; parameters: Record<string, unknown> }[]
  /** Stores this tool's `data` with the conversation. `text` is resent to the model after a compaction. */
  keep(data: unknown, text?: string): void
  kept(): unknown
  /** Runs a subagent with the same agent loop and permissions. Throws if it stops without an answer. */
  agent(task: AgentTask): Promise<{ text: string; session: string }>
}

export interface Spill {
  path: string
  write(chunk: Buffer | string): void
  close(): void
}

export interface AgentTask {
  prompt: string
  /** The name of a file in `agents/`. */
  agent?: string
  /** The name of a subagent session of this conversation to resume. */
  session?: string
}

export interface Terminal {
  /** Runs `callback` with exclusive terminal access, once available. Restores raw mode and the cursor afterwards. */
  use<Result>(callback: (io: TerminalIO) => Promise<Result>): Promise<Result>
}

export interface TerminalIO {
  /** Already emits `keypress` events. */
  input: ReadStream
  output: WriteStream
  /** Escapes control sequences in `text`. Apply it to all text from a model or a file. */
  visible(text: string): string
  /** Runs a clack prompt so that Ctrl-D cancels it and it restarts after a suspension with Ctrl-Z. */
  prompt<Answer>(showPrompt: (signal: AbortSignal) => Promise<Answer>, signal?: AbortSignal): Promise<Answer>
}
