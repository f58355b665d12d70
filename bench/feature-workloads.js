// The rows of `npm run bench -- features`. `createJob(size, directory)` returns a workload with these extra fields:
//   label · control: overrides that do the same work without the feature · skips: the interfaces that it lacks
//   setUp(home, runOnce): untimed preparation · libraryEnv: selects the equivalent in library.cjs
import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { createToolCallReply } from '../test/support/provider.js'
import { createRowScript } from '../test/support/rows.js'
import { writeFixtureFile } from './candidates.js'
import {
  createAnswerWorkload,
  createArray,
  createRepository,
  generateCodeLine,
  generateWords,
  getSessionsDirectory,
} from './workloads.js'

const formatCount = (count) => count.toLocaleString('en-US')
const countMatches = (text, pattern) => new Set(String(text).match(pattern)).size
const createRandomText = (seed) => createHash('sha512').update(String(seed)).digest('base64').replace(/\W/g, '')
const warmUp = (_home, runOnce) => runOnce()

/** A turn of `roundCount` calls, whose last request must satisfy `checkRequest`. */
function createTurn(roundCount, createCall, checkRequest) {
  const answer = { text: 'Finished1x' }
  return {
    tools: true,
    reply: (index) => (index < roundCount ? { ...createCall(index), pieces: 1000 } : answer),
    check: (run) =>
      run.stdout.includes(answer.text) && run.count === roundCount + 1 && checkRequest(String(run.last), run),
  }
}

const createCommandTurn = (count, createCommand, checkRequest) =>
  createTurn(count, (index) => createToolCallReply('bash', { command: createCommand(index) }), checkRequest)

function readNewestJournal(home) {
  const directory = getSessionsDirectory(home)
  const getTime = (name) => statSync(join(directory, name)).mtimeMs
  return readFileSync(join(directory, readdirSync(directory).sort((a, b) => getTime(b) - getTime(a))[0]), 'utf8')
}

