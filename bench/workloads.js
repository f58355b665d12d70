// A workload has `contestants`, a `reply` function for each request, and a `check` function for the result.
// Each factory receives a temporary directory.
import { execFileSync } from 'node:child_process'
import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { stripVTControlCharacters } from 'node:util'
import { createToolCallReply, projectRoot } from '../test/support/fixture.js'
import { chat, createVariant, nodeBaseline, otherBuilds, writeFixtureFile } from './candidates.js'
import { peers } from './peers.js'
import { encodeStream } from './server.js'

export const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))
export const generateWords = (count) =>
  createArray(count, (index) => `w${String(index % 1000).padStart(3, '0')}${index % 12 === 11 ? '\n' : ' '}`).join('')
const allCandidates = [chat, ...otherBuilds, ...peers]
export const libraryCandidate = createVariant('library', {
  command: [process.execPath, join(projectRoot, 'bench/library.cjs')],
  configure: (home, url) => chat.configure(home, url),
})
const jsonCandidate = createVariant('--json', {
  args: ['--json'],
  check: ({ stdout }) => stdout.includes('"outcome":"done"'),
})

export function createAnswerWorkload(text = generateWords(20), api = 'chat', pieces = 5) {
  const reply = { text, pieces }
  encodeStream(reply, api)
  return { reply: () => reply, check: ({ stdout }) => stdout.trim() === text.trim() }
}

export function createToolLoopWorkload(roundCount, createCall, hasRun) {
  const answerWorkload = createAnswerWorkload()
  return {
    tools: true,
    reply: (index) => (index < roundCount ? { ...createCall(index), pieces: 1000 } : answerWorkload.reply()),
    check: (run) => answerWorkload.check(run) && run.count === roundCount + 1 && hasRun(run),
  }
}

export const createSingleCallWorkload = (name, args, expected) =>
  createToolLoopWorkload(
    1,
    () => createToolCallReply(name, args),
    ({ last }) => last.includes(expected),
  )

export function createReadWorkload(temporaryDirectory, roundCount) {
  for (let index = 0; index < roundCount; index++)
    writeFixtureFile(
      join(temporaryDirectory, `${index}.txt`),
      `${`${'some text '.repeat(6)}...\n`.repeat(63)}${`end-${index}-`.padEnd(63, '-')}\n`,
    )
  const hasReadAllFiles = ({ last }) => new Set(String(last).match(/end-\d+-/g)).size === roundCount
  return {
    cwd: temporaryDirectory,
    ...createToolLoopWorkload(
      roundCount,
      (index) => createToolCallReply('read', { path: `${index}.txt` }),
      hasReadAllFiles,
    ),
  }
}

export const generateCodeLine = (index) => `const value${index} = compute(${index}, 'text'); // note\n`
const generateMarkdown = (sectionCount) =>
  createArray(sectionCount, (index) => {
    const prose = 'Plain prose with **bold**, *italic* and `inline code` in it. '.repeat(3)
    const list = createArray(4, (item) => `- list item ${item} with a few more words\n`).join('')
    return `${`## Section${index}x\n\n${prose}\n\n${list}\n\`\`\`js\n${createArray(5, generateCodeLine).join('')}\`\`\`\n\n`.padEnd(590, 'filler ')} Done${index}x\n\n`
  }).join('')
const generateCodeBlock = (lineCount) =>
  `\`\`\`js\n${createArray(lineCount, (index) => generateCodeLine(`${index}x`)).join('')}\`\`\`\n`
const generateTable = (rowCount) =>
  `| name | kind | note |\n|---|---|---|\n${createArray(rowCount, (index) => `| Row${index}x | **bold** | a few more words in a cell |\n`).join('')}`

function createRenderWorkload(text) {
  const extractMarkers = (content) => new Set(content.match(/[A-Za-z]+\d+x/g))
  const checkResult = ({ stdout }) =>
    [...extractMarkers(text)].every(Set.prototype.has, extractMarkers(stripVTControlCharacters(stdout)))
  return { ...createAnswerWorkload(text, 'chat', 4), tty: true, check: checkResult }
}

