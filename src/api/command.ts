// The public API of slash commands.

import type { Terminal } from './context.ts'
import type { Host } from './host.ts'
import type { Image } from './tool.ts'

/** A slash command, for the REPL and the shell. */
export interface Command {
  command: string
  alias?: string
  description: string
  /** Positional arguments, in order. A wrong argument count is rejected, and `/help NAME` describes them. */
  args?: Record<string, CommandArgument>
  /** The argument synopsis in `/help`. Defaults to one derived from `args`. With neither, arguments are rejected. */
  usage?: string
  /** The source of tab completions for the arguments. */
  completes?: Completes
  /**
   * The conversation to open when run from the shell. `history`: the current one, which must exist. `request`: the
   * current one, or a new one with an initialized request body. `current`: the current one, if any. `named`: the one
   * that `-c` or `-s` selects, otherwise a new one.
   */
  opens?: 'history' | 'request' | 'current' | 'named'
  /** The file that defines the command, if not this module. Its directory determines precedence in a name conflict. */
  source?: string
  /** Ranks the command below every command that does not set this. */
  yields?: boolean
  /** The command is read-only, so the REPL runs it immediately, even during a turn. */
  reports?: boolean
  /** The command only sends a message, so it can be combined with `--each`. */
  sends?: boolean
  /** Returned text or bytes go to stdout. If it throws, the message is written to stderr and the exit code is 2. */
  run(args: string[], context: CommandContext): CommandOutput | Promise<CommandOutput>
}

/** Commands generated from many files. Evaluated only when a command is looked up, and cached like a tool file. */
export interface CommandList {
  /** The name of the list. */
  commands: string
  run(host: Host): Command[] | Promise<Command[]>
}

// biome-ignore lint/suspicious/noConfusingVoidType: a command's return value is optional
export type CommandOutput = string | Uint8Array | void

export interface CommandArgument {
  description: string
  required?: boolean
  /** The argument is variadic: it consumes all remaining arguments. */
  repeats?: boolean
}

export type Completes = 'commands' | 'models' | 'sessions' | 'agents' | 'levels' | 'tools' | 'shells'

export interface CommandContext extends Host {
  signal: AbortSignal
  terminal?: Terminal
  /** The raw text after the command name. From the shell, the arguments joined by spaces. */
  argumentText: string
  /** Whether the command was entered in the REPL, where no shell has split its arguments. */
  inLoop: boolean
  /** Whether `--yes`, `--json` and `--dry-run` were passed. */
  yes: boolean
  json: boolean
  dryRun: boolean
  /** Returns the current state of the REPL's conversation or, from the shell, of the one that `opens` selects. */
  conversation(): Promise<ConversationView>
  /** Runs a turn, displays its answer and returns it. From the shell, piped input is attached to `message`. */
  send(message: string, options?: SendOptions): Promise<string>
  /** Updates the REPL conversation to the current tool definitions. Unlike `/reload`, it does not bypass caches. */
  updateTools(): Promise<void>
}

/** Options for one message, equivalent to the flags of the same names. An explicit flag takes precedence. */
export interface SendOptions {
  model?: string
  tools?: string[]
  think?: string
  code?: boolean
  cmd?: boolean
  check?: boolean
  schema?: string
  /** Attachments, processed like those of `-f` and in addition to them. */
  files?: { name: string; bytes: Buffer }[]
  /** A string in the message that stdin and the attachments replace. By default, they precede the message. */
  inputMarker?: string
}

export interface ConversationView {
  name: string
  /** The history in a protocol-independent format, without the system prompt. */
  messages: MessageView[]
  /** The history for display. Messages that a compaction replaced precede its summary. */
  transcript: TranscriptEntry[]
  /** The request body that `/state` displays. Empty until a model is selected. */
  request: Record<string, unknown>
  /** The journal events, including those of undone and compacted turns. */
  events: Record<string, unknown>[]
}

export interface MessageView {
  role: 'system' | 'user' | 'assistant' | 'tool'
  text?: string
  reasoning?: string
  /** Attached images and PDFs. */
  media?: (Image & { name?: string })[]
  calls?: { id: string; name: string; arguments: string }[]
  results?: { id: string; text: string; images?: Image[] }[]
}

export interface TranscriptEntry extends MessageView {
  /**
   * `cutOff`: this reply was truncated at the output limit. The other values mark user messages that `chat` generated:
   * a compaction `summary`, the request to continue after truncation (`goOn`), or any other `followUp` in a turn.
   */
  mark?: 'cutOff' | 'summary' | 'goOn' | 'followUp'
  /** The web searches that the vendor ran within this reply. */
  searches?: { id: string; query: string; result: string; failed?: boolean }[]
  /** The pages that this reply cites. A title is untrusted text on one line, and each URL is HTTP(S). */
  sources?: { title: string; url: string }[]
  /** The output format flag of this user message: `code`, `cmd`, `check` or `schema`. */
  shape?: string
  /**
   * The masked input that an answer to this user message may replace: stdin, or the only attached text. A `code`
   * message without one inherits that of the previous `code` message. The other fields are those of `decodeText`.
   */
  source?: { text: string; encoding: 'utf-8' | 'utf-16le' | 'utf-16be'; hasBom: boolean; isExact: boolean }
}
