// The public API of tool files. Bundled tools use the same API, with no extra privileges.
import type { Command, CommandList } from './command.ts'
import type { Context } from './context.ts'
import type { Hook } from './hook.ts'
import type { Host } from './host.ts'

/** The default export of a file in a `tools/` directory. */
export type ToolFile = Extension | ((host: Host) => Extension[] | Promise<Extension[]>)

// biome-ignore lint/suspicious/noExplicitAny: argument types differ between tools
export type Extension = Tool<any, any> | Command | CommandList | Hook | Observer | Check | Attacher

export interface Tool<Args = Record<string, unknown>, Prepared = Args> {
  /** At most 64 letters, digits, `_` and `-`. Defaults to the file name. */
  name?: string
  description: string
  /** JSON Schema. Arguments are validated against it before `pre` runs. */
  parameters?: Record<string, unknown>
  /** The tool has no side effects: it runs without approval, in parallel with other read-only calls. */
  readOnly?: boolean
  /**
   * Some calls are read-only, as reported by `pre`. The tool stays enabled in read-only mode and when approval is
   * unavailable. In those modes any other call returns an error to the model, and the turn continues.
   */
  canBeReadOnly?: boolean
  /** A call cannot modify anything outside the project unless its proposal sets `ask`, so `--auto` approves it. */
  confined?: boolean
  /** The tool of which this is a safer variant. Its rules apply here too, and the model is told to prefer this one. */
  standsInFor?: string
  /** The tool's names in other agents. Permission rules and tool lists accept them as aliases. */
  otherNames?: string[]
  /** Instructions shared by several tools. They are sent once, with the first enabled tool that has them. */
  instructions?: string
  /** Proxy tools that the model gets instead, to find this tool and `forward` to it, unless `-t` names it exactly. */
  reachedThrough?: string[]
  /** The tool is enabled only when a terminal is available. */
  interactive?: boolean
  /** The tool can read any range of a file, so input that is too large to send may be written to a spill file. */
  readsFiles?: boolean
  /** The file that defines the tool, if not this module. Its directory determines precedence in a name conflict. */
  source?: string
  /** Prepares a call, without side effects. If it throws, the model gets the message and no approval is requested. */
  pre?(args: Args, context: Context): Proposal<Prepared> | Promise<Proposal<Prepared>>
  run(args: Prepared, context: Context): Output | Promise<Output>
}

/** The properties of a call that permission rules evaluate. */
export interface Access {
  /** Allow rules must match every target. A deny or ask rule applies if it matches any target. */
  targets?: string[]
  /** Alternative forms of the targets, matched only by deny and ask rules. */
  aliases?: string[]
  /** Requires approval even if the tool is read-only, unless a rule allows the call. */
  ask?: boolean
  /** Wildcards in allow rules do not match this call. */
  exact?: boolean
  /** Always prompts for this call, regardless of allow rules, earlier approvals and `--yes`. */
  mustAsk?: boolean
  /**
   * A further privilege that the call needs, such as `network`. The call then asks, even in auto mode, unless an allow
   * rule names the privilege, as in `TOOL(network:PATTERN)`.
   */
  capability?: string
  /** Overrides the tool's `readOnly` for the approval of this call. */
  readOnly?: boolean
  /** The call may modify any file. In a git repository, its changes are recorded for `/undo`. */
  runsProgram?: boolean
}

export interface Proposal<Prepared = Record<string, unknown>> extends Access {
  /** A description of the call. The approval prompt displays it untruncated. */
  summary?: string
  /** Details for the approval prompt. A unified diff is highlighted. */
  preview?: string
  /** The file that the call replaces. An editor displays it instead of `preview`. */
  diff?: FileDiff
  /** The value passed to `run` instead of the model's arguments. */
  args?: Prepared
  /** Allow rules that the approval prompt suggests for similar calls, with a human-readable `label`. */
  wider?: { label: string; rules: string[] }
  /** Redirects the call to `tool`, whose validation, rules and approval then apply. */
  forward?: { tool: string; arguments: Record<string, unknown> }
}

export interface FileDiff {
  /** An absolute path. */
  path: string
  /** The complete text, with secrets masked. `undefined` if the file does not exist. */
  oldText?: string
  newText: string
}

export interface Image {
  mimeType: string
  /** Base64-encoded image bytes. */
  data: string
}

export type Output =
  | string
  | {
      text: string
      /** PNG, JPEG, GIF, WebP or PDF. */
      images?: Image[]
      /** Marks the result as an error, like throwing. */
      failed?: boolean
      /** Displayed to the user below the tool call's line. Not sent to the model. */
      display?: string
    }

/** A shorthand for a `turn.end` hook that receives only the stored events. An error in an observer never affects the run. */
export interface Observer {
  observer: string
  run(events: Record<string, unknown>[], host: Host): void | Promise<void>
}

/** A `/doctor` diagnostic. `run` returns one line with the status and, on failure, the fix. */
export interface Check {
  check: string
  run(host: Host): string | Promise<string>
}

/** Fetches the content for `-f URL`. The bytes are then processed like an attached file. */
export interface Attacher {
  /** A URL scheme, such as `https`. */
  attaches: string
  run(url: string, context: Host & { signal: AbortSignal }): Promise<{ name?: string; bytes: Buffer }>
}