export const getSessionsDirectory = (home) => join(home, '.local/state/chat/sessions')

/** Runs `-c` on the warm-up conversation plus `turnCount` 5 KB turns, among `otherSessionCount` other sessions. */
function createResumeVariant(name, turnCount, otherSessionCount = 0) {
  let journal
  let file
  const prepareRun = (home) => {
    if (!journal) {
      file = join(getSessionsDirectory(home), readdirSync(getSessionsDirectory(home))[0])
      const initialJournal = readFileSync(file, 'utf8')
      const [, , userEvent, assistantEvent, turnEndEvent] = initialJournal.split('\n')
      const turn = `${userEvent.replace('What is going on?', 'A question. '.repeat(40))}\n${assistantEvent.replace('w000', 'An answer. '.repeat(400))}\n${turnEndEvent}\n`
      journal = initialJournal + turn.repeat(turnCount)
      for (let index = 0; index < otherSessionCount; index++)
        writeFixtureFile(join(getSessionsDirectory(home), `other-${index}.jsonl`), initialJournal)
    }
    writeFixtureFile(file, journal)
  }
  return createVariant(name, {
    args: ['-c'],
    before: prepareRun,
    check: ({ last }) => last.length > turnCount * 4900 && String(last).split('"user"').length === turnCount + 3,
  })
}

function installExtensions(home) {
  const directory = join(home, '.config/chat')
  if (existsSync(directory)) return
  const server = {
    command: process.execPath,
    args: [join(projectRoot, 'node_modules/@modelcontextprotocol/server-filesystem/dist/index.js'), home],
  }
  writeFixtureFile(join(directory, 'config.yaml'), {
    mcpServers: Object.fromEntries(createArray(5, (index) => [`files${index}`, server])),
  })
  for (let index = 0; index < 30; index++)
    writeFixtureFile(
      join(directory, `tools/tool${index}.ts`),
      `export default { description: 'Tool ${index}', readOnly: true, run: (): string => 'x' }`,
    )
  for (let index = 0; index < 100; index++)
    writeFixtureFile(
      join(directory, `skills/skill-${index}/SKILL.md`),
      `---\nname: skill-${index}\ndescription: Use it for job ${index}.\n---\nSteps.`,
    )
}

function createRowWorkload(count, delay) {
  const reply = { text: 'label', delay }
  return {
    feed: `seq ${count}`,
    reply: () => reply,
    check: (run) => run.count === count && run.stdout.match(/label/g).length === count,
  }
}

/** Returns variants that run `job` through a pipe, a terminal, --json and the library. */
function createInterfaceVariants(name, job) {
  const jsonJob = { ...job, args: ['--json', ...(job.args ?? [])], check: jsonCandidate.check }
  return [
    createVariant(`${name}: pipe`, job),
    createVariant(`${name}: terminal`, { ...job, tty: true, check: ({ stdout }) => stdout.includes('w019') }),
    createVariant(`${name}: --json`, jsonJob),
    { ...libraryCandidate, ...job, name: `${name}: library`, args: [], env: { BENCH_YES: '1' } },
  ]
}

export function createRepository(directory, fileCount) {
  for (let index = 0; index < fileCount; index++)
    writeFixtureFile(join(directory, `d${index % 50}/e${index % 2500}/f${index}.ts`), generateCodeLine(index))
  const commit = 'git -c user.name=bench -c user.email=bench@example.com commit -qm start'
  // Git rehashes files whose mtime equals that of the index, so the index is refreshed one second later.
  execFileSync('sh', ['-c', `git init -q && git add -A && ${commit} && sleep 1 && git status -s`], { cwd: directory })
  return directory
}

export const createCommandWorkload = (count, tool = 'bash', extraArgs = {}) =>
  createToolLoopWorkload(
    count,
    (index) => createToolCallReply(tool, { command: `echo ran-${index} | tee changed`, ...extraArgs }),
    ({ last }) => last.includes(`"ran-${count - 1}\\n"`),
  )

