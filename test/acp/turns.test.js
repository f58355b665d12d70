import assert from 'node:assert/strict'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { pathToFileURL } from 'node:url'
import { selectOption, startEditor } from '../support/acp.js'
import { createDeferred, createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { PNG } from '../support/samples.js'

const PERMISSION = 'session/request_permission'
const CAN_READ_BUFFERS = { fs: { readTextFile: true, writeTextFile: true } }
const createEditReply = (oldText, newText) => createToolCallReply('edit', { path: 'a.txt', old: oldText, new: newText })
const getCurrentValues = ({ configOptions }) => configOptions.map(({ currentValue }) => currentValue)
const getLastUserContent = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content

/** The model makes the calls of `replies`, one in each turn, and then answers. */
async function createEditorFixture(t, replies, options) {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : replies.shift(),
  )
  fixture.write('a.txt', 'one\n')
  const editor = await startEditor(fixture, options)
  return { fixture, editor, session: await editor.openSession() }
}

test('streams text and reasoning, then reports the title and the usage', async (t) => {
  const fixture = await createFixture(t, [
    { reasoning: 'hm', text: 'a\u2028b 😀', pieces: 1, usage: { input: 7, output: 3 } },
  ])
  const profile = { baseURL: fixture.provider.url, model: 'mock', contextWindow: 100_000 }
  fixture.configure('config.yaml', { profiles: { work: profile } })
  const editor = await startEditor(fixture, { args: ['-m', 'work'] })
  assert.equal(editor.agent.protocolVersion, 1)
  const session = await editor.openSession()
  assert.equal(await session.prompt('hello'), 'end_turn')
  assert.deepEqual([editor.getText(), editor.getText('agent_thought_chunk')], ['a\u2028b 😀', 'hm'])
  assert.equal(editor.getUpdates('session_info_update')[0].title, 'hello')
  assert.deepEqual(editor.getUpdates('usage_update'), [{ sessionUpdate: 'usage_update', used: 10, size: 100_000 }])
  const responseIndex = editor.messages.findIndex(({ result }) => result?.sessionId)
  assert.ok(editor.messages.findIndex(({ method }) => method) > responseIndex)
})

test('an edit is rejected, approved and undone', async (t) => {
  const answers = [
    () => selectOption('no'),
    () => selectOption('unknown'),
    () => ({ outcome: { outcome: 'cancelled' } }),
    () => null,
    () => assert.fail('client error'),
  ]
  const replies = Array.from({ length: answers.length + 1 }, () => createEditReply('one', 'two'))
  const { fixture, editor, session } = await createEditorFixture(t, replies)
  for (const answer of answers) {
    editor.handlers[PERMISSION] = answer
    assert.equal(await session.prompt('edit'), 'end_turn')
    assert.equal(fixture.read('a.txt'), 'one\n')
    assert.equal(editor.getUpdates('tool_call_update').at(-1).status, 'failed')
  }
  editor.handlers[PERMISSION] = () => selectOption('yes')
  await session.prompt('edit')
  assert.equal(fixture.read('a.txt'), 'two\n')

  const path = join(fixture.cwd, 'a.txt')
  const { toolCall, options } = editor.getRequests(PERMISSION).at(-1)
  const diff = { type: 'diff', path, oldText: 'one\n', newText: 'two\n' }
  assert.deepEqual([toolCall.kind, toolCall.locations, toolCall.content], ['edit', [{ path }], [diff]])
  assert.equal(editor.getUpdates('tool_call').at(-1).toolCallId, toolCall.toolCallId)
  assert.deepEqual(editor.getUpdates('tool_call_update').at(-1).content, [diff])
  assert.deepEqual(
    options.map(({ optionId }) => optionId),
    ['yes', 'always', 'wider', 'project', 'auto', 'no'],
  )
  await session.prompt('/undo')
  assert.equal(fixture.read('a.txt'), 'one\n')
  assert.match(editor.getText(), /Restored a\.txt/)
})

