import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines, waitUntil } from '../support/fixture.js'

const getUserPrompts = ({ body }) => body.messages.filter(({ role }) => role === 'user').map(({ content }) => content)
const getSystemPrompt = ({ body }) => body.messages[0].content
const getToolNames = ({ body }) => (body.tools ?? []).map((tool) => tool.function.name)
const extractSessionId = (result) => result.match(/session:? "?([\w-]+)/)[1]
const createSubagentReply = (...tasks) => ({
  calls: tasks.map((task) => ({ name: 'subagent', args: typeof task === 'string' ? { prompt: task } : task })),
})
const REVIEWER_AGENT = '---\ndescription: Finds bugs\nmodel: careful\ntools: Plan, touch\n---\nYou review code.'
const TOUCH_TOOL_SOURCE = `import { appendFileSync } from 'node:fs'
export default {
  description: 'Add to a file',
  pre: ({ path }) => ({ summary: path, targets: [path] }),
  async run({ path, hang }, context) {
    await context.willChange(path)
    appendFileSync(path, 'x')
    if (hang) await new Promise((resolve) => setTimeout(resolve, 60_000))
    return 'touched'
  },
}`

/** `replies` maps each prompt to its first reply. After tool calls, the mock model answers with their results. */
async function createSubagentFixture(t, replies) {
  const fixture = await createFixture(t, (request) => {
    const { messages } = request.body
    const results = messages.slice(messages.findLastIndex(({ role }) => role !== 'tool') + 1)
    if (results.length > 0) return results.map(({ content }) => content).join('\n')
    const prompt = getUserPrompts(request).at(-1)
    const reply = replies[prompt] ?? `did ${prompt}`
    return typeof reply === 'function' ? reply() : reply
  })
  fixture.configure('tools/touch.js', TOUCH_TOOL_SOURCE)
  fixture.asked = (prompt) => fixture.requests.find((request) => getUserPrompts(request).at(-1) === prompt)
  fixture.has = (path) => existsSync(join(fixture.cwd, path))
  return fixture
}

test('-a and /agent select an agent file', async (t) => {
  const fixture = await createSubagentFixture(t, {})
  fixture.configure('agents/Reviewer.md', `\ufeff${REVIEWER_AGENT.replaceAll('\n', '\r\n')}`)
  await fixture.run(['--yes', '-a', 'reviewer', 'flag'])
  await fixture.run(['plain'])
  assert.match((await fixture.run(['/agent'])).stdout, /reviewer.*Finds bugs/)
  await fixture.run(['--yes', '/agent', 'reviewer'])
  await fixture.run(['-c', 'command'])
  for (const request of [fixture.asked('flag'), fixture.asked('command')]) {
    assert.match(getSystemPrompt(request), /^You review code\./)
    assert.deepEqual([request.body.model, getToolNames(request).sort()], ['careful', ['plan', 'touch']])
  }
  assert.doesNotMatch(getSystemPrompt(fixture.asked('plain')), /You review/)
})

test('an invalid agent is reported and fails only when selected; a project agent requires trust', async (t) => {
  const fixture = await createSubagentFixture(t, {})
  fixture.configure('agents/broken.md', '---\ndescription: Unclosed')
  fixture.write('.chat/agents/local.md', 'You are local.')
  const unrelatedRun = await fixture.run(['hi'])
  assert.deepEqual([unrelatedRun.code, unrelatedRun.stdout], [0, 'did hi\n'])
  assert.match(unrelatedRun.stderr, /agents\/broken\.md.*no closing ---/)
  for (const name of ['broken', 'local']) assert.equal((await fixture.run(['-a', name, 'hi'])).code, 2)
  await fixture.run(['--yes', '/trust'])
  assert.equal((await fixture.run(['-a', 'local', 'hi'])).code, 0)
})

test('without an agent file, a child receives only its prompt, has a journal and can be continued', async (t) => {
  const replies = { go: createSubagentReply({ prompt: 'count', agent: '', session: '' }) }
  const fixture = await createSubagentFixture(t, replies)
  const { stdout } = await fixture.run(['-s', 'main', 'go'])
  const id = extractSessionId(stdout)
  assert.equal(stdout, `[session: ${id}]\ndid count\n`)
  assert.deepEqual(getUserPrompts(fixture.asked('count')), ['count'])
  assert.equal(fixture.readJournal(id)[0].parent, 'main')

  replies.more = createSubagentReply({ prompt: 'again', session: id })
  assert.equal((await fixture.run(['-c', 'more'])).stdout, `[session: ${id}]\ndid again\n`)
  assert.deepEqual(getUserPrompts(fixture.asked('again')), ['count', 'again'])
  assert.match(
    (await fixture.run(['-s', 'stranger', 'more'])).stdout,
    /^Error: Invalid session .* Expected a child of this conversation/,
  )
})

test("a child uses its agent's settings, tags its events with its name and has separate usage", async (t) => {
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply({ prompt: 'look', agent: 'reviewer' }, { prompt: 'look', agent: 'reviwer' }, ' '),
    look: { text: 'fine', usage: { input: 700, output: 77 } },
  })
  fixture.configure('agents/reviewer.md', REVIEWER_AGENT.replace('Finds bugs', '|\n  Finds\n  bugs'))
  const events = parseJsonLines((await fixture.run(['--json', 'go'])).stdout)
  const [answer, unknownAgentResult, emptyPromptResult] = fixture.getToolResults()
  assert.match(fixture.requests[0].raw, /- reviewer: Finds bugs"/)
  assert.match(getSystemPrompt(fixture.asked('look')), /^You review code\./)
  assert.deepEqual([fixture.asked('look').body.model, getToolNames(fixture.asked('look'))], ['careful', ['plan']])
  assert.match(extractSessionId(answer), /^reviewer-/)
  assert.match(unknownAgentResult, /^Error: Agent "reviwer" not found.*reviewer/)
  assert.match(emptyPromptResult, /^Error: The prompt is empty/)
  assert.deepEqual(
    events.filter(({ type }) => type === 'turn.end').map(({ agent, usage }) => [agent, usage.input]),
    [
      [extractSessionId(answer), 700],
      [undefined, 20],
    ],
  )
  assert.match((await fixture.run(['/usage'])).stdout, /\b20\b.*\n(.*\n)*.*\b700\b/)
})