function writeLargeLog(temporaryDirectory) {
  const block = createArray(16_384, (index) =>
    `2027-01-01T00:00:00Z INFO worker=${index % 8} GET /api/items status=200\n`.padStart(64),
  ).join('')
  for (let index = 0; index < 1024; index++) appendFileSync(join(temporaryDirectory, 'big.log'), block)
  appendFileSync(join(temporaryDirectory, 'big.log'), 'the needle\n')
}

export const workloads = {
  oneshot: () => ({ ...createAnswerWorkload(), runs: 21, contestants: [nodeBaseline, ...allCandidates] }),
  stream() {
    const answerWorkload = createAnswerWorkload(generateWords(100_000))
    // Codex receives it over Responses.
    encodeStream(answerWorkload.reply(), 'responses')
    return { ...answerWorkload, runs: 5, contestants: allCandidates }
  },
  pipe(temporaryDirectory) {
    const generateLine = (index) =>
      `2024-01-01T00:00:00Z INFO worker=${index % 8} GET /api/items/${String(index).padStart(6, '0')} status=200 took=12ms ok\n`
    const count = Math.ceil(2 ** 21 / generateLine(0).length)
    writeFixtureFile(join(temporaryDirectory, 'log'), createArray(count, generateLine).join(''))
    const answerWorkload = createAnswerWorkload()
    const checkResult = (run) =>
      answerWorkload.check(run) && new Set(String(run.first).match(/items\/\d{6}/g)).size === count
    return {
      ...answerWorkload,
      feed: `cat ${join(temporaryDirectory, 'log')}`,
      check: checkResult,
      runs: 11,
      contestants: allCandidates,
    }
  },
  tools: (temporaryDirectory) => ({
    ...createReadWorkload(temporaryDirectory, 200),
    runs: 5,
    contestants: allCandidates,
  }),
  bash: () => ({
    ...createToolLoopWorkload(
      50,
      (index) => createToolCallReply('bash', { command: index < 49 ? 'true' : 'true > ran' }),
      ({ cwd }) => existsSync(join(cwd, 'ran')),
    ),
    before: (home) => rmSync(join(home, 'work/ran'), { force: true }),
    contestants: allCandidates,
  }),
  tty: () => ({ ...createRenderWorkload(generateMarkdown(100)), contestants: allCandidates }),
  tls(temporaryDirectory) {
    const runOpenssl = (...args) =>
      execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...args], {
        cwd: temporaryDirectory,
        stdio: 'ignore',
      })
    runOpenssl('-subj', '/CN=authority', '-addext', 'keyUsage=keyCertSign', '-keyout', 'ca.key', '-out', 'ca')
    const extensions = ['-addext', 'subjectAltName=IP:127.0.0.1', '-addext', 'basicConstraints=CA:FALSE']
    runOpenssl('-subj', '/CN=model', '-CA', 'ca', '-CAkey', 'ca.key', ...extensions, '-keyout', 'key', '-out', 'cert')
    const [key, cert] = ['key', 'cert'].map((name) => readFileSync(join(temporaryDirectory, name)))
    const env = { NODE_EXTRA_CA_CERTS: join(temporaryDirectory, 'ca'), SSL_CERT_FILE: join(temporaryDirectory, 'ca') }
    return {
      ...createReadWorkload(temporaryDirectory, 30),
      tls: { key, cert, roundTrip: 50 },
      env,
      runs: 3,
      contestants: allCandidates,
    }
  },
  each: () => ({
    ...createRowWorkload(2000, 50),
    runs: 3,
    contestants: [
      ...[chat, ...otherBuilds].map((build) => ({ ...build, args: ['--each', '-j', '32'] })),
      ...peers
        .slice(0, 1)
        .map((peer) => ({ ...peer, name: `xargs ${peer.name}`, wrapper: ['xargs', '-P', '32', '-n', '1'] })),
    ],
  }),

  startup: () => ({
    ...createAnswerWorkload(),
    contestants: [
      nodeBaseline,
      chat,
      jsonCandidate,
      libraryCandidate,
      ...['anthropic', 'responses'].map((api) =>
        createVariant(api, { ...createAnswerWorkload(undefined, api), env: { CHAT_API: api } }),
      ),
      createVariant('terminal', createRenderWorkload('Done1x')),
      createVariant('prompt appears', {
        tty: true,
        words: [],
        stopAt: '›',
        check: ({ stdout }) => stdout.includes('›'),
      }),
      createVariant('30 tools, 100 skills, 5 servers', { prepare: installExtensions, before: installExtensions }),
      createVariant('cold cache', { before: (home) => rmSync(join(home, '.cache'), { recursive: true, force: true }) }),
    ],
  }),
  protocols: () => ({
    ...createAnswerWorkload(generateWords(100_000)),
    contestants: [
      chat,
      jsonCandidate,
      libraryCandidate,
      ...['anthropic', 'responses'].map((api) =>
        createVariant(api, { ...createAnswerWorkload(generateWords(100_000), api), env: { CHAT_API: api } }),
      ),
    ],
  }),
  continue: () => ({
    ...createAnswerWorkload(),
    contestants: [
      chat,
      createResumeVariant('1 turn', 0),
      createResumeVariant('among 10,000', 0, 10_000),
      createResumeVariant('1,000 turns, 5 MB', 1000),
      createResumeVariant('10,000 turns, 50 MB', 10_000),
    ],
  }),
  journal(temporaryDirectory) {
    const readWorkload = createReadWorkload(temporaryDirectory, 200)
    const checkResult = (run) => {
      const largestJournalBytes = Math.max(
        ...readdirSync(getSessionsDirectory(run.home)).map(
          (name) => statSync(join(getSessionsDirectory(run.home), name)).size,
        ),
      )
      console.log(`  journal: ${(largestJournalBytes / run.last.length).toFixed(2)} times the final request`)
      return readWorkload.check(run)
    }
    return { ...readWorkload, check: checkResult, runs: 1, contestants: [chat] }
  },
  drawing: () => ({
    contestants: [
      ['Markdown, 60 KB', generateMarkdown(100)],
      ['Markdown, 600 KB', generateMarkdown(1000)],
      ['code, 60 KB', generateCodeBlock(1200)],
      ['code, 600 KB', generateCodeBlock(12_000)],
      ['table, 60 KB', generateTable(1200)],
      ['table, 600 KB', generateTable(12_000)],
    ].map(([name, text]) => createVariant(name, createRenderWorkload(text))),
  }),
}

