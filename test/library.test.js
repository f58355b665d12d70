import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import test from 'node:test'
import { promisify } from 'node:util'
import * as fc from 'fast-check'
import { addBatchApi } from './support/batch-api.js'
import { createFixture, createToolCallReply, PROTOCOLS, projectRoot } from './support/fixture.js'
import { createRowScript } from './support/rows.js'

/** The library reads its directory paths from the environment at load time. */
function loadLibrary(fixture) {
  for (const name of Object.keys(process.env).filter((key) => /^(XDG|CHAT)_/.test(key))) delete process.env[name]
  Object.assign(process.env, fixture.env)
  process.chdir(fixture.cwd)
  const require = createRequire(import.meta.url)
  for (const path of Object.keys(require.cache))
    if (path.startsWith(join(projectRoot, 'dist/'))) delete require.cache[path]
  return require('pipechat')
}

test('open, send, events, state, pause, continue, fork and replay', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'a', content: 'x' }),
    'written',
    'forked',
  ])
  const { open, Failure } = loadLibrary(fixture)
  const approvals = []
  const approveCall = async ({ tool }) => ({ decision: approvals.push(tool) && 'yes' })
  const chat = await open({ session: 'mine', user: { approve: approveCall } })
  const unsubscribe = chat.events((event) => event.type === 'request' && chat.pause())
  await assert.rejects(chat.send('go'), (error) => error instanceof Failure && error.kind === 'paused')
  unsubscribe()
  assert.equal((await chat.continue()).text, 'written')
  assert.deepEqual([approvals, fixture.read('a')], [['write'], 'x'])
  await assert.rejects(open({ session: 'mine' }), /already open/)
  assert.deepEqual(JSON.parse(JSON.stringify(chat.replay())), fixture.readJournal('mine'))

  await assert.rejects(chat.send(' '), /empty/)
  chat.close()
  await assert.rejects(chat.send('late'), /closed/)

  const fork = await chat.fork(0)
  fork.state = { ...fork.state, seed: 1 }
  await fork.send('other')
  assert.deepEqual(
    [fixture.requests[2].body.seed, fixture.requests[2].body.messages.length, chat.state.seed],
    [1, 2, undefined],
  )
})

test('the examples run', async (t) => {
  const fixture = await createFixture(t, ['an answer'])
  for (const example of ['stream.mjs', 'branches.mjs']) {
    const { stdout } = await promisify(execFile)(process.execPath, [join(projectRoot, 'examples', example)], {
      env: fixture.env,
      cwd: fixture.cwd,
    })
    assert.match(stdout, /an answer/)
  }
})

test('the replayed journal equals the request body, across edits, forks, undo and compaction', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', {
    profiles: Object.fromEntries(PROTOCOLS.map((api) => [api, { api, baseURL: fixture.provider.url, model: 'm' }])),
  })
  const { open } = loadLibrary(fixture)
  let name
  const loadJournalState = async () => (await open({ session: name, save: false })).state
  const mismatches = []
  fixture.provider.script = async ({ raw, body }) => {
    if (raw.includes('<transcript>')) return 'summary'
    if (JSON.stringify(await loadJournalState()) !== raw) mismatches.push(raw)
    return /use a tool/.test(JSON.stringify((body.input ?? body.messages).at(-1)))
      ? { reasoning: 'hm', ...createToolCallReply('glob', { pattern: '*' }) }
      : 'ok'
  }
  const sendPrompt = async (text) => {
    const chat = await open({ session: name })
    await chat.send(text).finally(() => chat.close())
  }
  const runSlashCommand = (...args) => fixture.run(['-s', name, ...args])
  const actions = {
    ask: () => sendPrompt('plain é'),
    tool: () => sendPrompt('use a tool'),
    undo: () => runSlashCommand('/undo'),
    retry: () => runSlashCommand('/retry'),
    compact: () => runSlashCommand('/compact'),
    model: (randomValue) => runSlashCommand('/model', PROTOCOLS[randomValue % 3]),
    async fork(randomValue) {
      if ((await runSlashCommand('/fork', `@${2 + randomValue}`, `${name}f`)).code === 0) name += 'f'
    },
    async edit(randomValue) {
      const chat = await open({ session: name })
      const { state } = chat
      const messages = state.input ?? state.messages
      messages.splice(randomValue % messages.length, 1)
      chat.state = { ...state, seed: randomValue }
      chat.close()
    },
  }
  const steps = fc.array(fc.tuple(fc.constantFrom(...Object.keys(actions)), fc.nat(12)), {
    minLength: 5,
    maxLength: 10,
  })
  await fc.assert(
    fc.property(steps, async (generatedSteps) => {
      rmSync(fixture.state, { recursive: true, force: true })
      name = 'a'
      await actions.tool()
      for (const [action, randomValue] of generatedSteps) await actions[action](randomValue)
      await actions.ask()
      assert.deepEqual([mismatches, fixture.requests.flatMap(({ fault }) => fault ?? [])], [[], []])
    }),
    { seed: 2027, numRuns: 12, endOnFailure: true },
  )
})

