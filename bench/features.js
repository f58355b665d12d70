// npm run bench -- features: times each feature at two sizes, through each of its interfaces, and prints one table.
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { stripVTControlCharacters } from 'node:util'
import { ACP_FIELDS, getStreamedText } from './acp.js'
import { chat, otherBuilds } from './candidates.js'
import { features } from './feature-workloads.js'
import { measureRun } from './measure.js'
import { createAnswerWorkload, libraryCandidate } from './workloads.js'

const TIMEOUT_SECONDS = 30
const MAX_RUN_COUNT = 5
/** A cell is repeated until its runs have taken this long. */
const CELL_BUDGET_MS = 300
const [LABEL_WIDTH, CELL_WIDTH] = [42, 9]

/** Each function returns the fields that run `job` through the interface. `readOutput` extracts the text to check. */
const INTERFACES = {
  pipe: () => ({}),
  tty: () => ({ tty: true, readOutput: stripVTControlCharacters }),
  json: ({ args = [] }) => ({ args: ['--json', ...args] }),
  acp: () => ({ ...ACP_FIELDS, readOutput: getStreamedText }),
  library: ({ libraryEnv }) => ({
    ...libraryCandidate,
    args: [],
    tools: false,
    libraryEnv: { BENCH_YES: '1', ...libraryEnv },
  }),
}

const executable = otherBuilds.find(({ name }) => name === 'dist/chat')
const COLUMNS = [
  ...Object.keys(INTERFACES).map((name) => ({ build: chat, name })),
  ...(executable ? ['pipe', 'tty', 'json', 'acp'].map((name) => ({ build: executable, name })) : []),
]

function createCandidate(job, { build, name }, cacheDirectory) {
  const { readOutput = String, libraryEnv, ...fields } = INTERFACES[name](job)
  return {
    ...build,
    ...fields,
    env: { XDG_CACHE_HOME: cacheDirectory, ...job.env, ...libraryEnv },
    check: (run) => job.check({ ...run, stdout: readOutput(run.stdout) }),
  }
}

/** Returns the fastest run, or the first failure. */
async function measureCell(runOnce) {
  const samples = []
  for (let totalMs = 0; samples.length < MAX_RUN_COUNT && totalMs < CELL_BUDGET_MS; totalMs += samples.at(-1).ms) {
    samples.push(await runOnce())
    if (samples.at(-1).failure) return samples.at(-1)
  }
  return samples.sort((a, b) => a.ms - b.ms)[0]
}

const formatRow = (label, cells) =>
  `  ${label.padEnd(LABEL_WIDTH)}${cells.map((cell) => cell.padStart(CELL_WIDTH)).join('')}`

/** `job.control` is the same work without the feature. The rows share a cache, and each has its own home. */
async function measureRow({ label, control, skips = [], setUp, ...job }, home, cacheDirectory) {
  const runJob = (selectedJob, column) =>
    measureRun(createCandidate(selectedJob, column, cacheDirectory), selectedJob, home, TIMEOUT_SECONDS)
  mkdirSync(home)
  await setUp?.(home, (overrides) => runJob({ ...job, ...overrides }, COLUMNS[0]))
  const results = [control && (await measureCell(() => runJob({ ...job, ...control }, COLUMNS[0])))]
  for (const column of COLUMNS)
    results.push(skips.includes(column.name) ? undefined : await measureCell(() => runJob(job, column)))
  const cells = results.map((result) => (result?.failure ? 'failed' : (result?.ms.toFixed(0) ?? '')))
  console.log(formatRow(label, [...cells, Math.max(...results.map((result) => result?.mb ?? 0)).toFixed(0)]))
  for (const failure of new Set(results.flatMap((result) => result?.failure ?? []))) {
    console.log(`    ${failure}`)
    process.exitCode = 1
  }
}

export async function measureFeatures(names = Object.keys(features), directory) {
  const unknownName = names.find((name) => !Object.hasOwn(features, name))
  if (unknownName) throw new Error(`Unknown feature "${unknownName}". Expected ${Object.keys(features).join(', ')}.`)
  const cacheDirectory = join(directory, 'cache')
  const warmUpJob = createAnswerWorkload()
  for (const column of COLUMNS)
    await measureRun(createCandidate(warmUpJob, column, cacheDirectory), warmUpJob, directory, TIMEOUT_SECONDS)
  const buildNames = COLUMNS.map(({ build, name }) => (name === 'pipe' ? build.name : ''))
  console.log(formatRow('', ['', ...buildNames, 'peak']))
  console.log(formatRow('ms', ['control', ...COLUMNS.map(({ name }) => name), 'MB']))
  for (const name of names) {
    const { sizes, createJob } = features[name]
    for (const size of sizes) {
      const rowDirectory = join(directory, `${name}-${size}`)
      mkdirSync(join(rowDirectory, 'project'), { recursive: true })
      const job = createJob(size, join(rowDirectory, 'project'))
      await measureRow(job, join(rowDirectory, 'home'), cacheDirectory)
    }
  }
}
