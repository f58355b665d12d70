// Runs a user-configured program: a script tool, an observer or a server.
import { isUtf8 } from 'node:buffer'
import type { ChildProcessWithoutNullStreams } from 'node:child_process'
import { existsSync } from 'node:fs'
import type { Readable, Writable } from 'node:stream'
import { expandHome } from '../../lib/files/home.ts'
import { mapValues } from '../../lib/json/json.ts'
import type { ProcessExit, StartedProcess } from '../../lib/process/process.ts'
import { MB } from '../../lib/size.ts'
import { takeLastBytes, trimLeadingPartialCharacter } from '../../lib/text/truncate.ts'
import { startTimer } from '../../lib/time.ts'
import { listField, parseStringField, parseStringMapField } from '../formats/fields.ts'
import { MAX_SECRET_BYTES, type Mask, maskTruncatedHead, maskTruncatedTail } from '../text/redaction.ts'
import { invalidBytesNote, outputText } from '../text/result.ts'

const MAX_STDERR_BYTES = 8000
const PIPE_CLOSE_TIMEOUT_MS = 1000

export interface Program {
  command: string
  args: string[]
  env: Record<string, string | undefined>
  cwd: string
}

export interface Running {
  stdin: Writable
  stdout: Readable
  /** Returns the tail of the stderr output since the previous call. */
  takeStderr(): string
  /** Resolves after the program exits and its output closes: to `undefined` on success, else to a failure message. */
  ended: Promise<string | undefined>
  stop(): Promise<unknown>
  wait: StartedProcess['wait']
}

/** Reads `command`, `args` and `env` from a configured entry. */
export function readProgram(
  entry: Record<string, unknown>,
  expandVariables: (text: string) => string,
): Omit<Program, 'cwd'> {
  const commandWords = Array.isArray(entry.command) ? listField('command', entry.command) : [entry.command]
  const [command, ...args] = [...commandWords, ...listField('args', entry.args)]
  const expandWord = (word: unknown) => expandVariables(expandHome(String(word)))
  return {
    command: expandWord(parseStringField('command', command)),
    args: args.map(expandWord),
    env: mapValues(parseStringMapField('env', entry.env ?? entry.environment), expandVariables),
  }
}

/** Starts a program with its `env`, and inherits only the environment variables that most programs require. */
export function startProgram(program: Program, mask: Mask): Promise<Running> {
  return spawnProgram(program, mask, 'pipe')
}

/** If `input` is a file descriptor, the result's `stdin` is null. */
async function spawnProgram(
  { command, args, env, cwd }: Program,
  mask: Mask,
  input: 'pipe' | number,
): Promise<Running> {
  const { HOME, LOGNAME, PATH, SHELL, TERM, USER } = process.env
  const { startProcess } = await import('../../lib/process/process.ts')
  if (!existsSync(cwd)) throw new Error(`the working directory ${cwd} does not exist`)
  const options = { cwd, env: { HOME, LOGNAME, PATH, SHELL, TERM, USER, ...env }, stdio: [input] }
  const { child, exited, stop, wait } = await startProcess(command, args, options).catch(({ code }) => {
    const hint = command.includes(' ') ? ' (arguments belong in "args")' : ''
    throw new Error(code === 'ENOENT' ? `"${command}" was not found${hint}` : `"${command}" cannot be run (${code})`)
  })
  const { stdin, stdout, stderr } = child as ChildProcessWithoutNullStreams
  // Ignore EPIPE: a program may exit without reading its stdin.
  stdin?.on('error', () => {})
  const closePromise = new Promise((resolve) => child.once('close', resolve))

  async function waitForClose(exit: ProcessExit): Promise<string | undefined> {
    // A daemon that left the process group may keep the pipes open.
    const timer = startTimer(PIPE_CLOSE_TIMEOUT_MS, () => [stdout.destroy(), stderr.destroy()])
    await closePromise
    timer.cancel()
    if (exit.killedBy) return `was terminated by ${exit.killedBy}`
    return exit.status === 0 ? undefined : `exited with code ${exit.status}`
  }

  const completion = exited.then(waitForClose)
  return {
    stdin,
    stdout,
    ended: completion,
    wait,
    takeStderr: captureTail(stderr, mask),
    stop: () => stop().then(() => completion),
  }
}

/** Returns a function that returns the masked tail of the data received from `stream` since its previous call. */
function captureTail(stream: Readable, mask: Mask): () => string {
  const maxBufferedBytes = MAX_STDERR_BYTES + MAX_SECRET_BYTES
  let bufferedBytes: Buffer = Buffer.alloc(0)
  let isTruncated = false
  stream.on('data', (chunk: Buffer) => {
    isTruncated ||= bufferedBytes.length + chunk.length > maxBufferedBytes
    bufferedBytes = Buffer.concat([bufferedBytes, chunk]).subarray(-maxBufferedBytes)
  })
  return () => {
    const text = isTruncated ? maskTruncatedTail(bufferedBytes, mask) : mask(`${bufferedBytes}`)
    const tailText = takeLastBytes(text, MAX_STDERR_BYTES)
    const parts = [isTruncated || tailText !== text ? `…${tailText}`.trim() : tailText.trim()]
    if (!isUtf8(isTruncated ? trimLeadingPartialCharacter(bufferedBytes) : bufferedBytes))
      parts.push(invalidBytesNote())
    bufferedBytes = Buffer.alloc(0)
    isTruncated = false
    return parts.join('\n')
  }
}

interface RunProgramOptions {
  /** The text for stdin, or a file descriptor that the program inherits as its stdin. */
  input: string | number
  seconds: number
  mask: Mask
  signal?: AbortSignal
  /** If unset, stdout is discarded. */
  maxOutputMiB?: number
}

export async function runProgram(
  program: Program,
  { input, seconds, mask, signal, maxOutputMiB }: RunProgramOptions,
): Promise<{ stdout: string; stderr: string; failure?: string; status?: number }> {
  const runningProgram = await spawnProgram(program, mask, typeof input === 'number' ? input : 'pipe')
  const chunks: Buffer[] = []
  let byteCount = 0
  let isTruncated = false
  runningProgram.stdout.on('data', (chunk: Buffer) => {
    if (!maxOutputMiB || isTruncated) return
    byteCount += chunk.length
    isTruncated = byteCount > maxOutputMiB * MB
    if (isTruncated) void runningProgram.stop()
    else chunks.push(chunk)
  })
  if (typeof input === 'string') runningProgram.stdin.end(input)

  const { timedOut, status } = await runningProgram.wait({ seconds, signal })
  let failureMessage = await runningProgram.ended
  if (isTruncated) failureMessage = `was terminated for writing more than ${maxOutputMiB} MiB`
  else if (timedOut) failureMessage = `timed out after ${seconds} s`
  else if (signal?.aborted) failureMessage = 'was cancelled'

  const bytes = Buffer.concat(chunks)
  const stdout = isTruncated ? maskTruncatedHead(bytes, mask) : outputText(bytes)
  const wasStopped = isTruncated || timedOut || signal?.aborted
  const exitStatus = wasStopped ? undefined : (status ?? undefined)
  return { stdout, stderr: runningProgram.takeStderr(), failure: failureMessage, status: exitStatus }
}
