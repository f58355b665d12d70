// [AGAINST=CHECKOUT] node bench/embedded.js [-m MODEL] [--runs N] [first-token] [ollama] [rows]
// Measures the embedded model. Uses the real cache directory, and stores conversations in a temporary directory.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { launcherPath, parseJsonLines, projectRoot } from '../test/support/fixture.js'
import { findExecutable, otherBuilds } from './candidates.js'
import { createOllamaPeer } from './ollama.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { model: { type: 'string', short: 'm', default: 'local' }, runs: { type: 'string', default: '3' } },
})
const profile = JSON.parse(readFileSync(join(projectRoot, 'local_profile.json'), 'utf8'))
const builds = [{ name: 'chat', command: [process.execPath, launcherPath] }, ...otherBuilds]
const temporaryDirectory = mkdtempSync(join(tmpdir(), 'chat-bench-'))
// Without a terminal or --yes, no command or file change that the model requests is executed.
const options = {
  cwd: temporaryDirectory,
  detached: true,
  env: { ...process.env, XDG_STATE_HOME: temporaryDirectory, XDG_CONFIG_HOME: temporaryDirectory },
}
const computeMedian = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1]

/** Returns the stdout of the run, its peak memory, and the time in seconds of each chunk that matches `pattern`. */
async function runTimed({ command }, args, pattern, input) {
  const reportPath = join(temporaryDirectory, 'time')
  const startTime = performance.now()
  const child = spawn(findExecutable('time'), ['-o', reportPath, '-f', '%M', ...command, ...args], {
    ...options,
    stdio: [input ? 'pipe' : 'ignore', 'pipe', 'ignore'],
  })
  child.stdin?.end(input)
  const times = []
  let stdout = ''
  child.stdout.on('data', (chunk) => {
    stdout += chunk
    if (pattern.test(chunk)) times.push((performance.now() - startTime) / 1000)
  })
  const [code] = await once(child, 'close')
  if (times.length === 0) throw new Error(`chat ${args.join(' ')} exited with ${code}`)
  return { stdout, times, megabytes: Number(readFileSync(reportPath, 'utf8').trim().split('\n').at(-1)) / 1024 }
}

/** Limits the response to one token, so that it cannot contain a tool call. */
async function measureFirstToken(build, args) {
  const flags = ['-n', '--json', '--set', 'max_tokens=1', '-m', values.model]
  const { times, megabytes } = await runTimed(build, [...flags, ...args], /"type":"(delta|usage)"/)
  return { seconds: times[0], megabytes }
}

const LANGUAGES = ['French', 'Italian', 'Spanish', 'Dutch', 'Polish', 'Greek', 'Hindi', 'Korean', 'Danish']
let promptCount = 0
/** Consecutive prompts differ in their first word, so that no run finds its prompt in the KV cache. */
const createPrompt = () => `${LANGUAGES[promptCount++ % LANGUAGES.length]}: why is it worth learning?`

/** Alternates between the `cases` and prints their medians, with the ratio of the first to each. */
async function compareCases(title, cases) {
  const samples = cases.map(() => [])
  for (let run = 0; run < Number(values.runs); run++)
    for (const [index, { measure }] of cases.entries()) samples[index].push(await measure())
  const getMedian = (index, key) => computeMedian(samples[index].map((sample) => sample[key]))
  console.log(title)
  for (const [index, { name }] of cases.entries()) {
    const [seconds, megabytes] = [getMedian(index, 'seconds'), getMedian(index, 'megabytes')]
    const details = [
      megabytes && `${megabytes.toFixed(0)} MB`,
      index > 0 && `ratio ${(getMedian(0, 'seconds') / seconds).toFixed(2)}`,
    ]
    console.log(`  ${name.padEnd(28)}${seconds.toFixed(1).padStart(6)} s  ${details.filter(Boolean).join(', ')}`)
  }
}

const createFirstTokenCases = (args) =>
  builds.map((build) => ({ name: build.name, measure: () => measureFirstToken(build, [...args, createPrompt()]) }))

const LABELLED_ROWS = [
  ['The app crashes when I press Save', 'bug'],
  ['Please add a dark theme', 'feature'],
  ['How do I change my password?', 'question'],
  ['It would be nice to export to CSV', 'feature'],
  ['Totals are wrong after a refund', 'bug'],
  ['Is there a discount for schools?', 'question'],
  ['The search box freezes on long input', 'bug'],
  ['Let me pin favourite reports', 'feature'],
]

const benchmarks = {
  async 'first-token'() {
    const args = ['-t', profile.tools.join()]
    // This run downloads the model if necessary, and populates the KV cache with the system prompt and tools.
    const { seconds } = await measureFirstToken(builds[0], [...args, createPrompt()])
    console.log(`First token with the tools, cold KV cache: ${seconds.toFixed(1)} s`)
    await compareCases('First token with the tools, warm KV cache', createFirstTokenCases(args))
  },

  /** Ollama's server is already listening, and each run starts with the model unloaded. */
  async ollama() {
    if (!findExecutable('ollama')) return console.log('Skipped Ollama, which is neither on PATH nor in PEERS_DIR.')
    const args = ['-t', 'none', '--system', 'Answer briefly.']
    await measureFirstToken(builds[0], [...args, createPrompt()])
    const home = join(temporaryDirectory, 'ollama')
    mkdirSync(home)
    await using ollama = await createOllamaPeer(values.model === 'local' ? profile.model : values.model, home)
    const measureOllama = () => ollama.measureFirstToken('Answer briefly.', createPrompt())
    await measureOllama()
    await compareCases('First token with no tools and a one-line system prompt', [
      ...createFirstTokenCases(args),
      { name: 'Ollama, model unloaded', measure: () => ollama.unloadModel().then(measureOllama) },
      { name: 'Ollama, model loaded', measure: measureOllama },
    ])
  },

  /** The first row includes loading the model and the shared prefix, so only the later ones are timed. */
  async rows() {
    const args = ['-m', values.model, '--each', '--schema', 'kind bug|feature|question', 'Classify this ticket.']
    const input = LABELLED_ROWS.map(([text]) => `${text}\n`).join('')
    const scores = new Map()
    async function measureRows(build) {
      const { stdout, times, megabytes } = await runTimed(build, args, /\n/, input)
      const rightRows = parseJsonLines(stdout).filter(({ output }, index) => output?.kind === LABELLED_ROWS[index][1])
      scores.set(build.name, rightRows.length)
      return { seconds: (times.at(-1) - times[0]) / (LABELLED_ROWS.length - 1), megabytes }
    }
    await compareCases(
      'A row of --each with --schema',
      builds.map((build) => ({ name: build.name, measure: () => measureRows(build) })),
    )
    for (const [name, rightCount] of scores) console.log(`  ${name}: ${rightCount} of ${LABELLED_ROWS.length} right`)
  },
}

try {
  const names = positionals.length > 0 ? positionals : Object.keys(benchmarks)
  const unknownName = names.find((name) => !Object.hasOwn(benchmarks, name))
  if (unknownName)
    throw new Error(`Unknown benchmark "${unknownName}". Expected ${Object.keys(benchmarks).join(', ')}.`)
  for (const name of names) await benchmarks[name]()
} finally {
  // Deleting a conversation also deletes its cache files.
  const runChat = (...args) =>
    execFileSync(process.execPath, [launcherPath, '-q', ...args], { ...options, encoding: 'utf8' })
  const sessionNames = runChat('/sessions').match(/^\S+/gm)
  if (sessionNames) runChat('/delete', ...sessionNames)
  rmSync(temporaryDirectory, { recursive: true })
}