test('undo, retry, compact and clear', async (t) => {
  const longAnswer = 'A long answer. '.repeat(100)
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'a', content: 'x' }),
    'written',
    'first',
    longAnswer,
    'last',
    'summary',
  ])
  const chat = await loadLibrary(fixture).open({ yes: true })
  const getMessageTexts = () => chat.state.messages.slice(1).map(({ content }) => content)
  await chat.send('write a')
  assert.deepEqual(chat.undo().files, [{ path: join(fixture.cwd, 'a'), outcome: 'removed' }])
  assert.deepEqual([getMessageTexts(), await chat.compact()], [[], false])

  await chat.send('one')
  assert.equal((await chat.retry()).text, longAnswer)
  const pendingTurn = chat.send('two')
  assert.throws(() => chat.undo(), /still running/)
  await pendingTurn
  assert.deepEqual(getMessageTexts(), ['one', longAnswer, 'two', 'last'])

  assert.equal(await chat.compact({ focus: 'numbers' }), true)
  assert.match(fixture.requests.at(-1).raw, /Focus on: numbers/)
  assert.match(getMessageTexts()[0], /summary$/)
  await chat.clear()
  assert.deepEqual([getMessageTexts(), chat.undo().wasClear, getMessageTexts().at(-1)], [[], true, 'last'])
  chat.close()
})

test('an argument that a call would ignore or misinterpret is rejected', async (t) => {
  const fixture = await createFixture(t)
  const { open } = loadLibrary(fixture)
  const chat = await open({ model: undefined, save: false })
  const sendAttachment = (attachment) => chat.send({ text: 'hi', attachments: [attachment] })
  for (const [call, message] of [
    [() => open({ readonly: true }), /^open\(\): unknown key options\.readonly\. Did you mean readOnly\?$/],
    [() => open({ yes: 'false' }), /options\.yes must be true or false, but is "false"/],
    [() => open({ tools: 'read' }), /options\.tools must be an array of strings/],
    [() => open({ maxCost: Number.NaN }), /options\.maxCost must be a non-negative number, but is NaN/],
    [() => open({ user: { aprove() {} } }), /options\.user\.approve is required/],
    [() => open('review'), /options must be an object/],
    [() => sendAttachment({ name: 'a', text: 'A' }), /attachments\[0\]\.bytes is required/],
    [() => sendAttachment({ name: 'a', bytes: Buffer.from('A') }), /must be the size in bytes, but is a Buffer/],
    [() => sendAttachment({ name: 'a', bytes: 1 }), /exactly one of text, media and path/],
    [() => sendAttachment({ name: 'a', bytes: 0, text: 'A' }), /bytes is 0/],
    [() => chat.send({ text: 'hi', files: [] }), /unknown key message\.files/],
    [() => chat.send('hi', { model: 'other' }), /unknown key options\.model/],
    [() => chat.continue({ signal: new AbortController() }), /must be an AbortSignal/],
    [() => chat.compact('numbers'), /options must be an object/],
    [() => chat.fork({ name: 'b' }), /point must be a string or an integer/],
    [async () => chat.undo({ force: true }), /unknown key options\.force/],
  ])
    await assert.rejects(call(), { kind: 'usage', message })
  assert.deepEqual(fixture.requests, [])
  await sendAttachment({ name: 'a', bytes: 1, text: 'A' })
  assert.match(fixture.requests[0].body.messages.at(-1).content, /<file name="a">\nA\n/)
})

test('each yields outputs and errors in order, stores them, and frees the conversation when the loop is left', async (t) => {
  const fixture = await createFixture(
    t,
    createRowScript((text) => String(text.length)),
  )
  const { open } = loadLibrary(fixture)
  const chat = await open({ session: 'job', workspace: fixture.cwd })
  t.after(() => chat.close())
  const shape = { instruction: 'Reply with a number.', parse: (text) => ({ length: Number(text) }) }
  const runJob = (rows) => Array.fromAsync(chat.each('count', rows, { shape, pack: 5 }))
  const outcomes = await runJob(new Set(['a', 7, 'ccc']))
  assert.deepEqual(
    outcomes.map(({ input, output, error }) => [input, output ?? error.kind]),
    [
      ['a', { length: 1 }],
      [7, 'usage'],
      ['ccc', { length: 3 }],
    ],
  )
  assert.deepEqual([(await runJob(['ccc']))[0].output, fixture.requests.length], [{ length: 3 }, 1])
  await assert.rejects(runJob('abc'), /rows has the type string/)
  for await (const _ of chat.each('count', ['a', 'b'])) break
  assert.equal((await chat.send('four')).text, '4')
})

