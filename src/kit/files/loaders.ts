// Converts a document to text with the program that `loaders` in config.yaml sets for its extension.
import { existsSync } from 'node:fs'
import { basename, dirname, isAbsolute, join } from 'node:path'
import type { Host } from '../../api/host.ts'
import { messageOf } from '../../lib/errors.ts'
import { isObject } from '../../lib/json/json.ts'
import { secondsField } from '../formats/fields.ts'
import { type Program, readProgram, runProgram } from '../process/program.ts'

const DEFAULT_TIMEOUT_SECONDS = 60
const MAX_OUTPUT_MIB = 24

type LoaderHost = Pick<Host, 'settings' | 'paths' | 'expand' | 'mask'>

/** Returns the text of the regular file that is open as `fd`, whose read position must be 0. */
export type Loader = (fd: number, signal?: AbortSignal) => Promise<string>

/**
 * A loader runs without approval, so it must not import modules from a directory that the model can write. It runs in
 * the trusted project only if it names a file there.
 */
function getWorkingDirectory({ command, args }: Omit<Program, 'cwd'>, { project, config }: Host['paths']): string {
  const root = project && dirname(project)
  const namesProjectFile = (word: string): boolean =>
    root !== undefined && !isAbsolute(word) && /\w[./]\w|^\.\//.test(word) && existsSync(join(root, word))
  if (root && [command, ...args].some(namesProjectFile)) return root
  return existsSync(config) ? config : '/'
}

async function runLoader(entry: unknown, host: LoaderHost, fd: number, signal?: AbortSignal): Promise<string> {
  const fields = isObject(entry) ? entry : { command: entry }
  const program = readProgram(fields, host.expand)
  const { stdout, stderr, failure } = await runProgram(
    { ...program, cwd: getWorkingDirectory(program, host.paths) },
    {
      input: fd,
      seconds: secondsField('timeout', fields.timeout) ?? DEFAULT_TIMEOUT_SECONDS,
      maxOutputMiB: MAX_OUTPUT_MIB,
      mask: host.mask,
      signal,
    },
  )
  const outputError = !stdout.trim() ? 'printed no text' : stdout.includes('\0') ? 'printed binary data' : undefined
  if (failure || outputError) throw new Error(`${program.command} ${failure ?? outputError}\n${stderr}`.trim())
  return stdout
}

/** Returns the loader for the longest configured extension of `path`, in any letter case. */
export function findLoader(path: string, host: LoaderHost): Loader | undefined {
  const { loaders } = host.settings
  const fileName = basename(path).toLowerCase()
  const [extension, entry] =
    Object.entries(isObject(loaders) ? loaders : {})
      .filter(([key]) => fileName.endsWith(key.toLowerCase().replace(/^\*?\.?/, '.')))
      .sort(([a], [b]) => a.length - b.length)
      .at(-1) ?? []
  if (!entry) return undefined
  return (fd, signal) =>
    runLoader(entry, host, fd, signal).catch((error) => {
      throw new Error(`loaders.${extension} failed for ${basename(path)}: ${messageOf(error)}`)
    })
}
