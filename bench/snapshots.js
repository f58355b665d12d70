// Measures the snapshots and copies for /undo. `cost`: a sandboxed command among 50,000 files. `edits`: the store after
// many edits of one file. `store`: its bound after 1,000 turns.
// Usage: [AGAINST=CHECKOUT] node bench/snapshots.js [cost] [edits] [store]; `edits=10` has ten times the size and count.
import { randomBytes } from 'node:crypto'
import { globSync, lstatSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createFixture, createToolCallReply, projectRoot } from '../test/support/fixture.js'
import { commitFiles } from '../test/support/repository.js'
import { builds, computeMedian, measureCalls, populateWorkspace } from './tool-calls.js'

const FILE_COUNT = 50_000
const COMMAND_COUNT = 5
const ITERATION_COUNT = 3
const EDIT_COUNT = 200
const EDITED_FILE_BYTES = 200_000
const TURN_COUNT = 1000
const BUDGET_MB = 8

const measureMegabytes = (directory) =>
  globSync(join(directory, '**')).reduce(
    (total, path) => total + (lstatSync(path, { throwIfNoEntry: false })?.size ?? 0) / 2 ** 20,
    0,
  )

/** Runs /undo in the last conversation of `home`, and returns its duration. */
async function undoLastTurn(fixture, build, home) {
  const startTime = performance.now()
  const env = { HOME: home, XDG_STATE_HOME: '', XDG_CACHE_HOME: '', XDG_CONFIG_HOME: '' }
  const { code, stdout, stderr } = await fixture.run(['--yes', '/undo'], { command: build.command, env })
  if (code !== 0) throw new Error(`/undo failed in ${build.name}: ${stdout}${stderr}`)
  return performance.now() - startTime
}

async function measureCost(fixture) {
  populateWorkspace(fixture.cwd, FILE_COUNT)
  commitFiles(fixture, { output: 'original\n' })
  const replies = Array.from({ length: COMMAND_COUNT }, (_, index) =>
    createToolCallReply('sandbox', { command: `echo ${index} | tee output`, write: true }),
  )
  const check = (results) => results.every((result, index) => result.trim() === `${index}`)
  const samples = builds.map(() => ({ 'first in a repository': [], 'first of a run': [], later: [] }))
  // The builds are interleaved, so that system load affects them equally. The first iteration fills the caches.
  for (let iteration = 0; iteration <= ITERATION_COUNT; iteration++) {
    for (const [index, build] of builds.entries()) {
      const home = join(fixture.home, `home${index}`)
      const run = { replies: iteration === 0 ? replies.slice(0, 1) : replies, cwd: fixture.cwd, home, check }
      const [firstMs, ...laterMs] = (await measureCalls(build, run)).callMs
      samples[index][iteration === 0 ? 'first in a repository' : 'first of a run'].push(firstMs)
      samples[index].later.push(...laterMs)
      await undoLastTurn(fixture, build, home)
      if (fixture.read('output') !== 'original\n') throw new Error(`/undo did not restore the file in ${build.name}`)
    }
  }
  for (const [index, build] of builds.entries()) {
    const cells = Object.entries(samples[index]).map(
      ([label, values]) => `${label} ${Math.round(computeMedian(values))} ms`,
    )
    console.log(`A command among ${FILE_COUNT} files, ${build.name}: ${cells.join(', ')}`)
  }
}

/** Changes a different line of a file of random text in each call, which every tenth time is a sandboxed command. */
async function measureEdits(fixture, scale = 1) {
  const editCount = EDIT_COUNT * scale
  const lines = randomBytes((EDITED_FILE_BYTES * scale * 3) / 4)
    .toString('base64url')
    .match(/.{1,80}/g)
  const text = `${lines.join('\n')}\n`
  commitFiles(fixture, { data: text })
  const replies = Array.from({ length: editCount }, (_, index) => {
    const old = lines[(index * 7919) % (lines.length - 1)].slice(0, 20)
    return index % 10 === 9
      ? createToolCallReply('sandbox', { command: `sed -i 's/^${old}/edit ${index}/' data`, write: true })
      : createToolCallReply('edit', { path: 'data', old, new: `edit ${index}` })
  })
  const args = ['--max-rounds', `${editCount + 1}`]
  const check = () => readFileSync(join(fixture.cwd, 'data'), 'utf8').match(/^edit /gm).length === editCount
  for (const [index, build] of builds.entries()) {
    const home = join(fixture.home, `home${index}`)
    const { processMs } = await measureCalls(build, { replies, cwd: fixture.cwd, home, check, args })
    const megabytes = ['copies', 'blobs'].reduce(
      (total, name) => total + measureMegabytes(join(home, '.local/state/chat', name)),
      0,
    )
    const undoMs = await undoLastTurn(fixture, build, home)
    if (fixture.read('data') !== text) throw new Error(`/undo did not restore the file in ${build.name}`)
    console.log(
      `${editCount} edits of ${Math.round(text.length / 1000)} KB, ${build.name}: ${megabytes.toFixed(2)} MB stored in ${Math.round(processMs)} ms, /undo ${Math.round(undoMs)} ms`,
    )
  }
}

/** Each turn replaces 200 KB of an ignored file. The snapshot directory is measured while the process runs. */
async function measureStore(fixture) {
  commitFiles(fixture, { '.gitignore': 'data\n' })
  const peaks = { copies: 0, undo: 0 }
  fixture.provider.script = ({ body }) => {
    fixture.requests.length = 0
    if (body.messages.at(-1).role !== 'tool')
      return createToolCallReply('bash', { command: 'head -c 200K /dev/urandom > data' })
    for (const name of Object.keys(peaks))
      peaks[name] = Math.max(peaks[name], measureMegabytes(join(fixture.state, name)))
    return 'done'
  }
  const script = `const { open, shutDown } = require(${JSON.stringify(join(projectRoot, 'dist/index.cjs'))})
    const chat = await open({ yes: true, session: 'turns' })
    for (let turn = 0; turn < ${TURN_COUNT}; turn++) {
      await chat.clear()
      await chat.send('go')
    }
    console.log(chat.undo({ yes: true }).files[0].outcome)
    chat.close()
    await shutDown()`
  const { stdout, stderr } = await fixture.run(['-e', `(async () => { ${script} })()`], {
    command: [process.execPath],
    env: { CHAT_UNDO_MB: `${BUDGET_MB}` },
  })
  if (stdout !== 'restored\n') throw new Error(stdout + stderr)
  console.log(
    `${TURN_COUNT} turns of 200 KB with CHAT_UNDO_MB=${BUDGET_MB}: at most ${peaks.copies.toFixed(1)} MB of copies and ${peaks.undo.toFixed(1)} MB of snapshots`,
  )
  if (peaks.copies > 2 * BUDGET_MB) process.exitCode = 1
}

const benchmarks = { cost: measureCost, edits: measureEdits, store: measureStore }
for (const argument of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(benchmarks)) {
  const [name, scale] = argument.split('=')
  using cleanup = new DisposableStack()
  await benchmarks[name](await createFixture({ after: (callback) => cleanup.defer(callback) }), Number(scale ?? 1))
}