test('each with batch submits distinct rows once, and an open batch blocks direct requests', async (t) => {
  const fixture = await createFixture(
    t,
    createRowScript((text) => text.toUpperCase()),
  )
  const api = addBatchApi(fixture.provider)
  const { open } = loadLibrary(fixture)
  const chat = await open({ session: 'job', workspace: fixture.cwd })
  t.after(() => chat.close())
  const runJob = (options) =>
    Array.fromAsync(chat.each('shout', ['a', 'b', 'a'].values(), options), (row) => row.output)
  const controller = new AbortController()
  api.isPaused = true
  api.intercept = ({ id }, handle) => {
    if (id) controller.abort()
    return handle()
  }
  await assert.rejects(runJob({ batch: true, signal: controller.signal }))
  await assert.rejects(runJob(), /1 open batch/)
  api.isPaused = false
  assert.deepEqual(await runJob({ batch: true }), ['A', 'B', 'A'])
  assert.deepEqual([api.batches.length, fixture.requests.length], [1, 2])
})

test('lists and reopens conversations, changes settings and runs commands', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'a', content: 'x' }),
    'written',
    'reviewed',
  ])
  fixture.configure('prompts/review.md', 'Review $ARGUMENTS')
  const { open, listConversations } = loadLibrary(fixture)
  process.chdir(fixture.home)
  await assert.rejects(open({ session: 'mine', create: false }), { kind: 'usage', reason: 'missing' })
  const questions = []
  const user = { approve: async (question) => ({ decision: questions.push(question) && 'yes' }) }
  const chat = await open({ session: 'mine', cwd: fixture.cwd, user })
  await chat.send('go')
  const { id } = chat.replay().find(({ type }) => type === 'tool.start')
  const diff = { path: join(fixture.cwd, 'a'), oldText: undefined, newText: 'x' }
  assert.deepEqual([questions[0].id, questions[0].diff], [id, diff])
  assert.deepEqual(
    listConversations().map(({ name, directory }) => [name, directory]),
    [['mine', fixture.cwd]],
  )

  assert.deepEqual(await chat.runCommand('/undo'), { output: 'Reverted the last turn.\nRemoved a.', answer: undefined })
  assert.equal(await chat.runCommand('plain text'), undefined)
  await chat.configure({ mode: 'read-only', model: 'other', think: 'low' })
  assert.deepEqual(chat.settings, { mode: 'read-only', model: 'custom/other', think: 'low' })
  await assert.rejects(chat.configure({ mode: 'fast' }), /Invalid mode/)
  assert.deepEqual(await chat.runCommand('/review it'), { output: '', answer: 'reviewed' })

  chat.unlock()
  assert.equal((await fixture.run(['-s', 'mine', 'from the shell'])).code, 0)
  assert.deepEqual([await chat.lock(), await chat.lock()], [true, false])
  assert.equal(chat.getTranscript().at(-2).text, 'from the shell')
  chat.close()
})

test('the library loads the slash commands on first use', async (t) => {
  const fixture = await createFixture(t)
  const script = fixture.write(
    'embed.cjs',
    `const isLoaded = () => Object.keys(require.cache).some((path) => path.includes('embedded-commands.'))
    const { open, Failure } = require(${JSON.stringify(join(projectRoot, 'dist/index.cjs'))})
    open().then(async (chat) => {
      await chat.send('go')
      const wasLoaded = isLoaded()
      const error = await chat.runCommand('/new').catch((error) => error)
      console.log(JSON.stringify([wasLoaded, isLoaded(), error instanceof Failure]))
    })`,
  )
  assert.equal((await fixture.run([script], { command: [process.execPath] })).stdout, '[false,true,true]\n')
})

test("a tool's console output goes to stderr, and the caller's to stdout", async (t) => {
  const fixture = await createFixture(t, (_, index) => (index % 2 ? 'answer' : createToolCallReply('noisy')))
  fixture.configure('helper.cjs', "module.exports = () => console.info('tool helper')")
  fixture.configure(
    'tools/noisy.ts',
    `import log from '../helper.cjs'
    console.log('tool load')
    export default { description: 'x', run(_, { progress, onExit }) {
      log()
      progress('x')
      setTimeout(() => console.log('tool timer'))
      onExit(() => console.log('tool exit'))
      return 'done'
    } }`,
  )
  const script = fixture.write(
    'embed.cjs',
    `const { log } = console
    const { open, shutDown } = require(${JSON.stringify(join(projectRoot, 'dist/index.cjs'))})
    open({ tools: ['noisy'], user: { approve: async () => console.log('approve') ?? { decision: 'yes' } } }).then(async (chat) => {
      chat.events(({ type, id }) => type === 'progress' && id && console.log('listener'))
      console.log((await chat.send('go')).text, console.log === log)
      function* rows() { yield console.log('row') ?? 'a' }
      for await (const { output } of chat.each('go', rows())) console.log(output)
      await shutDown()
    })`,
  )
  const { stdout, stderr } = await fixture.run([script], { command: [process.execPath] })
  assert.equal(stdout, 'approve\nlistener\nanswer true\nrow\napprove\nanswer\n')
  assert.deepEqual([...new Set(stderr.match(/tool \w+/g))].sort(), [
    'tool exit',
    'tool helper',
    'tool load',
    'tool timer',
  ])
})