function createSnapshotJob(fileCount, directory) {
  const createJob = (checkRequest) =>
    createCommandTurn(5, (index) => `echo ran-${index} | tee changed-${index}`, checkRequest)
  return {
    label: `snapshots: 5 commands, ${formatCount(fileCount)} files`,
    ...createJob((_request, { home }) => /"type":"file[^\n]*changed-4/.test(readNewestJournal(home))),
    cwd: createRepository(directory, fileCount),
    setUp: warmUp,
    before: () => {
      for (let index = 0; index < 5; index++) rmSync(join(directory, `changed-${index}`), { force: true })
    },
    control: { ...createJob((request) => request.includes('ran-4\\n')), cwd: undefined },
  }
}

/** One line in 100 has a secret: alternately a value from a secret file, and a token that only its format identifies. */
function createMaskingJob(megabytes, directory) {
  const secrets = createArray(100, (index) => createRandomText(index).slice(0, 36))
  writeFixtureFile(
    join(directory, 'deploy/.env'),
    secrets
      .slice(0, 50)
      .map((secret, index) => `SERVICE_${index}_TOKEN=${secret}\n`)
      .join(''),
  )
  // With --yes, only the values of a tracked secret file are masked.
  execFileSync('sh', ['-c', 'git init -q && git add -f deploy'], { cwd: directory })
  const generateLine = (index) => {
    const secretIndex = (index / 100) % 100
    const secret = index % 100 === 0 ? `${secretIndex < 50 ? '' : 'ghp_'}${secrets[secretIndex]}` : 'none'
    return `2027-01-01T00:00:00Z INFO GET https://example.com/items/${index}?page=2 using ${secret}`.padEnd(99)
  }
  const lineCount = megabytes * 10_000
  writeFixtureFile(join(directory, 'log'), `${createArray(lineCount, generateLine).join('\n')}\nend-of-log\n`)
  const isMasked = (request) =>
    request.includes('end-of-log') && request.includes('[redacted ') && !secrets.some((text) => request.includes(text))
  return {
    label: `masking: ${megabytes} MB of output`,
    ...createCommandTurn(1, () => 'cat log', isMasked),
    cwd: directory,
    setUp: warmUp,
    before: (home) => rmSync(join(home, '.local/state/chat/blobs'), { recursive: true, force: true }),
    control: createCommandTurn(
      1,
      () => 'cat log > ../copy; tail -1 log',
      (request) => request.includes('end-of-log'),
    ),
  }
}

/** Each commit changes a source file, and every 100th a secret file. Only the history has the secret that is read. */
function createDetectionJob(commitCount, directory) {
  const createEntry = (path, text) => `M 644 inline ${path}\ndata ${text.length}\n${text}\n`
  const createCommit = (index) =>
    `commit refs/heads/main\ncommitter bench <bench@example.com> ${1.8e9 + index} +0000\ndata 0\n` +
    createEntry(`src/d${index % 40}/f${index % 1000}.ts`, generateCodeLine(index)) +
    (index % 100 === 0 ? createEntry('deploy/.env', `DB_PASSWORD=${createRandomText(index).slice(0, 24)}\n`) : '')
  execFileSync('sh', ['-c', 'git init -qb main && git fast-import --quiet && git reset -q --hard'], {
    cwd: directory,
    input: createArray(commitCount, createCommit).join(''),
  })
  const secret = createRandomText(0).slice(0, 24)
  const controlDirectory = join(directory, '../control')
  for (const path of [directory, controlDirectory]) writeFixtureFile(join(path, 'notes.txt'), `It was ${secret}.\n`)
  const createJob = (checkRequest) =>
    createTurn(1, () => createToolCallReply('read', { path: 'notes.txt' }), checkRequest)
  return {
    label: `detection: 1 read, ${formatCount(commitCount)} commits`,
    ...createJob((request) => request.includes('It was [redacted ') && !request.includes(secret)),
    cwd: directory,
    setUp: warmUp,
    control: { ...createJob((request) => request.includes('It was ')), cwd: controlDirectory },
  }
}

/** `files` configure hooks that add `marker` to every result. */
function createHookJob(label, callCount, directory, files, marker) {
  for (let index = 0; index < callCount; index++) writeFixtureFile(join(directory, `${index}.txt`), `text-${index}\n`)
  const configDirectory = join(directory, '../config')
  for (const [path, content] of Object.entries(files)) writeFixtureFile(join(configDirectory, 'chat', path), content)
  const createJob = (markerCount) =>
    createTurn(
      callCount,
      (index) => createToolCallReply('read', { path: `${index}.txt` }),
      (request) => countMatches(request, /text-\d+/g) === callCount && request.split(marker).length === markerCount + 1,
    )
  return {
    label: `${label}: ${callCount} reads`,
    ...createJob(2 * callCount),
    cwd: directory,
    env: { XDG_CONFIG_HOME: configDirectory },
    setUp: warmUp,
    control: { ...createJob(0), env: {} },
  }
}

function createCommandHookJob(callCount, directory) {
  const createEntries = (hookEventName) => {
    const output = JSON.stringify({ hookSpecificOutput: { hookEventName, additionalContext: 'Hooked.' } })
    return [hookEventName, [{ matcher: 'Read', hooks: [{ type: 'command', command: `echo '${output}'` }] }]]
  }
  const hooks = Object.fromEntries(['PreToolUse', 'PostToolUse'].map(createEntries))
  return createHookJob('2 command hooks', callCount, directory, { 'config.yaml': { hooks } }, 'Hooked.')
}

function createFileHookJob(callCount, directory) {
  const source = `export default ['tool.before', 'tool.after'].map((on: string) => ({
    hook: on.slice(5), on, run: () => ({ context: 'Hooked.' }),
  }))`
  return createHookJob('2 tool-file hooks', callCount, directory, { 'tools/marks.ts': source }, 'Hooked.')
}

/** `answerRow` receives the number of a row. */
function createRowJob(rowCount, directory, answerRow) {
  const createRow = (index) => `Ticket${index}x: the parcel is late and nobody answers\n`
  writeFixtureFile(join(directory, 'rows'), createArray(rowCount, createRow).join(''))
  const script = createRowScript((text) => answerRow(Number(/Ticket(\d+)/.exec(text)[1])))
  return { cwd: directory, feed: 'cat rows', reply: (_index, body) => script({ body: JSON.parse(body) }) }
}

const createPackJob = (rowCount, directory) => ({
  label: `--pack 20: ${formatCount(rowCount)} rows`,
  ...createRowJob(rowCount, directory, (index) => `Label${index}x`),
  args: ['--each', '-j', '32', '--pack', '20'],
  libraryEnv: { BENCH_PACK: '20' },
  skips: ['acp'],
  check: ({ stdout, count }) => count === rowCount / 20 && countMatches(stdout, /Label\d+x/g) === rowCount,
})

const createGrepJob = (rowCount, directory) => ({
  label: `--grep: ${formatCount(rowCount)} rows`,
  ...createRowJob(rowCount, directory, (index) => ({ reason: 'Stated.', verdict: index % 10 ? 'NO' : 'YES' })),
  args: ['--grep', '-j', '32'],
  skips: ['acp', 'library'],
  check: ({ stdout }) =>
    countMatches(stdout, /Ticket\d*0x/g) === rowCount / 10 && countMatches(stdout, /Ticket\d*[1-9]x/g) === 0,
  control: { args: ['--each', '-j', '32'], check: ({ stdout }) => countMatches(stdout, /Ticket\d+x/g) === rowCount },
})

/** The conversations are copies of a real journal with five reads. One in 100 contains the search term. */
function createSearchJob(sessionCount, directory) {
  for (let index = 0; index < 5; index++)
    writeFixtureFile(join(directory, `${index}.ts`), createArray(60, generateCodeLine).join(''))
  const { reply } = createTurn(5, (index) => createToolCallReply('read', { path: `${index}.ts` }))
  async function createSessions(home, runOnce) {
    await runOnce({ words: undefined, reply })
    const journal = readNewestJournal(home)
    for (let index = 0; index < sessionCount; index++) {
      const text = journal.replaceAll('Finished1x', index % 100 ? 'No result.' : `Needle${index}x`)
      writeFixtureFile(join(getSessionsDirectory(home), `copy-${index}.jsonl`), text)
    }
  }
  return {
    label: `search: ${formatCount(sessionCount)} conversations`,
    cwd: directory,
    setUp: createSessions,
    words: ['/sessions', 'needle'],
    skips: ['acp', 'library'],
    check: ({ stdout }) => countMatches(stdout, /copy-\d+/g) === sessionCount / 100 && stdout.includes('Needle0x'),
    control: { words: ['/sessions'], check: ({ stdout }) => countMatches(stdout, /copy-\d+/g) === sessionCount },
  }
}

const createStreamJob = (deltaCount) => ({
  label: `stream: ${formatCount(deltaCount)} deltas`,
  ...createAnswerWorkload(generateWords(deltaCount)),
  check: ({ stdout }) => stdout.match(/w\d{3}/g)?.length >= deltaCount,
})

export const features = {
  stream: { sizes: [100, 100_000], createJob: createStreamJob },
  snapshots: { sizes: [100, 10_000], createJob: createSnapshotJob },
  masking: { sizes: [0.01, 10], createJob: createMaskingJob },
  detection: { sizes: [200, 10_000], createJob: createDetectionJob },
  'command-hooks': { sizes: [5, 50], createJob: createCommandHookJob },
  'file-hooks': { sizes: [5, 200], createJob: createFileHookJob },
  pack: { sizes: [100, 10_000], createJob: createPackJob },
  grep: { sizes: [100, 2000], createJob: createGrepJob },
  search: { sizes: [100, 5000], createJob: createSearchJob },
}
