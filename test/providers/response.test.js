import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, isBinary } from '../support/fixture.js'
import { createLowMemoryFixture, MB } from '../support/limits.js'

const getCodeAndStdout = ({ code, stdout }) => [code, stdout]

test('reasoning with only a closing tag is excluded from the answer', async (t) => {
  const reply = 'The user wants a list.\n</think>\n\n`ls -l`'
  const fixture = await createFixture(t, [reply])
  const run = await fixture.run(['go'])
  assert.deepEqual([run.stdout, /reasoning/.test(run.stderr)], ['`ls -l`\n', true])
  assert.equal((await fixture.run(['--cmd', 'go'])).stdout, 'ls -l\n')
  assert.equal((await fixture.run(['what does </think> mean'])).stdout, `${reply}\n`)
  for (const text of ['a\n```\n</think>\n```\nb', 'Write </think> there.\nb']) {
    fixture.provider.script = [text]
    assert.equal((await fixture.run(['go'])).stdout, `${text}\n`)
  }
})

test('a tool call emitted as text is never executed, and is an error unless the input contained it', async (t) => {
  const json = '{"name": "bash", "arguments": {"command": "touch ran"}}'
  const fixture = await createFixture(t)
  for (const text of [
    `<tool_call>\n${json}\n</tool_call>`,
    json,
    '<tool_call><function=bash></function></tool_call>',
  ]) {
    fixture.provider.script = [text]
    const run = await fixture.run(['-y', 'go'])
    assert.deepEqual([...getCodeAndStdout(run), /tool parser/.test(run.stderr)], [4, '', true])
    assert.deepEqual(getCodeAndStdout(await fixture.run(['-y', 'repeat'], { input: text })), [0, `${text}\n`])
    assert.equal((await fixture.run(['-t', 'none', 'go'])).code, 0)
  }
  assert.ok(!existsSync(join(fixture.cwd, 'ran')))
})

test('slow regular expressions and very large responses finish in bounded time', async (t) => {
  const fixture = await createFixture(t, [JSON.stringify(`${'word '.repeat(40)}!`)])
  const slowPatternRun = await fixture.run(['--schema', '{"type":"string","pattern":"^(\\\\w+\\\\s?)*$"}', 'go'])
  // Bun's regular expression engine finishes before the timeout.
  assert.deepEqual(
    [slowPatternRun.code, (isBinary ? /does not match pattern/ : /pattern in the schema/).test(slowPatternRun.stderr)],
    [4, true],
  )
  for (const [flag, filler] of [
    ['--check', '\n'],
    ['--code', '`'],
    ['--cmd', ' '],
  ]) {
    fixture.provider.script = [{ text: `YES\n${filler.repeat(200_000)}x\``, pieces: 50_000 }]
    assert.ok([0, 4].includes((await fixture.run([flag, 'go'])).code))
  }
  fixture.write('.gitignore', `${'*a'.repeat(20)}*b\n`)
  fixture.write('a'.repeat(100), 'text')
  assert.ok([0, 2].includes((await fixture.run(['-f', '.', 'go'])).code))
})

test('keep-alive events do not reset the idle timeout', async (t) => {
  const frames = [': ping\n\n', 'data: {"type":"ping"}\n\n', 'data: {"choices":[{"delta":{}}]}\n\n', '\n']
  const server = createServer((request, response) => {
    const timer = setInterval(() => response.write(frames[request.url.split('/')[1]]), 50)
    response.on('close', () => clearInterval(timer))
  })
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
  t.after(() => server.close().closeAllConnections())
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', { profiles: { custom: { timeout: 0.5, retries: 0 } } })
  const runWithFrame = (index) =>
    fixture.run(['hi'], { env: { CHAT_BASE_URL: `http://127.0.0.1:${server.address().port}/${index}` } })
  for (const run of await Promise.all([...frames.keys()].map(runWithFrame))) {
    assert.deepEqual([run.code, /the profile's timeout/.test(run.stderr)], [3, true])
  }
})

test('an oversized event and a redirect loop abort the request', async (t) => {
  const fixture = await createLowMemoryFixture(t, [
    { events: ['x'.repeat(90 * MB)] },
    { status: 307, headers: { location: '/v1/chat/completions' } },
  ])
  assert.match(
    (await fixture.run(['hi'])).stderr,
    /response is too large.*limit of \d+ MB|stream event exceeds the limit of 64 MB/,
  )
  assert.deepEqual([(await fixture.run(['hi'])).code, fixture.requests.length], [3, 5])
})

test('non-streaming responses and the tool results of one round have size limits', async (t) => {
  const calls = Array.from({ length: 3000 }, () => ({ name: 'read', args: { path: 'page' } }))
  const fixture = await createFixture(t, [{ status: 200, body: 'x'.repeat(70 * MB) }, { calls, pieces: 100 }, 'ok'], {
    NODE_OPTIONS: '--max-old-space-size=400',
  })
  assert.match((await fixture.run(['hi'])).stderr, /non-streaming response exceeds the limit of 64 MB/)
  fixture.write('page', `${'x'.repeat(99)}\n`.repeat(500))
  assert.equal((await fixture.run(['-q', 'hi'])).stdout, 'ok\n')
  const results = fixture.getToolResults()
  assert.deepEqual(
    [results.length, results.findIndex((text) => /too large, so this call was not run/.test(text))],
    [3000, 672],
  )
})
