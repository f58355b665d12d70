import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, PROTOCOLS } from '../../support/fixture.js'
import { getMessageTexts } from '../../support/repl.js'
import { KEYS } from '../../support/terminal.js'

const readState = async (fixture) => JSON.parse((await fixture.run(['/state'])).stdout)

test('the request body saved through /state is sent unchanged', async (t) => {
  const fixture = await createFixture(t, ['first', 'second'])
  await fixture.run(['hi'])
  const editedState = { novel: { x: [1, null] }, ...(await readState(fixture)) }
  editedState.messages[1] = { role: 'user', content: 'changed', mine: true }
  const pipeResult = await fixture.run(['/state', '-'], {
    input: `\ufeff${JSON.stringify(editedState, null, 1).replaceAll('\n', '\r\n')}`,
  })
  assert.equal(pipeResult.code, 0)
  assert.equal((await fixture.run(['/continue'])).stdout, 'second\n')
  assert.equal(fixture.requests[1].raw, JSON.stringify(editedState))
  assert.equal((await fixture.shell(`chat /state | sed 's/changed/again/' | chat /state -`)).code, 0)
  assert.equal((await readState(fixture)).messages[1].content, 'again')
})

test('an invalid edit leaves the state unchanged and is saved to a draft file', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['hi'])
  const originalState = await readState(fixture)
  for (const input of [
    '{\n"messages": [,]}',
    '[]',
    '{"messages":[null]}',
    '{"messages":[],"tools":3}',
    '{"messages":[{"role":"assistant","tool_calls":7}]}',
  ]) {
    const run = await fixture.run(['/state', '-'], { input })
    assert.equal(run.code, 2)
    assert.equal(readFileSync(/saved in (.*)/.exec(run.stderr)[1], 'utf8'), input)
  }
  assert.match((await fixture.run(['/state', '-'], { input: '' })).stderr, /empty/)
  assert.deepEqual(await readState(fixture), originalState)
})

test('/state opens the editor on a terminal', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'a', 'hello'])
  const createEditorOptions = (script) => ({
    env: { VISUAL: `${fixture.write('my editor', `#!/bin/sh\n${script}\n`, { mode: 0o755 }).replace(' ', '\\ ')} -w` },
  })
  const validEditTerminal = await fixture.terminal(
    ['-s', 'a', '/state'],
    createEditorOptions('sed s/hello/edited/ "$2" > new && cat new > "$2"'),
  )
  await validEditTerminal.waitFor('Send it now')
  validEditTerminal.type('n')
  assert.equal(await validEditTerminal.done, 0)
  const invalidEditTerminal = await fixture.terminal(['-s', 'a', '/state'], createEditorOptions('echo oops >> "$2"'))
  await invalidEditTerminal.waitFor('Edit it again?')
  invalidEditTerminal.type('n')
  assert.equal(await invalidEditTerminal.done, 2)
  assert.match(invalidEditTerminal.text().replaceAll('\n', ''), /not valid JSON.*saved in/)
  assert.equal((await readState(fixture)).messages[1].content, 'edited')
})

for (const api of PROTOCOLS) {
  test(`${api}: an edit that separates a tool call from its result is repaired with a warning`, async (t) => {
    const fixture = await createFixture(
      t,
      [{ calls: [1, 2].map(() => ({ name: 'glob', args: { pattern: '*' } })) }, 'done'],
      {
        CHAT_API: api,
      },
    )
    await fixture.run(['hi'])
    const fullState = await readState(fixture)
    const messagesKey = api === 'responses' ? 'input' : 'messages'
    const containsCall = (item) => /"(tool_calls|tool_use|function_call)"/.test(JSON.stringify(item))
    const containsResult = (item) => /"(tool|tool_result|function_call_output)"/.test(JSON.stringify(item))
    for (const [isRemoved, message] of [
      [containsCall, /has no matching call/],
      [containsResult, /added a placeholder result/],
    ]) {
      const input = JSON.stringify({
        ...fullState,
        [messagesKey]: fullState[messagesKey].filter((item) => !isRemoved(item)),
      })
      assert.match((await fixture.run(['/state', '-'], { input })).stderr, message)
      assert.equal((await fixture.run(['-c', 'next'])).code, 0)
    }
  })
}

