// Runs the command of a hook.
import { mkdtempSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { HookContext } from 'pipechat'
import { formatJsonLine, runProgram } from 'pipechat/kit'
import type { CommandEntry } from './entries.ts'

/** Allows for an `updatedInput` that contains a whole file. */
const MAX_OUTPUT_MIB = 8

export type CommandResult = Awaited<ReturnType<typeof runProgram>>

/** A project's hook runs in `directory`, so that its relative paths also work from a subdirectory. */
export async function runHookCommand(
  { command, args, timeoutSeconds, isAsync }: CommandEntry,
  directory: string | undefined,
  input: Record<string, unknown>,
  context: HookContext,
): Promise<CommandResult> {
  const projectDirectory = directory ?? context.projectRoot
  const expandWord = (word: string): string =>
    word.replace(/\$(CLAUDE_PROJECT_DIR\b|\{CLAUDE_PROJECT_DIR\})/g, () => projectDirectory)
  // Published hooks often use bash syntax, since `sh` is bash on macOS.
  const program = args
    ? { command: expandWord(command), args: args.map(expandWord) }
    : { command: 'bash', args: ['-c', '--', command] }
  const temporaryDirectory =
    input.hook_event_name === 'SessionStart' ? mkdtempSync(join(tmpdir(), 'chat-hook-')) : undefined
  const envFile = temporaryDirectory && join(temporaryDirectory, 'env')
  const env = { ...process.env, CLAUDE_PROJECT_DIR: projectDirectory, CLAUDE_ENV_FILE: envFile }
  try {
    return await runProgram(
      { ...program, env, cwd: directory ?? context.workspace },
      {
        input: formatJsonLine(input),
        seconds: timeoutSeconds,
        signal: isAsync ? undefined : context.signal,
        mask: context.mask,
        maxOutputMiB: MAX_OUTPUT_MIB,
      },
    )
  } finally {
    if (envFile && statSync(envFile, { throwIfNoEntry: false })?.size)
      context.warn('A SessionStart hook wrote to CLAUDE_ENV_FILE, which is not supported: its exports are not applied.')
    if (temporaryDirectory) rmSync(temporaryDirectory, { recursive: true, force: true })
  }
}
