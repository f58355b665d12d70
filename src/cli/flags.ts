// The flag definitions used by the parser, --help, the man page and shell completion.
import { createUsageError } from '../lib/errors.ts'

export interface Flag {
  description: string
  short?: string
  /** The placeholder for the flag's value in help text. Undefined for a boolean flag. */
  value?: string
  repeatable?: boolean
}

const FLAG_TABLE = {
  model: {
    short: 'm',
    value: 'NAME',
    description: 'PROVIDER/MODEL, a profile, local, hf://OWNER/REPO, ./DIRECTORY or FILE.gguf',
  },
  continue: { short: 'c', description: 'Continue the current conversation' },
  session: { short: 's', value: 'NAME', description: 'Use a named conversation, creating it if necessary' },
  'no-save': { description: 'Do not save the conversation' },
  interactive: { short: 'i', description: 'Start the REPL afterwards, even with piped input' },
  'no-stdin': { short: 'n', description: 'Do not read stdin' },
  file: { short: 'f', value: 'PATH', repeatable: true, description: 'Attach a file, directory, glob or URL' },
  agent: { short: 'a', value: 'NAME', description: 'Use the agent in agents/NAME.md' },
  system: { value: 'TEXT', description: 'Replace the system prompt' },
  'append-system': { value: 'TEXT', description: 'Add TEXT to the end of the system prompt' },
  think: { value: 'LEVEL', description: 'Reasoning effort: off, minimal, low, medium, high, xhigh, max or default' },
  set: { value: 'PATH=JSON', repeatable: true, description: 'Set a field of the request; an empty value removes it' },
  tools: { short: 't', value: 'LIST', description: 'Enable only these tools, or none' },
  search: { description: "Enable the vendor's own web search" },
  'no-search': { description: 'Disable the search of a profile or an earlier --search' },
  'read-only': { description: 'Investigate and plan, with no changes' },
  workspace: { short: 'C', value: 'DIR', description: 'The working directory for tools' },
  yes: { short: 'y', description: 'Approve every tool call that no rule denies' },
  auto: { description: 'Approve edits in the project and sandboxed commands' },
  allow: { value: 'RULE', repeatable: true, description: 'Approve tool calls that match TOOL or TOOL(GLOB)' },
  until: { value: 'COMMAND', description: 'Continue the turn until COMMAND exits with 0, up to five times' },
  'max-rounds': { value: 'N', description: 'Stop after N requests in one turn (default 250)' },
  'max-cost': { value: 'DOLLARS', description: 'Cost limit for the run, including subagents and rows' },
  stream: { description: 'Stream all text to a pipe as it arrives' },
  raw: { description: 'Do not render Markdown; with --each, print only the outputs' },
  json: { description: 'Print events as JSON Lines' },
  quiet: { short: 'q', description: 'Print only errors to stderr' },
  'dry-run': { description: 'Print the request without sending or saving it' },
  code: { description: 'Print only the code, in the encoding of the input' },
  cmd: { description: 'Generate one shell command; on a terminal, prompt to run it' },
  schema: { value: 'SCHEMA', description: 'Print JSON that matches a schema: a file, JSON, or "name, age int"' },
  check: { description: 'Exit 0 for yes and 1 for no' },
  each: { description: 'Run the prompt on every row of stdin; see --by' },
  grep: { description: 'Print the rows of stdin for which the answer is yes; implies --each' },
  by: { value: 'UNIT', description: 'Row unit for --each: line (default), csv, file or chunk' },
  delimiter: { value: 'CHAR', description: 'The delimiter of --by csv: one character, or tab' },
  pack: { value: 'N', description: 'Send up to N rows of --each in one request' },
  batch: { description: "Send the rows of --each through the vendor's batch API; needs -s" },
  jobs: { short: 'j', value: 'N', description: 'Maximum number of concurrent requests for --each' },
  acp: { description: 'Serve the Agent Client Protocol to an editor on stdin and stdout' },
  help: { short: 'h', description: 'Show this help' },
  version: { short: 'V', description: 'Show the version' },
} as const satisfies Record<string, Flag>

type FlagTable = typeof FLAG_TABLE
export type FlagName = keyof FlagTable
export type Flags = {
  readonly [Name in FlagName]?: FlagTable[Name] extends { repeatable: true }
    ? string[]
    : FlagTable[Name] extends { value: string }
      ? string
      : boolean
}

export const FLAG_ENTRIES = Object.entries(FLAG_TABLE) as [FlagName, Flag][]

const OUTPUT_FORMAT_FLAGS: FlagName[] = ['code', 'cmd', 'schema', 'check']
/** At most one flag of each group may be set. */
const MUTUALLY_EXCLUSIVE_FLAGS: FlagName[][] = [
  [...OUTPUT_FORMAT_FLAGS, 'stream'],
  [...OUTPUT_FORMAT_FLAGS, 'interactive'],
  ...(['code', 'cmd', 'stream', 'interactive', 'no-stdin'] as const).map((name): FlagName[] => ['grep', name]),
  ['each', 'cmd'],
  ['each', 'until'],
  ['each', 'stream'],
  ['each', 'interactive'],
  ['each', 'no-stdin'],
  ['batch', 'no-save'],
  ['continue', 'session'],
  ['search', 'no-search'],
  ['dry-run', 'interactive'],
  ['json', 'interactive'],
]
const EACH_ONLY_FLAGS: FlagName[] = ['jobs', 'by', 'delimiter', 'pack', 'batch']
export const ROW_UNITS = ['line', 'csv', 'file', 'chunk']
const INTEGER_FLAG_LIMITS = { 'max-rounds': 1_000_000, jobs: 256, pack: 1000 }

/** --grep implies --each, and --check unless --schema defines the answer. */
export const addImpliedFlags = (flags: Flags): Flags =>
  flags.grep ? { ...flags, each: true, ...(flags.schema === undefined && { check: true }) } : flags

export function validateFlags(flags: Flags): void {
  for (const group of MUTUALLY_EXCLUSIVE_FLAGS) {
    const providedFlags = group.filter((name) => flags[name] !== undefined)
    if (providedFlags.length > 1)
      throw createUsageError(`--${providedFlags[0]} cannot be combined with --${providedFlags[1]}. Remove one of them.`)
  }
  const costLimit = flags['max-cost']
  if (costLimit !== undefined && !/^(\d+\.?\d*|\.\d+)$/.test(costLimit)) {
    throw createUsageError(`Invalid --max-cost value "${costLimit}". Expected an amount in dollars, such as 0.50.`)
  }
  const eachOnlyFlag = EACH_ONLY_FLAGS.find((name) => flags[name] !== undefined && !flags.each && !flags.grep)
  if (eachOnlyFlag) throw createUsageError(`--${eachOnlyFlag} requires --each.`)
  if (flags.by !== undefined && !ROW_UNITS.includes(flags.by.toLowerCase())) {
    throw createUsageError(`Invalid --by value "${flags.by}". Expected one of: ${ROW_UNITS.join(', ')}.`)
  }
  if (flags.delimiter !== undefined && flags.by?.toLowerCase() !== 'csv')
    throw createUsageError('--delimiter requires --by csv.')
  for (const [name, limit] of Object.entries(INTEGER_FLAG_LIMITS)) {
    const value = flags[name as keyof typeof INTEGER_FLAG_LIMITS]
    if (value === undefined || (/^\d+$/.test(value) && Number(value) >= 1 && Number(value) <= limit)) continue
    throw createUsageError(`Invalid --${name} value "${value}". Expected an integer from 1 to ${limit}.`)
  }
}