test('the system prompt and tools change only on /reload', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.git/HEAD', '')
  fixture.write('AGENTS.md', '\ufeffRoot rule.\r\n')
  const cwd = join(fixture.write('sub/AGENTS.md', 'Near rule.'), '..')
  fixture.configure('system_prompt.md', 'Mine, in {{workspace}}.')
  await fixture.run(['one'], { cwd })
  const getSystemPrompt = (index) => fixture.requests[index].body.messages[0].content
  assert.match(getSystemPrompt(0), /^Mine, in .*\/sub\.\n[\s\S]*\nRoot rule\.\n[\s\S]*Near rule\.$/)
  fixture.write('AGENTS.md', 'New rule.')
  fixture.configure('tools/extra.js', 'export default { description: "x", readOnly: true, run: () => "" }')
  await fixture.run(['-c', 'two'], { cwd })
  assert.equal(getSystemPrompt(1), getSystemPrompt(0))
  assert.deepEqual(fixture.getToolNames(1), fixture.getToolNames(0))
  await fixture.run(['/reload'], { cwd })
  await fixture.run(['-c', 'three'], { cwd })
  assert.match(getSystemPrompt(2), /New rule/)
  assert.ok(fixture.getToolNames(2).includes('extra'))
})

test('settings changed from the shell before the first message are persisted', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('read', { path: 'a' }), 'ok'])
  for (const args of [
    ['/model', 'bigger'],
    ['/think', 'high'],
    ['/tools', 'glob'],
  ])
    await fixture.run(['-s', 'new', ...args])
  await fixture.run(['-s', 'new', 'hi'])
  const { model, reasoning_effort } = fixture.requests[0].body
  assert.deepEqual([model, reasoning_effort, fixture.getToolNames()], ['bigger', 'high', ['glob']])
  assert.match(fixture.getToolResults()[0], /Unknown tool read/)
})

test('unrelated flags preserve an edit of the tools or the system prompt', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'a', 'hi'])
  const { tools: _, ...state } = await readState(fixture)
  state.messages[0].content = 'Mine.'
  await fixture.run(['/state', '-'], { input: JSON.stringify(state) })
  await fixture.run(['-s', 'a', '-y', '-C', fixture.home, 'again'])
  assert.deepEqual([fixture.getToolNames(1), fixture.requests[1].body.messages[0].content], [[], 'Mine.'])
})

/** An editor that runs each of these sed scripts in turn, and notes its arguments. */
function createScriptedEditor(fixture, ...scripts) {
  fixture.write('../scripts', `${scripts.join('\n')}\n`)
  const program =
    '#!/bin/sh\ncd ~; echo "$1" >> places; cp "$2" seen; sed -i "$(head -1 scripts)" "$2"; sed -i 1d scripts\n'
  return { env: { EDITOR: fixture.write('../vim', program, { mode: 0o755 }) } }
}

test('/state opens at the last message, reopens after a syntax error, and resends on Enter', async (t) => {
  const fixture = await createFixture(t, ['old answer', 'new answer'])
  await fixture.run(['first question'])
  const stateText = (await fixture.run(['/state'])).stdout
  const lines = stateText.split('\n')
  assert.equal(Object.keys(JSON.parse(stateText)).at(-1), 'messages')
  assert.deepEqual(
    JSON.parse(stateText).tools,
    lines.filter((line) => line.startsWith('    {"')).map((line) => JSON.parse(line.replace(/,$/, ''))),
  )

  const terminal = await fixture.terminal(
    ['/state'],
    createScriptedEditor(fixture, 's/"first question"/"second question" oops/', 's/ oops//'),
  )
  await terminal.waitFor('Edit it again?')
  terminal.type(KEYS.enter)
  await terminal.waitFor('Send it now, without the previous answer?')
  terminal.type(KEYS.enter)
  assert.equal(await terminal.done, 0)
  assert.deepEqual(getMessageTexts(fixture), ['second question'])
  const cursorLines = fixture
    .read('../places')
    .trim()
    .split('\n')
    .map((lineNumber) => lines[Number(lineNumber) - 1].trim())
  assert.deepEqual(cursorLines, ['"content": "old answer"', '"content": "first question"'])
})

test('an edited answer is not stale, and declining to resend preserves the edit', async (t) => {
  const fixture = await createFixture(t, ['old answer'])
  await fixture.run(['question'])
  const options = createScriptedEditor(fixture, 's/old answer/my answer/', 's/"question"/"other"/')
  const firstTerminal = await fixture.terminal(['/state'], options)
  assert.equal(await firstTerminal.done, 0)
  const secondTerminal = await fixture.terminal(['/state'], options)
  await secondTerminal.waitFor('Send it now')
  secondTerminal.type(KEYS.escape)
  await secondTerminal.done
  await fixture.run(['-c', 'more'])
  assert.deepEqual(getMessageTexts(fixture), ['other', 'my answer', 'more'])
})
