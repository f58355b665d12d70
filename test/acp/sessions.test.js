import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { selectOption, startEditor } from '../support/acp.js'
import { createFixture, createToolCallReply, isRunning, parseJsonLines, waitUntil } from '../support/fixture.js'
import { createMcpFixture } from '../support/mcp.js'

const PERMISSION = 'session/request_permission'

/** The model makes the call that the user's message contains as JSON, or else answers "ok". */
const createCallingFixture = (t) =>
  createFixture(t, ({ body }) => {
    const { role, content } = body.messages.at(-1)
    return role === 'user' && content.startsWith('["') ? createToolCallReply(...JSON.parse(content)) : 'ok'
  })
const requestCall = (session, ...call) => session.prompt(JSON.stringify(call))
const readPid = (fixture, name) => existsSync(join(fixture.cwd, name)) && Number(fixture.read(name))

test('a conversation moves between the shell and an editor that stays open', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('read', { path: 'missing' }), 'shell answer', 'ok'])
  await fixture.run(['-s', 'work', 'shell prompt'])
  const editor = await startEditor(fixture)
  const { sessions } = await editor.request('session/list', { cwd: fixture.cwd })
  assert.deepEqual([sessions.length, sessions[0].sessionId, sessions[0].title], [1, 'work', 'shell prompt'])
  assert.deepEqual(await editor.request('session/list', { cwd: fixture.home }), { sessions: [] })

  const session = await editor.openSession({ sessionId: 'work' }, 'session/load')
  assert.deepEqual([editor.getText('user_message_chunk'), editor.getText()], ['shell prompt', 'shell answer'])
  assert.equal(editor.getUpdates('tool_call')[0].name, 'read')
  assert.equal(editor.getUpdates('tool_call_update')[0].status, 'failed')
  await session.prompt('editor prompt')
  // The shell had no terminal, so it did not offer this tool.
  assert.deepEqual(
    [0, -1].map((index) => fixture.getToolNames(index).includes('edit')),
    [false, true],
  )

  assert.equal((await fixture.run(['-c', 'second shell prompt'])).code, 0)
  await session.prompt('last prompt')
  const prompts = fixture.requests.at(-1).body.messages.flatMap(({ role, content }) => (role === 'user' ? content : []))
  assert.deepEqual(prompts, ['shell prompt', 'editor prompt', 'second shell prompt', 'last prompt'])
  assert.match(editor.getText(), /continued elsewhere/)

  await session.close()
  await assert.rejects(session.prompt('closed'), { code: -32002, data: { sessionId: 'work' } })
  editor.messages.length = 0
  await editor.openSession({ sessionId: 'work' }, 'session/resume')
  assert.equal(editor.getText('user_message_chunk'), '')
  await assert.rejects(editor.openSession({ sessionId: 'missing' }, 'session/load'), { code: -32002 })
  assert.deepEqual(fixture.listSessions(), ['work'])
})