test('the auto choice changes the mode, and read-only mode rejects an edit', async (t) => {
  const replies = [createEditReply('one', 'two'), createEditReply('two', 'three'), createEditReply('three', 'four')]
  const handlers = { [PERMISSION]: () => selectOption('auto') }
  const { fixture, editor, session } = await createEditorFixture(t, replies, { handlers })
  await session.prompt('edit')
  assert.equal(getCurrentValues(editor.getUpdates('config_option_update').at(-1))[0], 'auto')
  await session.prompt('edit')
  assert.equal(editor.getRequests(PERMISSION).length, 1)
  assert.equal(editor.getUpdates('tool_call').at(-1).content[0].newText, 'three\n')
  await session.configure('mode', 'read-only')
  await session.prompt('edit')
  assert.equal(fixture.read('a.txt'), 'three\n')
})

test('an approval for a secret or protected file has a kind that no client approves automatically', async (t) => {
  const replies = [
    createToolCallReply('read', { path: '.env' }),
    createToolCallReply('write', { path: '.chat/config.yaml', content: '{}' }),
  ]
  const handlers = { [PERMISSION]: () => selectOption('no') }
  const { editor, session } = await createEditorFixture(t, replies, { handlers })
  while (replies.length > 0) await session.prompt('go')
  assert.deepEqual(
    editor.getRequests(PERMISSION).map(({ toolCall }) => toolCall.kind),
    ['other', 'other'],
  )
})

test('a change of the mode applies to the running turn', async (t) => {
  const { after, release } = createDeferred()
  const { fixture, session } = await createEditorFixture(t, [{ ...createEditReply('one', 'two'), after }])
  const stopReason = session.prompt('edit')
  await waitUntil(() => fixture.requests.length > 0)
  await session.configure('mode', 'auto')
  release()
  assert.deepEqual([await stopReason, fixture.read('a.txt')], ['end_turn', 'two\n'])
})

test('a client that binds one option to each kind gets the narrowest', async (t) => {
  const options = { name: 'CodeCompanion.nvim', handlers: { [PERMISSION]: () => selectOption('auto') } }
  const { fixture, editor, session } = await createEditorFixture(t, [createEditReply('one', 'two')], options)
  await session.prompt('edit')
  const optionIds = editor.getRequests(PERMISSION)[0].options.map(({ optionId }) => optionId)
  assert.deepEqual([optionIds, fixture.read('a.txt')], [['yes', 'always', 'no'], 'one\n'])
})

test('a file with an unsaved buffer is not written, even if it is modified during the approval', async (t) => {
  let buffer = 'one, unsaved\n'
  const handlers = {
    'fs/read_text_file': () => ({ content: buffer }),
    [PERMISSION]() {
      buffer = 'one, typed during the approval\n'
      return selectOption('yes')
    },
  }
  const replies = Array.from({ length: 4 }, () => createEditReply('one', 'two'))
  const { fixture, editor, session } = await createEditorFixture(t, replies, {
    handlers,
    capabilities: CAN_READ_BUFFERS,
  })
  const assertRejected = async () => {
    await session.prompt('edit')
    assert.match(fixture.getToolResults().at(-1), /unsaved changes in the editor/)
    assert.equal(fixture.read('a.txt'), 'one\n')
  }
  await assertRejected()
  assert.equal(editor.getRequests(PERMISSION).length, 0)
  buffer = 'one\n'
  await assertRejected()
  await session.configure('mode', 'auto')
  await assertRejected()

  fixture.write('a.txt', '\ufeffone\r\nlast\r\n')
  buffer = 'one\nlast\n'
  await session.prompt('edit')
  assert.equal(fixture.read('a.txt'), '\ufefftwo\r\nlast\r\n')
  assert.deepEqual(editor.getRequests('fs/write_text_file'), [])
})

test('a read of a file with an unsaved buffer causes a warning', async (t) => {
  let buffer = 'one\n'
  const replies = Array.from({ length: 2 }, () => createToolCallReply('read', { path: 'a.txt' }))
  const { editor, session } = await createEditorFixture(t, replies, {
    handlers: { 'fs/read_text_file': () => ({ content: buffer }) },
    capabilities: CAN_READ_BUFFERS,
  })
  await session.prompt('read')
  assert.equal(editor.getText(), 'done')
  buffer = 'unsaved\n'
  await session.prompt('read')
  assert.match(editor.getText(), /a\.txt has unsaved changes in the editor/)
})

