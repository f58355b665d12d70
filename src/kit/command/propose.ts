// Builds the proposal for a shell command: validates it, computes its rule targets and suggests allow rules.
import type { Proposal } from '../../api/tool.ts'
import { getCommandAccess } from './access.ts'
import { suggestAllowRules } from './rule-suggestions.ts'

export const COMMAND_SECONDS = 120
const MAX_TIMEOUT_SECONDS = 3600
/** Linux limits a single argument to 128 KB. */
const MAX_COMMAND_BYTES = 128_000

export interface CommandLine {
  command: string
  /** The timeout in seconds. */
  timeout: number
}

export async function proposeCommand(
  toolName: string,
  { command, timeout = COMMAND_SECONDS }: { command: string; timeout?: number },
  capability?: string,
): Promise<Proposal<CommandLine> & { args: CommandLine }> {
  if (!command.trim()) throw new Error('The command is empty.')
  if (command.includes('\0')) throw new Error('The command contains a NUL character. Remove it.')
  if (Buffer.byteLength(command) > MAX_COMMAND_BYTES) {
    throw new Error(
      `The command is ${Buffer.byteLength(command)} bytes, and the limit is 128 KB. Write it to a script file.`,
    )
  }
  if (timeout <= 0) throw new Error(`Invalid timeout ${timeout}. Expected seconds, above 0.`)
  if (timeout > MAX_TIMEOUT_SECONDS) {
    throw new Error(
      `Invalid timeout ${timeout}. Expected seconds, not milliseconds, and at most ${MAX_TIMEOUT_SECONDS}. ` +
        'Run a longer command in the background, as in: COMMAND > log 2>&1 &',
    )
  }
  const access = { ...(await getCommandAccess(command)), ...(capability && { capability }) }
  return { ...access, wider: suggestAllowRules(toolName, access), summary: command, args: { command, timeout } }
}
