// What the benchmarks of large workspaces share: the builds, a generated tree, and the timing of single tool calls.
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { chat, otherBuilds } from './candidates.js'
import { measureRun } from './measure.js'

const FILES_PER_DIRECTORY = 25
const TIMEOUT_SECONDS = 300

const otherExecutable = process.env.AGAINST && join(process.env.AGAINST, 'dist/chat')
export const builds = [
  chat,
  ...otherBuilds,
  ...(otherExecutable && existsSync(otherExecutable)
    ? [{ ...chat, name: 'AGAINST/chat', command: [otherExecutable] }]
    : []),
]

export const computeMedian = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** The files have 500 different contents, which makes a repository of them fast to create. */
export function populateWorkspace(workspace, fileCount) {
  for (let index = 0; index < fileCount; index++) {
    const directoryIndex = Math.floor(index / FILES_PER_DIRECTORY)
    const directory = join(workspace, `d${directoryIndex % 50}/e${directoryIndex}`)
    if (index % FILES_PER_DIRECTORY === 0) mkdirSync(directory, { recursive: true })
    writeFileSync(join(directory, `f${index}.ts`), `export const value = ${index % 500}\n`)
  }
}

/**
 * Runs `build` on a turn with one tool call for each of `replies`, and throws unless `check` accepts their results.
 * A call's duration is the interval between two requests, so it includes the scans and the journal.
 */
export async function measureCalls(build, { replies, cwd, home, check, args }) {
  const requestTimes = []
  const workload = {
    cwd,
    args,
    tools: true,
    reply: (index) => requestTimes.push(performance.now()) && (replies[index] ?? { text: 'done' }),
    check({ last }) {
      const results = JSON.parse(last).messages.flatMap(({ role, content }) => (role === 'tool' ? content : []))
      return results.length === replies.length && check(results)
    },
  }
  mkdirSync(home, { recursive: true })
  const { ms, failure } = await measureRun(build, workload, home, TIMEOUT_SECONDS)
  if (failure) throw new Error(`${build.name} failed: ${failure}`)
  return { processMs: ms, callMs: requestTimes.slice(1).map((time, index) => time - requestTimes[index]) }
}
