// Compares glob and grep with ripgrep on 100,000 files: the time of the call, and that of the whole process.
// Usage: [AGAINST=CHECKOUT] node bench/search.js [--runs N] [--tree DIRECTORY] [FILTER]
// --tree preserves the generated files for reuse. FILTER selects the searches whose label contains it.
import { existsSync, mkdirSync, mkdtempDisposableSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { createToolCallReply } from '../test/support/fixture.js'
import { findExecutable } from './candidates.js'
import { measureRun } from './measure.js'
import { builds, computeMedian, measureCalls } from './tool-calls.js'
import { createArray, generateCodeLine } from './workloads.js'

const options = { runs: { type: 'string', default: '3' }, tree: { type: 'string' } }
const { values, positionals } = parseArgs({ options, allowPositionals: true })
if (!findExecutable('rg') || !findExecutable('time')) {
  console.error('This benchmark requires ripgrep and GNU time.')
  process.exit(2)
}

const DIRECTORY_COUNT = 1000
const TARGET_PATH = 'd27/e777/f77777.ts'
/** Each entry has a tool name, its arguments, and the equivalent ripgrep arguments. */
const searches = [
  ['glob', { pattern: '**/f77777.*' }, ['--files', '-g', 'f77777.*']],
  ['glob', { pattern: '*{77777,needle}.{js,ts}' }, ['--files', '-g', '*{77777,needle}.{js,ts}']],
  ['grep', { pattern: 'the nee.le' }, ['the nee.le', '.']],
  ['grep', { pattern: '(?i)haystack|\\w+\\s+NEEDLE' }, ['(?i)haystack|\\w+\\s+NEEDLE', '.']],
  ['grep', { pattern: '(needle|haystack)$' }, ['(needle|haystack)$', '.']],
  ['grep', { pattern: 'needle', glob: '*7.ts' }, ['-g', '*7.ts', 'needle', '.']],
]

using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), 'chat-bench-'))
const tree = resolve(values.tree ?? join(temporaryDirectory.path, 'tree'))

function populateTree() {
  mkdirSync(join(tree, '.git'), { recursive: true })
  const rules = createArray(50, (index) => `*.x${index}\nout${index}/\n/tmp${index}/*\nrun${index}*.log\n`)
  writeFileSync(join(tree, '.gitignore'), rules.join(''))
  const code = createArray(20, generateCodeLine).join('')
  for (let index = 0; index < 100_000; index++) {
    const directory = join(tree, `d${index % 50}/e${index % DIRECTORY_COUNT}`)
    if (index < DIRECTORY_COUNT) mkdirSync(directory, { recursive: true })
    writeFileSync(join(directory, `f${index}.ts`), code)
  }
  writeFileSync(join(tree, TARGET_PATH), `${code}the needle\n`)
}

const namesOnlyTarget = (output) => `${output.match(/d\d+\/e\d+\/f\d+\.ts/g)}` === TARGET_PATH

async function measureRipgrep(words) {
  const check = ({ stdout }) => namesOnlyTarget(stdout)
  const candidate = { command: [findExecutable('rg')], configure: () => ({}), words, check }
  const { ms, failure } = await measureRun(candidate, { cwd: tree }, temporaryDirectory.path, 30)
  if (failure) throw new Error(`ripgrep failed: ${failure}`)
  return ms
}

/** A search of an empty directory comes first, and takes the one-time costs of a run, such as the secret scan. */
const measureSearch = (build, name, args) =>
  measureCalls(build, {
    replies: [createToolCallReply(name, { ...args, path: 'empty' }), createToolCallReply(name, args)],
    cwd: tree,
    home: join(temporaryDirectory.path, `home${builds.indexOf(build)}`),
    check: ([emptyResult, result]) => emptyResult.startsWith('No matches') && namesOnlyTarget(result),
  })

if (!existsSync(tree)) populateTree()
mkdirSync(join(tree, 'empty'), { recursive: true })
await measureRipgrep(['needle', '.'])
for (const build of builds) await measureSearch(build, 'grep', searches.at(-1)[1])
for (const [name, args, ripgrepArgs] of searches) {
  const label = `${name} ${JSON.stringify(args)}`
  if (!label.includes(positionals[0] ?? '')) continue
  const ripgrepSamples = []
  const samples = builds.map(() => [])
  // Runs are interleaved, so that system load affects them equally.
  for (let run = 0; run < Number(values.runs); run++) {
    ripgrepSamples.push(await measureRipgrep(ripgrepArgs))
    for (const [index, build] of builds.entries()) samples[index].push(await measureSearch(build, name, args))
  }
  const ripgrepMs = computeMedian(ripgrepSamples)
  const formatMedian = (durations) =>
    `${computeMedian(durations).toFixed(0)} ms (${(computeMedian(durations) / ripgrepMs).toFixed(2)} x)`
  console.log(`${label}: ripgrep ${ripgrepMs.toFixed(0)} ms`)
  for (const [index, build] of builds.entries()) {
    const call = formatMedian(samples[index].map(({ callMs }) => callMs[1]))
    console.log(
      `  ${build.name.padEnd(14)}the call ${call}, the process ${formatMedian(samples[index].map(({ processMs }) => processMs))}`,
    )
  }
}
