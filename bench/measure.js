// Runs one candidate on one workload, and verifies its output.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { findExecutable } from './candidates.js'
import { startServer } from './server.js'

const quoteShellArgument = (argument) => `'${argument.replaceAll("'", `'\\''`)}'`
const TERMINAL_RESPONSES = {
  '[6n': '[40;1R',
  '[c': '[?62c',
  ']10;?': ']10;rgb:ffff/ffff/ffff\x1b\\',
  ']11;?': ']11;rgb:0000/0000/0000\x1b\\',
}

/** Resolves to { ms, mb, connections } or { failure }. Fields of `candidate` override those of `workload`. */
export async function measureRun(candidate, workload, home, timeout) {
  const job = { ...workload, ...candidate }
  const server = await startServer(job)
  const setup = job.configure(home, server.url, job.tools)
  const cwd = job.cwd ?? join(home, 'work')
  mkdirSync(cwd, { recursive: true })
  const createFailureResult = (failure) => {
    server.close()
    return { failure }
  }
  if (!setup) return createFailureResult('has no tools')
  await job.before?.(home)

  const usageFile = join(home, 'usage')
  const command = [
    ...(job.wrapper ?? []),
    ...job.command,
    ...(setup.args ?? []),
    ...(job.args ?? []),
    ...(job.words ?? ['What is going on?']),
  ]
  let argv = [findExecutable('time'), '-o', usageFile, '-f', '%M', ...command]
  const commandLine = argv.map(quoteShellArgument).join(' ')
  const shellLine = job.feed ? `${job.feed} | ${commandLine}` : `exec ${commandLine}`
  if (job.feed) argv = ['sh', '-c', shellLine]
  if (job.tty) argv = ['script', '-qec', `stty cols 100 rows 40; ${shellLine}`, '/dev/null']
  const env = { PATH: process.env.PATH, HOME: home, LANG: 'C.UTF-8', TERM: 'xterm-256color', ...setup.env, ...job.env }
  const child = spawn(argv[0], argv.slice(1), {
    cwd,
    env,
    stdio: [job.tty || job.converse ? 'pipe' : 'ignore', 'pipe', 'pipe'],
    detached: true,
  })
  // Timing starts after spawn, to exclude the cost of forking this large process.
  const startTime = performance.now()
  const output = []
  let stderr = ''
  let stopTime
  child.stdin?.on('error', () => {})
  job.converse?.(child, cwd)
  child.stderr.on('data', (data) => {
    stderr = (stderr + data).slice(-500)
  })
  child.stdout.on('data', (data) => {
    output.push(data)
    if (!job.tty) return
    for (const [, query] of String(data).matchAll(/\x1b(\[6n|\[c|\]1[01];\?)/g))
      child.stdin.write(`\x1b${TERMINAL_RESPONSES[query]}`)
    if (!job.stopAt || stopTime || !data.includes(job.stopAt)) return
    stopTime = performance.now()
    child.stdin.write('\x04')
  })
  const timer = setTimeout(() => process.kill(-child.pid, 'SIGKILL'), (job.timeout ?? timeout) * 1000)
  const [code, signal] = await once(child, 'close')
  const durationMs = (stopTime ?? performance.now()) - startTime
  clearTimeout(timer)

  if (signal) return createFailureResult(`over ${job.timeout ?? timeout} s`)
  if (code !== (job.exit ?? 0))
    return createFailureResult(`exit ${code}: ${stderr.trim().split('\n').at(-1).slice(0, 100)}`)
  if (!job.isUnchecked && !job.check({ stdout: String(Buffer.concat(output)), stderr, cwd, home, ...server.seen }))
    return createFailureResult('wrong result')
  server.close()
  const kilobytes = Number(readFileSync(usageFile, 'utf8').trim().split('\n').at(-1))
  return { ms: durationMs, mb: kilobytes / 1024, connections: server.seen.connections }
}