test('paths stay below a cwd that is a symlink', async (t) => {
  const { fixture, editor } = await createEditorFixture(t, [createEditReply('one', 'two')], { args: ['--auto'] })
  const cwd = join(fixture.home, 'link')
  symlinkSync(fixture.cwd, cwd)
  const session = await editor.openSession({ cwd })
  await session.prompt('edit')
  assert.deepEqual(editor.getUpdates('tool_call')[0].locations, [{ path: join(cwd, 'a.txt') }])
  assert.equal((await editor.request('session/list', { cwd })).sessions[0].sessionId, session.sessionId)
})

test('calls have their kind and input, unique ids and no secret, and a plan is sent whole', async (t) => {
  const steps = [
    { title: 'a', status: 'done' },
    { title: 'b', status: 'active' },
  ]
  const replies = [
    ['read', { path: 'a.txt' }],
    ['grep', { pattern: 'one' }],
    ['bash', { command: 'echo sk-test-0123456789' }],
    ['web_fetch', { url: 'http://127.0.0.1:1/page' }],
    ['missing', {}],
    ['plan', { steps }],
  ].map(([name, args]) => ({ calls: [{ name, args }] }))
  const handlers = { [PERMISSION]: () => selectOption('no') }
  const { editor, session } = await createEditorFixture(t, replies, { handlers })
  while (replies.length > 0) await session.prompt('go')
  const calls = editor.getUpdates('tool_call')
  assert.deepEqual(
    calls.map(({ kind }) => kind),
    ['read', 'search', 'execute', 'fetch', 'other', 'other'],
  )
  assert.equal(new Set(calls.map(({ toolCallId }) => toolCallId)).size, calls.length)
  assert.match(calls[2].rawInput.command, /^echo \[redacted/)
  assert.doesNotMatch(editor.server.stdout, /sk-test-0123456789/)
  assert.deepEqual(
    editor.getUpdates('plan')[0].entries.map(({ status }) => status),
    ['completed', 'in_progress'],
  )
  await session.prompt('/undo')
  assert.deepEqual(editor.getUpdates('plan').at(-1).entries, [])
})

test('images, embedded resources and links reach the model', async (t) => {
  const { fixture, session } = await createEditorFixture(t, ['ok'])
  const uri = pathToFileURL(join(fixture.cwd, 'b c.txt')).href
  await session.prompt(
    'compare',
    { type: 'resource', resource: { uri: `${uri}#L1:2`, text: 'selected lines' } },
    ' with ',
    { type: 'resource_link', name: 'b c.txt', uri },
    { type: 'image', mimeType: 'image/png', data: PNG.toString('base64') },
  )
  const content = JSON.stringify(getLastUserContent(fixture))
  assert.ok(content.includes(`compare ${fixture.cwd}/b c.txt#L1:2 with ${fixture.cwd}/b c.txt`))
  assert.match(content, /selected lines/)
  assert.match(content, /data:image\/png;base64/)
  await assert.rejects(session.prompt({ type: 'image', mimeType: 'image/png', data: 'dGV4dA==' }), { code: -32602 })
  await assert.rejects(session.prompt({ type: 'audio', mimeType: 'audio/wav', data: 'AAAA' }), /audio/)
  await assert.rejects(session.prompt(' '), /empty/)
})

test('commands and saved prompts are listed and run', async (t) => {
  const fixture = await createFixture(t, ['reviewed'])
  fixture.configure('prompts/review.md', 'Review $ARGUMENTS')
  const editor = await startEditor(fixture)
  const session = await editor.openSession()
  const names = (await editor.waitForUpdate('available_commands_update')).availableCommands.map(({ name }) => name)
  assert.deepEqual(
    ['review', 'undo', 'compact', 'exit', 'resume'].map((name) => names.includes(name)),
    [true, true, true, false, false],
  )
  await session.prompt('/review this ', { type: 'resource', resource: { uri: 'note:1', text: 'attached text' } })
  assert.match(getLastUserContent(fixture), /attached text.*Review this note:1/s)
  assert.equal(editor.getText(), 'reviewed')
  await session.prompt('Rules from the editor', '/review that')
  assert.match(getLastUserContent(fixture), /Rules from the editor.*Review that/s)
  await session.prompt('/etc is a directory')
  assert.equal(getLastUserContent(fixture), '/etc is a directory')
  await session.prompt({ type: 'resource_link', name: 'clear', uri: 'file:///clear' })
  assert.equal(getLastUserContent(fixture), '/clear')
  await assert.rejects(session.prompt('/undoo'), /Did you mean \/undo/)
  await assert.rejects(session.prompt('/new'), /in a shell/)
})

test('the model and the reasoning effort change', async (t) => {
  const { fixture, editor, session } = await createEditorFixture(t, ['ok'])
  assert.deepEqual(getCurrentValues(session), ['ask', 'custom/mock', 'default'])
  await session.prompt('/model other')
  assert.equal(getCurrentValues(editor.getUpdates('config_option_update').at(-1))[1], 'custom/other')
  await session.configure('model', 'custom/mock')
  assert.deepEqual(getCurrentValues(await session.configure('think', 'high')), ['ask', 'custom/mock', 'high'])
  await session.prompt('hello')
  assert.deepEqual([fixture.requests[0].body.model, fixture.requests[0].body.reasoning_effort], ['mock', 'high'])
  for (const [configId, value] of [
    ['mode', 'fast'],
    ['speed', 'ask'],
  ])
    await assert.rejects(session.configure(configId, value), { code: -32602 })
})

test('each way in which a turn stops has its reason', async (t) => {
  const fixture = await createFixture(t, [
    { text: 'partial', finish: 'length' },
    { text: 'no', finish: 'refusal' },
    createToolCallReply('glob', { pattern: '*' }),
    { status: 401, body: { error: { message: 'bad key' } } },
  ])
  const session = await (await startEditor(fixture, { args: ['--max-rounds', '1'] })).openSession()
  assert.equal(await session.prompt('first'), 'max_tokens')
  assert.equal(await session.prompt('refused prompt'), 'refusal')
  assert.equal(await session.prompt('third'), 'max_turn_requests')
  assert.doesNotMatch(fixture.requests.at(-1).raw, /refused prompt/)
  await assert.rejects(session.prompt('fourth'), /bad key/)
})

test('a prompt is cancelled while it streams, and while an approval is unanswered', async (t) => {
  const replies = [{ text: 'partial', cut: 3, hang: true }, createEditReply('one', 'two'), 'ok']
  const handlers = { [PERMISSION]: () => new Promise(() => {}) }
  const { fixture, editor, session } = await createEditorFixture(t, replies, { handlers })
  for (const hasStarted of [() => editor.getText(), () => editor.getRequests(PERMISSION).length > 0]) {
    const stopReason = session.prompt('go')
    await waitUntil(hasStarted)
    session.cancel()
    assert.equal(await stopReason, 'cancelled')
  }
  assert.equal(editor.getUpdates('tool_call_update').at(-1).status, 'failed')
  assert.equal(await session.prompt('again'), 'end_turn')
  assert.equal(fixture.read('a.txt'), 'one\n')
})

test('hooks and --until apply, and a call for which a hook requires approval has no lasting choice', async (t) => {
  const fixture = await createFixture(t, ['too early', createEditReply('one', 'two'), 'done'])
  fixture.write('a.txt', 'one\n')
  fixture.configure('config.yaml', { hooks: { PreToolUse: [{ hooks: [{ command: 'exit 1' }] }] } })
  const handlers = { [PERMISSION]: () => selectOption('yes') }
  const editor = await startEditor(fixture, { args: ['--until', 'grep -q two a.txt'], handlers })
  const session = await editor.openSession()
  assert.deepEqual([await session.prompt('edit'), fixture.read('a.txt')], ['end_turn', 'two\n'])
  assert.deepEqual(
    editor.getRequests(PERMISSION).map(({ options }) => options.map(({ optionId }) => optionId)),
    [['yes', 'no']],
  )
})
