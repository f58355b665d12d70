// Converts the flags of `chat --acp` to the options of its sessions.
import { createUsageError } from '../lib/errors.ts'
import { runtimeExecutable } from '../lib/files/app-paths.ts'
import { isExecutable } from '../lib/runtime/runtime.ts'
import type { App } from './app.ts'
import { readVersion } from './help.ts'

/** The flags that configure a session. The client selects the conversation, the workspace and the input. */
const SUPPORTED_FLAGS = [
  ...['acp', 'quiet', 'no-save', 'model', 'agent', 'system', 'append-system', 'think', 'set', 'search', 'no-search'],
  ...['tools', 'read-only', 'yes', 'auto', 'allow', 'until', 'max-rounds', 'max-cost'],
]

/** Returns the exit code. */
export async function serveAcp(app: App, words: string[]): Promise<number> {
  const unsupportedFlag = Object.keys(app.flags).find((name) => !SUPPORTED_FLAGS.includes(name))
  if (unsupportedFlag) throw createUsageError(`--${unsupportedFlag} cannot be combined with --acp. Remove the flag.`)
  if (words.length > 0)
    throw createUsageError(`--acp takes no prompt, but received "${words.join(' ')}". The editor sends the prompts.`)
  const scriptArguments = isExecutable ? [] : [...process.execArgv, process.argv[1] ?? '']
  const commandLine = [runtimeExecutable, ...scriptArguments, ...process.argv.slice(2)]
  const chatOptions = { ...app.requestOptions, ...app.runOptions, save: app.isPersistent }
  const { runAcp } = await import('../acp/index.ts')
  await app.runCancellable((signal) => runAcp({ chatOptions, commandLine, version: readVersion(), signal }))
  return 0
}