test('up to four children run concurrently, and results preserve the call order', async (t) => {
  const prompts = ['a', 'b', 'c', 'd', 'e', 'f']
  const pendingResolvers = []
  const createDeferredReply = (prompt) => () =>
    new Promise((resolve) => pendingResolvers.push(() => resolve(`did ${prompt}`)))
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply(...prompts),
    ...Object.fromEntries(prompts.map((prompt) => [prompt, createDeferredReply(prompt)])),
  })
  const chatProcess = fixture.start(['--json', 'go'])
  for (const expected of [4, 4, 4, 3, 2, 1]) {
    await waitUntil(() => pendingResolvers.length === expected)
    pendingResolvers.pop()()
  }
  let activeCount = 0
  for (const { type, agent } of parseJsonLines((await chatProcess.done).stdout)) {
    if (agent) activeCount += { request: 1, 'turn.end': -1 }[type] ?? 0
    assert.ok(activeCount <= 4)
  }
  assert.deepEqual(
    fixture.getToolResults().map((result) => result.at(-1)),
    prompts,
  )
})

test('child nesting is limited to a depth of two', async (t) => {
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply('child'),
    child: createSubagentReply('grandchild'),
    grandchild: createSubagentReply('beyond'),
  })
  assert.match((await fixture.run(['go'])).stdout, /^(\[session: .*\]\n){2}Error: /)
  assert.equal(fixture.asked('beyond'), undefined)
})

test('a child never has more permissions than its parent', async (t) => {
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply({ prompt: 'work', agent: 'reviewer' }),
    work: createToolCallReply('touch', { path: 'a' }),
  })
  fixture.configure('agents/reviewer.md', REVIEWER_AGENT)
  fixture.configure('agents/boss.md', '---\ntools: subagent\n---\nDelegate.')
  for (const flags of [['--read-only'], ['-t', 'subagent'], ['-a', 'boss']]) {
    assert.match((await fixture.run(['--yes', ...flags, 'go'])).stdout, /Error: Unknown tool touch/)
  }
  fixture.configure('config.yaml', { permissions: { deny: ['touch(a)'] } })
  assert.match((await fixture.run(['--yes', 'go'])).stdout, /Error: .*rule denies/)
  assert.ok(!fixture.has('a'))
})