/** These workloads take minutes or gigabytes of disk space, and run only when explicitly selected. */
export const heavyWorkloads = {
  rows(temporaryDirectory) {
    const generateLine = (index) => `${index},"Ticket ${index}, about the log-in page",open,2027-01-01\n`
    const [lineFeed, csvFeed] = ['', 'id,text,state,day\n'].map((header, index) => {
      writeFixtureFile(join(temporaryDirectory, `${index}`), header + createArray(100_000, generateLine).join(''))
      return `cat ${join(temporaryDirectory, `${index}`)}`
    })
    const matchReply = { text: JSON.stringify({ reason: 'Stated.', verdict: 'YES' }), pieces: 100 }
    const eachArgs = ['--each', '-j', '32']
    return {
      runs: 1,
      timeout: 600,
      contestants: [
        createVariant('100,000 lines', { ...createRowWorkload(100_000), feed: lineFeed, args: eachArgs }),
        createVariant('100,000 CSV records', {
          ...createRowWorkload(100_000),
          feed: csvFeed,
          args: [...eachArgs, '--by', 'csv'],
        }),
        createVariant('100,000 lines with --grep', {
          feed: lineFeed,
          args: ['--grep', '-j', '32'],
          reply: () => matchReply,
          check: ({ stdout, count }) => count === 100_000 && stdout.match(/Ticket/g).length === count,
        }),
        createVariant('10,000 lines', { ...createRowWorkload(10_000), args: eachArgs }),
      ],
    }
  },
  units(temporaryDirectory) {
    const reply = { text: 'label' }
    const job = { reply: () => reply, check: (run) => run.stdout.match(/"output":"label"/g).length === run.count }
    for (let index = 0; index < 10_000; index++)
      writeFixtureFile(join(temporaryDirectory, `files/${index}.md`), generateMarkdown(2))
    writeFixtureFile(join(temporaryDirectory, 'text'), generateMarkdown(17_000))
    const createUnitVariant = (unit, name, feed) =>
      createVariant(name, { ...job, feed, args: ['--each', '-j', '32', '--by', unit] })
    return {
      cwd: temporaryDirectory,
      runs: 1,
      contestants: [
        createUnitVariant('file', '1,000 files', 'find files -type f | head -1000'),
        createUnitVariant('file', '10,000 files', 'find files -type f'),
        createUnitVariant('chunk', '10 MB in chunks', 'cat text'),
        createUnitVariant('chunk', '100 MB in chunks', 'cat text text text text text text text text text text'),
      ],
    }
  },
  undo(temporaryDirectory) {
    const [smallRepository, largeRepository] = [1000, 50_000].map((fileCount) =>
      createRepository(join(temporaryDirectory, `${fileCount}`), fileCount),
    )
    return {
      runs: 3,
      contestants: [
        createVariant('20 commands, no repository', createCommandWorkload(20)),
        createVariant('among 1,000 files', { ...createCommandWorkload(20), cwd: smallRepository }),
        createVariant('among 50,000 files', { ...createCommandWorkload(20), cwd: largeRepository }),
        createVariant('1 command among 50,000', { ...createCommandWorkload(1), cwd: largeRepository }),
      ],
    }
  },
  interfaces(temporaryDirectory) {
    const cwd = createRepository(join(temporaryDirectory, 'project'), 1000)
    const createWriteReply = (index) =>
      createToolCallReply('write', { path: `new${index}.ts`, content: createArray(200, generateCodeLine).join('') })
    const prepareRun = () => execFileSync('git', ['clean', '-fq'], { cwd })
    return {
      runs: 3,
      contestants: [
        ...createInterfaceVariants('20 sandboxed writes', {
          ...createCommandWorkload(20, 'sandbox', { write: true }),
          cwd,
          before: prepareRun,
        }),
        ...createInterfaceVariants('20 unasked edits', {
          ...createToolLoopWorkload(20, createWriteReply, ({ last }) => last.includes('new19.ts')),
          cwd,
          before: prepareRun,
        }),
      ],
    }
  },
  large(temporaryDirectory) {
    writeLargeLog(temporaryDirectory)
    const removeStateDirectory = (home) => rmSync(join(home, '.local'), { recursive: true, force: true })
    return {
      cwd: temporaryDirectory,
      runs: 1,
      before: removeStateDirectory,
      contestants: [
        createVariant(
          'read the end of 1 GB',
          createSingleCallWorkload('read', { path: 'big.log', offset: 1024 * 16_384 + 1 }, 'the needle'),
        ),
        createVariant(
          'grep 1 GB',
          createSingleCallWorkload('grep', { pattern: 'nee.le', path: 'big.log' }, 'the needle'),
        ),
        createVariant('1 GB on stdin', {
          ...createAnswerWorkload(),
          feed: 'cat big.log',
          check: ({ last }) => last.includes('the needle'),
        }),
        createVariant('yes | chat', {
          feed: 'yes',
          exit: 2,
          check: ({ stderr }) => stderr.includes('input limit of 2 GB'),
        }),
        createVariant(
          'yes as a command, 3 s',
          createSingleCallWorkload('bash', { command: 'yes', timeout: 3 }, 'Timed out'),
        ),
      ],
    }
  },
}
