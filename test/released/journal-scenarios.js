// Together these scenarios store every event type and every field of the journal.
// `setUp` creates the inputs, `write` stores the files, and `read` asserts their effect once they are restored.
import assert from 'node:assert/strict'
import { existsSync, globSync, mkdirSync, utimesSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { createHttpErrorReply, createToolCallReply, waitUntil } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { PNG } from '../support/samples.js'
import { KEYS } from '../support/terminal.js'
import { runChat } from './stored-files.js'

const SESSION = ['-s', 'sample']
/** A fixed system prompt keeps the date and the platform out of the fixtures. */
const NEW_SESSION = [...SESSION, '--system', 'Be brief.']
const USAGE = { input: 1000, output: 50, cached: 200, cacheWrite: 100 }

const runSession = (fixture, args, options) => runChat(fixture, [...SESSION, ...args], options)
const startSession = (fixture, args, options) => runChat(fixture, [...NEW_SESSION, ...args], options)
const getState = async (fixture) => JSON.parse(await runSession(fixture, ['/state']))
const getLastBody = (fixture) => fixture.requests.at(-1).body
const createCalls = (...calls) => ({ calls: calls.map(([name, args]) => ({ name, args })) })
const createBadRequest = (message) => createHttpErrorReply(400, { type: 'invalid_request_error', message })

/** Sets the replies to the next requests. The last reply repeats. */
function setReplies(fixture, ...replies) {
  const firstIndex = fixture.requests.length
  fixture.provider.script = (_, index) => replies[index - firstIndex] ?? replies.at(-1)
}

/** Selects `model`, and points the profile of its provider at the mock. */
function useProfile(fixture, model, fields) {
  const profile = { baseURL: fixture.provider.url, apiKey: 'key-0123456789', ...fields }
  fixture.configure('config.yaml', { profiles: { [model.split('/')[0]]: profile } })
  Object.assign(fixture.env, { CHAT_BASE_URL: '', CHAT_MODEL: model })
}

/** The commit has fixed dates, so its hash is the same in every run. */
function createRepository(fixture) {
  Object.assign(fixture.env, { GIT_AUTHOR_DATE: '2020-01-01T00:00:00Z', GIT_COMMITTER_DATE: '2020-01-01T00:00:00Z' })
  commitFiles(fixture, { 'clean.txt': 'committed\n', 'dirty.txt': 'committed\n', '.gitignore': 'ignored.txt\n' })
  fixture.write('dirty.txt', 'uncommitted\n')
  fixture.write('ignored.txt', 'ignored\n')
}

const requestSettingScenarios = [
  {
    name: 'journal-withheld',
    setUp: (fixture) => useProfile(fixture, 'work/mock', { tools: ['glob', 'write'] }),
    write: (fixture) => startSession(fixture, ['hi']),
    async read(fixture) {
      await runSession(fixture, ['--yes', 'again'])
      assert.deepEqual(fixture.getToolNames(), ['glob', 'write'])
    },
  },
  {
    name: 'journal-unlisted',
    setUp(fixture) {
      fixture.configure('tools/finder.js', `export default { description: 'Finds', readOnly: true, run: () => '' }`)
      fixture.configure(
        'tools/hidden.js',
        `export default { description: 'Hidden', readOnly: true, reachedThrough: ['finder'], run: () => 'called' }`,
      )
    },
    write: (fixture) => startSession(fixture, ['-t', 'finder,hid*', 'hi']),
    async read(fixture) {
      setReplies(fixture, createToolCallReply('hidden'), 'ok')
      await runSession(fixture, ['again'])
      assert.deepEqual([fixture.getToolNames(), fixture.getToolResults()], [['finder'], ['called']])
    },
  },
  {
    name: 'journal-tools-rejected',
    async write(fixture) {
      setReplies(fixture, createBadRequest('mock does not support tools'), 'ok')
      await startSession(fixture, ['-t', 'glob', 'hi'])
    },
    async read(fixture) {
      await runSession(fixture, ['-m', 'other', 'again'])
      assert.deepEqual(fixture.getToolNames(), ['glob'])
    },
  },
  {
    name: 'journal-turn-read-only',
    async write(fixture) {
      setReplies(fixture, '```sh\nls\n```')
      await startSession(fixture, ['-t', 'glob,write', '--cmd', 'list files'])
    },
    async read(fixture) {
      await runSession(fixture, ['again'])
      assert.deepEqual(fixture.getToolNames(), ['glob', 'write'])
    },
  },
  {
    name: 'journal-filter',
    setUp: (fixture) => useProfile(fixture, 'work/mock', { tools: ['glob'], filterTools: ['grep'] }),
    write: (fixture) => startSession(fixture, ['summarize'], { input: 'piped text' }),
    async read(fixture) {
      await runSession(fixture, ['/reload'])
      assert.deepEqual(
        (await getState(fixture)).tools.map((tool) => tool.function.name),
        ['grep'],
      )
    },
  },
  {
    name: 'journal-turn-format',
    async write(fixture) {
      setReplies(fixture, 'not JSON', { text: 'incomplete', cut: 2, hang: true })
      const format = 'response_format={"type":"json_object"}'
      const running = fixture.start([...NEW_SESSION, '-t', 'none', '--set', format, '--schema', 'name', 'who'])
      // Only a crash leaves the turn's format in the state.
      await waitUntil(() => fixture.requests.length === 2)
      running.child.kill('SIGKILL')
      await running.done
    },
    async read(fixture) {
      assert.equal((await getState(fixture)).response_format.type, 'json_schema')
      await runSession(fixture, ['again'])
      assert.deepEqual(getLastBody(fixture).response_format, { type: 'json_object' })
    },
  },
  {
    name: 'journal-anthropic',
    setUp: (fixture) =>
      useProfile(fixture, 'anthropic/mock', { price: { input: 1, output: 2 }, contextWindow: 100_000 }),
    async write(fixture) {
      const rejection = createBadRequest('max_tokens: 32000 > 4096, which is the maximum allowed number of tokens')
      const paused = [
        { type: 'message_start', message: { usage: { input_tokens: 10 } } },
        { type: 'content_block_start', index: 0, content_block: { type: 'text', text: 'searching' } },
        { type: 'content_block_stop', index: 0 },
        { type: 'message_delta', delta: { stop_reason: 'pause_turn' }, usage: { output_tokens: 1 } },
        { type: 'message_stop' },
      ]
      setReplies(fixture, rejection, { events: paused }, { text: 'ok', usage: USAGE })
      await startSession(fixture, ['-t', 'none', 'hi'])
    },
    async read(fixture) {
      const stored = await getState(fixture)
      assert.deepEqual([stored.max_tokens, stored.system[0].cache_control], [4096, { type: 'ephemeral' }])
      await runSession(fixture, ['-m', 'anthropic/other', '--set', 'cache_control=', 'again'])
      assert.ok(getLastBody(fixture).max_tokens > 4096)
      assert.doesNotMatch(fixture.requests[0].raw, /cache_control/)
    },
  },
  {
    name: 'journal-fallback',
    setUp: (fixture) => useProfile(fixture, 'openai/mock'),
    async write(fixture) {
      setReplies(fixture, createHttpErrorReply(404, { message: 'Not found' }), 'ok')
      await startSession(fixture, ['-t', 'none', 'hi'])
    },
    async read(fixture) {
      await runSession(fixture, ['-m', 'openai/other', 'again'])
      assert.deepEqual(
        fixture.requests.map(({ api }) => api),
        ['chat'],
      )
    },
  },
  {
    name: 'journal-cache-id',
    setUp: (fixture) => useProfile(fixture, 'mistral/mock'),
    write: (fixture) => startSession(fixture, ['-t', 'none', 'hi']),
    async read(fixture) {
      const { cacheId } = fixture.readJournal('sample').find(({ type }) => type === 'set').profile
      await runSession(fixture, ['again'])
      assert.match(cacheId, /\w+/)
      assert.equal(fixture.requests[0].headers['x-affinity'], cacheId)
    },
  },
  {
    name: 'journal-flags',
    setUp: (fixture) => fixture.configure('agents/reviewer.md', '---\ndescription: Reviews\n---\nReview.\n'),
    write: (fixture) =>
      startSession(fixture, ['-a', 'reviewer', '--think', 'low', '-t', 'glob,write', '--read-only', 'hi']),
    async read(fixture) {
      await runSession(fixture, ['/reload'])
      await runSession(fixture, ['-m', 'other', 'again'])
      const { messages, reasoning_effort } = getLastBody(fixture)
      assert.match(messages[0].content, /^Be brief\.\n\nRead-only mode is on[^\n]*$/)
      assert.deepEqual([reasoning_effort, fixture.getToolNames()], ['low', ['glob']])
    },
  },
]

const eventScenarios = [
  {
    name: 'journal-history',
    async write(fixture) {
      setReplies(fixture, { text: `first answer ${'word '.repeat(400)}`, usage: USAGE })
      await startSession(fixture, ['-t', 'none', 'first question'])
      setReplies(fixture, 'short answer')
      const steps = [['-m', 'other', 'second question'], ['/retry'], ['third question'], ['/undo'], ['/compact']]
      for (const args of [...steps, ['/fork', '1', 'branch'], ['/clear'], ['/undo']]) await runSession(fixture, args)
      await runSession(fixture, ['--set', 'top_p=0.5', 'fourth question'])
      await runSession(fixture, ['/state', '-'], {
        input: JSON.stringify({ ...(await getState(fixture)), temperature: 0 }),
      })
      setReplies(fixture, { text: 'declined', finish: 'refusal' }, { text: 'truncated', finish: 'length' })
      for (const prompt of ['fifth question', 'sixth question']) await runSession(fixture, [prompt], { exitCode: 4 })
    },
    async read(fixture) {
      await runChat(fixture, ['/continue'])
      const { model, top_p, temperature, messages } = getLastBody(fixture)
      assert.deepEqual([model, top_p, temperature, messages.at(-2).content], ['other', 0.5, 0, 'truncated'])
      assert.match(fixture.requests[0].raw, /second question.*fourth question.*sixth question/)
      assert.doesNotMatch(fixture.requests[0].raw, /first answer|third question|declined/)
      assert.match(await runChat(fixture, ['-s', 'branch', '/state']), /first answer/)
      assert.match(await runChat(fixture, ['/sessions']), /first question/)
    },
  },
  {
    name: 'journal-tool-calls',
    addedKeys: /\/copies\/|\.placeholders/,
    setUp(fixture) {
      useProfile(fixture, 'work/mock', { price: { input: 1, output: 2 }, contextWindow: 100_000 })
      fixture.write('notes.txt', 'old\n')
      fixture.write('image.png', PNG)
      fixture.configure('skills/style/SKILL.md', '---\nname: style\ndescription: A style\n---\nUse tabs.\n')
      fixture.configure(
        'tools/probe.js',
        `export default { description: 'Logs', run(_, context) { context.log('log line'); return 'ok' } }`,
      )
    },
    async write(fixture) {
      const steps = [{ title: 'Edit notes', status: 'done', evidence: 'the diff' }]
      const firstRound = createCalls(
        ['read', { path: 'notes.txt' }],
        ['read', { path: 'image.png' }],
        ['plan', { steps }],
        ['skill', { name: 'style' }],
        ['probe', { value: 'key-0123456789' }],
        ['probe', '{"unterminated'],
      )
      const secondRound = createCalls(
        ['edit', { path: 'notes.txt', old: 'old', new: 'new' }],
        ['write', { path: 'created.txt', content: 'created\n' }],
      )
      setReplies(fixture, ...[firstRound, secondRound, { text: 'done' }].map((reply) => ({ ...reply, usage: USAGE })))
      await startSession(fixture, [
        '--yes',
        '-t',
        'read,plan,skill,probe,edit,write',
        '-f',
        'image.png',
        'edit the notes',
      ])
      for (const command of ['/clear', '/undo']) await runSession(fixture, [command])
    },
    async read(fixture) {
      assert.match(await runSession(fixture, ['/logs']), /log line/)
      assert.match(await runSession(fixture, ['/diff']), /^-old\n\+new$/m)
      setReplies(fixture, createCalls(['plan', {}], ['write', { path: 'created.txt', content: 'replaced\n' }]), 'ok')
      await runSession(fixture, ['--yes', 'again'])
      assert.ok(fixture.requests[0].raw.includes(`data:image/png;base64,${PNG.toString('base64')}`))
      assert.match(fixture.getToolResults().at(-2), /Edit notes/)
      assert.equal(fixture.read('created.txt'), 'replaced\n')
      for (const _ of ['new turn', 'stored turn']) await runSession(fixture, ['/undo'])
      assert.deepEqual([fixture.read('notes.txt'), existsSync(join(fixture.cwd, 'created.txt'))], ['old\n', false])
    },
  },
  {
    name: 'journal-rejected-image',
    setUp: (fixture) => fixture.write('image.png', PNG),
    async write(fixture) {
      setReplies(
        fixture,
        createToolCallReply('read', { path: 'image.png' }),
        createBadRequest('Images are not supported'),
        'ok',
      )
      await startSession(fixture, ['-t', 'read', 'look'])
      await runSession(fixture, ['/tools', 'read,gl*'])
      fixture.configure('tools/glow.js', `export default { description: 'Added later', readOnly: true, run: () => '' }`)
      await runSession(fixture, ['/reload'])
    },
    async read(fixture) {
      await runSession(fixture, ['again'])
      assert.deepEqual(
        [fixture.requests[0].raw.includes('base64'), fixture.getToolNames()],
        [false, ['glob', 'read', 'glow']],
      )
    },
  },
  {
    name: 'journal-spilled-input',
    setUp(fixture) {
      useProfile(fixture, 'work/mock', { contextWindow: 4000 })
      fixture.configure(
        'tools/input.js',
        `import { readFileSync } from 'node:fs'
        const run = (_, context) => readFileSync(context.pipedInput(), 'utf8').slice(-9)
        export default { description: 'Reads stdin', readOnly: true, readsFiles: true, run }`,
      )
    },
    async write(fixture) {
      await startSession(fixture, ['-t', 'input', 'count'], { input: `${'word '.repeat(4000)}last word` })
      await runChat(fixture, ['-s', 'inline', '--system', 'Be brief.', '-t', 'input', 'count'], { input: 'two words' })
    },
    async read(fixture) {
      for (const [session, expected] of Object.entries({ sample: 'last word', inline: 'two words' })) {
        setReplies(fixture, createToolCallReply('input'), 'ok')
        await runChat(fixture, ['-s', session, 'again'])
        assert.deepEqual(fixture.getToolResults(), [expected])
      }
    },
  },
  {
    name: 'journal-subagent',
    addedKeys: /tool\.end\.isCommand/,
    async write(fixture) {
      setReplies(
        fixture,
        createToolCallReply('subagent', { prompt: 'child task' }),
        createToolCallReply('bash', { command: 'true' }),
        'child answer',
        'ok',
      )
      await startSession(fixture, ['--yes', '-t', 'subagent,bash', 'delegate'])
    },
    async read(fixture) {
      const { session } = fixture.readJournal('sample').find(({ type }) => type === 'child')
      setReplies(fixture, createToolCallReply('subagent', { session, prompt: 'more' }), 'ok')
      await runSession(fixture, ['--yes', 'again'])
      assert.match(fixture.requests[1].raw, /child task.*child answer.*more/)
      await runChat(fixture, ['--yes', '/delete', 'sample'])
      assert.deepEqual(fixture.listSessions(), [])
    },
  },
  {
    name: 'journal-approvals',
    addedKeys: /tool\.end\.isCommand/,
    async write(fixture) {
      const createTouchCall = (name) => createToolCallReply('bash', { command: `touch ${name}` })
      const steered = Promise.withResolvers()
      const replies = ['once', 'always', 'declined'].map(createTouchCall)
      setReplies(fixture, ...replies, { ...createTouchCall('always'), after: steered.promise }, 'final answer')
      const terminal = await fixture.terminal([...NEW_SESSION, '-t', 'bash,write'])
      await terminal.waitFor('›')
      terminal.type('start\r')
      const answers = { once: KEYS.enter, always: KEYS.down + KEYS.enter, declined: KEYS.down.repeat(2) + KEYS.enter }
      for (const [name, answer] of Object.entries(answers)) {
        await terminal.waitFor(new RegExp(`touch ${name}.*● Yes`, 's'))
        terminal.type(answer)
      }
      await waitUntil(() => {
        // Submits an empty reason for the denial.
        terminal.type(KEYS.enter)
        return fixture.requests.length === 4
      })
      terminal.type('steering message')
      await terminal.waitFor('› steering message')
      terminal.type(KEYS.enter)
      await terminal.waitFor(/(?<!› )steering message/)
      steered.resolve()
      await terminal.waitFor(/final answer.*›$/s)
      terminal.type('/exit\r')
      await terminal.done
      for (const args of [['/allow', 'bash(touch allowed)'], ['/auto']]) await runSession(fixture, args)
      setReplies(fixture, createTouchCall('pending'))
      await runSession(fixture, ['again'], { exitCode: 5 })
    },
    async read(fixture) {
      await runSession(fixture, ['--yes', '/continue'])
      assert.ok(existsSync(join(fixture.cwd, 'pending')))
      const approved = createCalls(
        ['bash', { command: 'touch always' }],
        ['bash', { command: 'touch allowed' }],
        ['write', { path: 'auto.txt', content: '' }],
      )
      setReplies(fixture, approved, 'ok')
      await runSession(fixture, ['again'])
      assert.ok(['allowed', 'auto.txt'].every((name) => existsSync(join(fixture.cwd, name))))
      setReplies(fixture, createToolCallReply('bash', { command: 'touch once' }))
      await runSession(fixture, ['again'], { exitCode: 5 })
    },
  },
  {
    name: 'journal-command-changes',
    addedKeys: /\/copies\/|files\.end\.movedHead$|tool\.end\.(seen|isCommand)/,
    removedKeys: /\/blobs\/|files\.end\.(unknown|changes\.(obstacle|within))$/,
    setUp: createRepository,
    async write(fixture) {
      const commands = [
        'git commit -q --allow-empty -m Next',
        'echo changed | tee clean.txt dirty.txt; git add clean.txt; mkdir new; echo new > new/file; mv ignored.txt moved',
      ]
      setReplies(fixture, ...commands.map((command) => createToolCallReply('bash', { command })), 'ok')
      await startSession(fixture, ['--yes', '-t', 'bash', 'change files'])
    },
    async read(fixture) {
      await fixture.run([...SESSION, '--yes', '/undo'])
      assert.deepEqual(['clean.txt', 'dirty.txt', 'moved'].map(fixture.read), [
        'committed\n',
        'uncommitted\n',
        'ignored\n',
      ])
      assert.equal(existsSync(join(fixture.cwd, 'new')), false)
    },
  },
  {
    name: 'snapshot',
    addedKeys: /\/(pack|listings)$|\.json: \.(version = 2|key|listingBytes|alternates|changeLog)$/,
    removedKeys: /\/git\/|\/<64 hex>$|\.json: \.(version = 1$|head|dirty|unwatched)/,
    setUp: createRepository,
    async write(fixture) {
      setReplies(
        fixture,
        createToolCallReply('bash', {
          command: 'echo changed | tee clean.txt > dirty.txt; touch ../changed; sleep 30',
        }),
      )
      const running = fixture.start([...NEW_SESSION, '--yes', '-t', 'bash', 'change files'])
      await waitUntil(() => existsSync(join(fixture.home, 'changed')))
      running.child.kill('SIGKILL')
      await running.done
    },
    async read(fixture) {
      // The modification time of a snapshot is the time of the crash, which must follow the changes.
      const [snapshot] = globSync(join(fixture.state, 'undo/**/*.json'))
      utimesSync(snapshot, new Date(), new Date())
      // A capture has no empty directories, and git requires this one.
      mkdirSync(join(dirname(snapshot), 'git/refs'))
      assert.equal(fixture.read('dirty.txt'), 'changed\n')
      await runSession(fixture, ['--yes', '/undo'])
      assert.deepEqual(['clean.txt', 'dirty.txt'].map(fixture.read), ['committed\n', 'uncommitted\n'])
    },
  },
  {
    name: 'each-rows',
    addedKeys: /: job\.|: row\.source$|: tool\.start\./,
    setUp(fixture) {
      fixture.write('guide.txt', 'Use upper case.\n')
      // A row's key includes the hash of the request, so the tool's description must not change.
      fixture.configure('tools/store.js', `export default { description: 'Stores', run: () => 'stored' }`)
    },
    async write(fixture) {
      setReplies(fixture, 'ONE', createToolCallReply('store'), createBadRequest('Rejected'))
      await runRows(fixture, 'one\ntwo\n')
    },
    async read(fixture) {
      setReplies(fixture, 'THREE')
      const { stdout } = await runRows(fixture, 'one\ntwo\nthree\n')
      // The second row started a call with side effects, so it must not run again.
      assert.deepEqual([stdout.match(/ONE|THREE/g), fixture.requests.length], [['ONE', 'THREE'], 1])
    },
  },
]

function runRows(fixture, input) {
  const flags = ['--each', '-j', '1', '--yes', '-t', 'store', '-f', 'guide.txt']
  return fixture.run([...NEW_SESSION, ...flags, 'convert'], { input })
}

export const journalScenarios = [...requestSettingScenarios, ...eventScenarios]
