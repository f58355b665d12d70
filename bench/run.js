// npm run bench -- [--runs N] [--timeout SECONDS] [WORKLOAD…]. docs/performance.md describes the method.
// `soak=ROUNDS` and `crashes=KILLS` set the size, and `features=NAME,…` selects features.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { findExecutable } from './candidates.js'
import { Comparison } from './comparison.js'
import { runCrashes, runSoak } from './endurance.js'
import { measureFeatures } from './features.js'
import { heavyWorkloads, workloads } from './workloads.js'

const options = { runs: { type: 'string' }, timeout: { type: 'string', default: '30' } }
const { values, positionals } = parseArgs({ options, allowPositionals: true })
const workloadsByName = { ...workloads, ...heavyWorkloads }
/** These print their own reports. Each receives the text after `=`, and a temporary directory. */
const runnersByName = {
  features: (names, directory) => measureFeatures(names?.split(','), directory),
  soak: (roundCount = 10_000) => runSoak(Number(roundCount)),
  crashes: (killCount = 1000) => runCrashes(Number(killCount)),
}
const knownNames = Object.keys({ ...workloadsByName, ...runnersByName })
const selections = (positionals.length > 0 ? positionals : Object.keys(workloads)).map((word) => word.split('='))
const [unknownName] = selections.find(([name]) => !knownNames.includes(name)) ?? []
if (unknownName || !findExecutable('time')) {
  console.error(
    unknownName
      ? `Unknown workload "${unknownName}". Expected one of: ${knownNames.join(', ')}`
      : 'The benchmark requires GNU time.',
  )
  process.exit(2)
}

const createTemporaryDirectory = () => mkdtempSync(join(tmpdir(), 'chat-bench-'))
const removeDirectory = (directory) => rmSync(directory, { recursive: true, force: true })

const peerDirectory = createTemporaryDirectory()
const comparison = new Comparison(peerDirectory, Number(values.timeout), values.runs && Number(values.runs))
try {
  for (const [name, argument] of selections) {
    const startTime = performance.now()
    const directory = createTemporaryDirectory()
    console.log(name)
    const run = runnersByName[name]?.(argument, directory) ?? comparison.run(workloadsByName[name], directory)
    await run.finally(() => removeDirectory(directory))
    console.log(`  (${Math.round((performance.now() - startTime) / 1000)} s)`)
  }
  comparison.printPeerVersions()
} finally {
  removeDirectory(peerDirectory)
}