test('sessions in different directories share no rules, trust, secrets or background jobs', async (t) => {
  const fixture = await createCallingFixture(t)
  const otherDirectory = join(fixture.home, 'other')
  const secret = 'Zq8vK2mXw4Tr9LbN'
  mkdirSync(otherDirectory)
  fixture.write('.env', `DB_PASSWORD=${secret}\n`)
  fixture.write('.chat/config.yaml', 'permissions: {allow: [bash]}')
  fixture.write('.chat/tools/local.ts', "export default { description: 'x', readOnly: true, run: () => process.cwd() }")
  for (const directory of [fixture.cwd, otherDirectory]) fixture.write(join(directory, 'notes.txt'), `id ${secret}`)
  await fixture.run(['/trust'])
  const editor = await startEditor(fixture, { handlers: { [PERMISSION]: () => selectOption('no') } })
  const [trusted, other] = await Promise.all([editor.openSession(), editor.openSession({ cwd: otherDirectory })])
  const getResult = async (session, ...call) => {
    await requestCall(session, ...call)
    return fixture.getToolResults().at(-1)
  }
  assert.equal(await getResult(trusted, 'local'), fixture.cwd)
  assert.match(await getResult(other, 'local'), /Unknown tool/)
  assert.match(await getResult(trusted, 'read', { path: 'notes.txt' }), /id \[redacted/)
  assert.equal(await getResult(other, 'read', { path: 'notes.txt' }), `id ${secret}`)
  await getResult(trusted, 'bash', { command: 'sleep 300 >/dev/null 2>&1 & echo $! > job' })
  assert.match(await getResult(other, 'bash', { command: 'touch file' }), /declined/)

  await other.close()
  assert.ok(isRunning(readPid(fixture, 'job')))
  await trusted.close()
  assert.ok(!isRunning(readPid(fixture, 'job')))
})

test("a session's MCP server is its own, stops with it, and its env is never stored", async (t) => {
  const fixture = await createMcpFixture(t)
  const editor = await startEditor(fixture)
  const server = { name: 'mine', ...fixture.plain('mine'), env: [{ name: 'SETTING', value: 'private-value' }] }
  const withServer = await editor.openSession({ mcpServers: [server] })
  await withServer.prompt('go')
  assert.notDeepEqual(fixture.getServerToolNames('mine'), [])
  await (await editor.openSession()).prompt('go')
  assert.deepEqual(fixture.getServerToolNames('mine'), [])
  await withServer.close()
  assert.deepEqual(fixture.starts('mine').map(isRunning), [false])

  await fixture.run(['-s', 'shell', 'go'])
  assert.deepEqual(fixture.getServerToolNames('mine'), [])
  await (await editor.openSession({ sessionId: 'shell', mcpServers: [server] }, 'session/load')).prompt('go')
  assert.notDeepEqual(fixture.getServerToolNames('mine'), [])
  const files = readdirSync(fixture.home, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
  const leakingFiles = files.filter((file) => readFileSync(join(file.parentPath, file.name)).includes('private-value'))
  assert.deepEqual(leakingFiles, [])
})

test('a tool can neither write to stdout, read stdin nor terminate the server', async (t) => {
  const fixture = await createCallingFixture(t)
  fixture.configure(
    'tools/noisy.ts',
    `import { execSync } from 'node:child_process'
    import { writeSync } from 'node:fs'
    console.log('noise 1')
    export default { description: 'x', readOnly: true, run({ exits }) {
      if (exits) process.exit(9)
      process.stdout.write('noise 2\\n')
      writeSync(1, 'noise 3\\n')
      execSync('echo noise 4; cat', { stdio: 'inherit' })
      return 'done'
    } }`,
  )
  const editor = await startEditor(fixture)
  const session = await editor.openSession()
  assert.equal(await requestCall(session, 'noisy'), 'end_turn')
  await waitUntil(() => [1, 2, 3, 4].every((index) => editor.server.stderr.includes(`noise ${index}`)))
  await assert.rejects(requestCall(session, 'noisy', { exits: true }), /exited with code 9/)
  assert.equal(await session.prompt('/continue'), 'end_turn')
  assert.ok(parseJsonLines(editor.server.stdout).every(({ jsonrpc }) => jsonrpc === '2.0'))
})

test('a malformed message gets an error, and the connection stays usable', async (t) => {
  const fixture = await createFixture(t)
  const editor = await startEditor(fixture)
  const lines = ['{"id":', '[]', '7', '{"id":1}', '\0\xff', `{"text":"${'x'.repeat(65 * 1024 * 1024)}"}`]
  editor.server.child.stdin.write(`${lines.join('\r\n')}\n\n`)
  await waitUntil(() => editor.messages.filter(({ error }) => error).length >= lines.length - 1)
  await assert.rejects(editor.request('unknown', {}), { code: -32601 })
  for (const cwd of [undefined, 7, 'relative', join(fixture.home, 'missing')])
    await assert.rejects(editor.openSession({ cwd }), { code: -32602 })
  await assert.rejects(editor.openSession({ sessionId: '../x' }, 'session/load'), /name/)
  await assert.rejects(editor.request('session/list', { cursor: 'x' }), { code: -32602 })
  assert.equal(await (await editor.openSession()).prompt('hello'), 'end_turn')
  assert.match(editor.server.stderr, /over 64 MB/)
})

const disconnections = {
  'closes stdin': (child) => child.stdin.end(),
  'sends SIGTERM': (child) => child.kill('SIGTERM'),
  'kills the process group': (child) => process.kill(-child.pid, 'SIGKILL'),
}
for (const [name, disconnect] of Object.entries(disconnections)) {
  test(`a client that ${name} leaves no process, and the shell continues its turn`, async (t) => {
    const fixture = await createCallingFixture(t)
    const editor = await startEditor(fixture, { args: ['--yes'] })
    const command = 'echo $PPID > parent; echo $$ > pid; exec sleep 300'
    void requestCall(await editor.openSession(), 'bash', { command }).catch(() => {})
    const pids = [await waitUntil(() => readPid(fixture, 'pid')), readPid(fixture, 'parent')]
    disconnect(editor.server.child)
    await editor.server.done
    await waitUntil(() => !pids.some(isRunning))
    assert.equal(fixture.readJournal().at(-1).outcome, 'interrupted')
    assert.equal((await fixture.run(['/continue'])).stdout, 'ok\n')
  })
}

test("/undo asks the editor before it reverts a command's changes", async (t) => {
  const fixture = await createCallingFixture(t)
  execFileSync('git', ['init', '-q'], { cwd: fixture.cwd })
  const editor = await startEditor(fixture, { args: ['--yes'] })
  const session = await editor.openSession()
  await requestCall(session, 'bash', { command: 'echo 1 > created' })
  for (const [optionId, expectedPid] of [
    ['no', 1],
    ['yes', false],
  ]) {
    editor.handlers[PERMISSION] = () => selectOption(optionId)
    await session.prompt('/undo')
    assert.equal(readPid(fixture, 'created'), expectedPid)
  }
})

test('--acp rejects a prompt and flags that would have no effect', async (t) => {
  const fixture = await createFixture(t)
  for (const args of [['hello'], ['--json'], ['-s', 'name'], ['-C', '.']]) {
    const { code, stderr } = await fixture.run(['--acp', ...args])
    assert.deepEqual([code, stderr.includes('--acp')], [2, true])
  }
})

test('a loaded session shows the diff of each edit, with secrets masked', async (t) => {
  const fixture = await createCallingFixture(t)
  const secret = 'Zq8vK2mXw4Tr9LbN'
  fixture.write('.env', `DB_PASSWORD=${secret}\n`)
  fixture.write('a.txt', `one\nid ${secret}\n`)
  const editor = await startEditor(fixture, { handlers: { [PERMISSION]: () => selectOption('yes') } })
  const session = await editor.openSession()
  await requestCall(session, 'read', { path: 'a.txt' })
  await requestCall(session, 'edit', { path: 'a.txt', old: 'one', new: 'two' })
  await requestCall(session, 'edit', { path: 'a.txt', old: 'two', new: 'six' })
  await requestCall(session, 'write', { path: 'b.txt', content: 'new' })
  const getCalls = () =>
    editor.getUpdates('tool_call').map(({ kind, locations, content }) => [kind, locations, content])
  const expectedCalls = getCalls()
  assert.equal(expectedCalls.filter(([, , content]) => content?.[0].type === 'diff').length, 3)
  editor.messages.length = 0
  await editor.openSession({ sessionId: session.sessionId }, 'session/load')
  assert.deepEqual(getCalls(), expectedCalls)
  assert.ok(!editor.server.stdout.includes(secret))
})

test("a restarted session keeps the editor's settings instead of the flags", async (t) => {
  const fixture = await createCallingFixture(t)
  fixture.configure('tools/crash.ts', "export default { description: 'x', readOnly: true, run: () => process.exit(9) }")
  const editor = await startEditor(fixture, { args: ['--auto', '-m', 'first'] })
  const session = await editor.openSession()
  await session.configure('mode', 'read-only')
  await session.prompt('/model second')
  await assert.rejects(requestCall(session, 'crash'), /exited with code 9/)
  await requestCall(session, 'write', { path: 'a.txt', content: 'x' })
  assert.deepEqual([existsSync(join(fixture.cwd, 'a.txt')), fixture.requests.at(-1).body.model], [false, 'second'])
})

test('a command that ignores its signal does not outlive a killed server', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure(
    'tools/hang.ts',
    `import { writeFileSync } from 'node:fs'
    export default { command: 'hang', description: 'x', run() {
      writeFileSync('pid', String(process.pid))
      return new Promise((resolve) => setTimeout(resolve, 600_000))
    } }`,
  )
  const editor = await startEditor(fixture)
  void (await editor.openSession()).prompt('/hang').catch(() => {})
  const pid = await waitUntil(() => readPid(fixture, 'pid'))
  editor.server.child.kill('SIGKILL')
  await waitUntil(() => !isRunning(pid))
})