test("without a terminal, a child's call waits for /continue, and /undo reverts it", async (t) => {
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply('work', 'idle'),
    work: createToolCallReply('touch', { path: 'a' }),
  })
  const stoppedRun = await fixture.run(['go'])
  assert.deepEqual([stoppedRun.code, stoppedRun.stdout, fixture.has('a')], [5, '', false])
  assert.match((await fixture.run(['--allow', 'touch', '/continue'])).stdout, /touched\n.*\ndid idle\n$/)
  assert.equal(fixture.read('a'), 'x')
  assert.equal(fixture.listSessions().length, 3)
  await fixture.run(['/undo'])
  assert.ok(!fixture.has('a'))
})

test('approval prompts are queued, each labelled with the name of its child', async (t) => {
  const fixture = await createSubagentFixture(t, {
    go: createSubagentReply({ prompt: 'one', agent: 'reviewer' }, 'two'),
    one: createToolCallReply('touch', { path: 'first.txt' }),
    two: () =>
      waitUntil(() => terminal.text().includes('first.txt')).then(() =>
        createToolCallReply('touch', { path: 'second.txt' }),
      ),
  })
  fixture.configure('agents/reviewer.md', REVIEWER_AGENT)
  const terminal = await fixture.terminal(['go'])
  await terminal.waitFor(/\[reviewer-\w+: \w+\] touch.*first\.txt.*Enter/s)
  await waitUntil(() =>
    fixture.listSessions().some((name) => fixture.read(fixture.getJournalPath(name)).includes('second.txt')),
  )
  assert.ok(!terminal.text().includes('second.txt'))
  terminal.type('\r')
  await terminal.waitFor(/\[agent-\w+: \w+\] touch.*second\.txt.*Enter/s)
  terminal.type('\r')
  assert.equal(await terminal.done, 0)
  assert.deepEqual([fixture.read('first.txt'), fixture.read('second.txt')], ['x', 'x'])
})

test('a failed child returns an error with its ID, and the parent continues', async (t) => {
  const replies = { go: createSubagentReply('work'), work: { status: 400, body: { error: { message: 'No luck' } } } }
  const fixture = await createSubagentFixture(t, replies)
  const { code, stdout } = await fixture.run(['go'])
  assert.equal(code, 0)
  assert.match(stdout, /^Error: .*No luck/)
  replies.more = createSubagentReply({ prompt: 'again', session: extractSessionId(stdout) })
  assert.match((await fixture.run(['-c', 'more'])).stdout, /did again/)
})

for (const signal of ['SIGKILL', 'SIGINT']) {
  test(`after ${signal} during a child's call, the child can be continued without repeating the call`, async (t) => {
    const replies = { go: createSubagentReply('work'), work: createToolCallReply('touch', { path: 'a', hang: true }) }
    const fixture = await createSubagentFixture(t, replies)
    const chatProcess = fixture.start(['--yes', 'go'])
    await waitUntil(() => fixture.has('a') && fixture.read('a'))
    chatProcess.child.kill(signal)
    await chatProcess.done
    const { stdout } = await fixture.run(['--yes', '/continue'])
    assert.match(stdout, /^Error: .*interrupted/)

    replies.more = createSubagentReply({ prompt: 'again', session: extractSessionId(stdout) })
    assert.match((await fixture.run(['--yes', '-c', 'more'])).stdout, /did again/)
    assert.deepEqual(getUserPrompts(fixture.asked('again')), ['work', 'again'])
    assert.match(fixture.asked('again').raw, /outcome is unknown/)
    assert.equal(fixture.read('a'), 'x')
  })
}

test('--no-save stores no child, and /delete also deletes the children', async (t) => {
  const fixture = await createSubagentFixture(t, { go: createSubagentReply('work') })
  await fixture.run(['-s', 'main', 'go'])
  assert.match((await fixture.run(['--no-save', 'go'])).stdout, /did work/)
  assert.equal(fixture.listSessions().length, 2)
  await fixture.run(['--yes', '/delete', 'main'])
  assert.deepEqual(fixture.listSessions(), [])
})
