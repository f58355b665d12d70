// Measures sandbox overhead outside a repository: complete runs of 50 commands through `sandbox` and through `bash`.
// Usage: [AGAINST=CHECKOUT] node bench/sandbox.js [FILES...], where each argument is the file count of one workspace.
import { execFileSync } from 'node:child_process'
import { mkdtempDisposableSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createToolCallReply } from '../test/support/provider.js'
import { builds, computeMedian, measureCalls, populateWorkspace } from './tool-calls.js'

const COMMAND_COUNT = 50
const ITERATION_COUNT = 3
/** Prints 42, and also the secret if the sandbox does not hide it. */
const COMMAND = 'read -r line 2>/dev/null < .env; echo $((6 * 7))$line'

const modes = [
  { name: 'bash', reply: createToolCallReply('bash', { command: 'echo $((6 * 7))' }) },
  { name: 'sandbox', reply: createToolCallReply('sandbox', { command: COMMAND, write: false }) },
  { name: 'with write', reply: createToolCallReply('sandbox', { command: COMMAND, write: true }) },
]
const check = (results) => results.every((result) => /^42(\n|$)/.test(result))

const fileCounts = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [100, 50_000]
console.log(execFileSync('bwrap', ['--version'], { encoding: 'utf8' }).trim())
for (const fileCount of fileCounts) {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'chat-bench-'))
  const cwd = join(directory.path, 'work')
  populateWorkspace(cwd, fileCount)
  writeFileSync(join(cwd, '.env'), 'NAME=value\n')
  const samples = builds.map(() => modes.map(() => []))
  // Runs are interleaved, so that system load affects them equally. The first iteration only warms the caches.
  for (let iteration = 0; iteration <= ITERATION_COUNT; iteration++) {
    for (const [buildIndex, build] of builds.entries()) {
      for (const [modeIndex, { reply }] of modes.entries()) {
        const replies = Array(iteration === 0 ? 1 : COMMAND_COUNT).fill(reply)
        const home = join(directory.path, `home${buildIndex}`)
        const { processMs } = await measureCalls(build, { replies, cwd, home, check })
        if (iteration > 0) samples[buildIndex][modeIndex].push(processMs)
      }
    }
  }
  for (const [buildIndex, build] of builds.entries()) {
    const durations = samples[buildIndex].map(computeMedian)
    const cells = durations.map(
      (ms, index) => `${modes[index].name} ${Math.round(ms)} ms (${(ms / durations[0]).toFixed(2)} x)`,
    )
    console.log(`${fileCount} files, ${build.name}: ${cells.join(', ')}`)
  }
}
