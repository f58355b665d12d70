import assert from 'node:assert/strict'
import test from 'node:test'
import { startEditor } from '../support/acp.js'
import { addBatchApi } from '../support/batch-api.js'
import { createHttpErrorReply, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import {
  createAnthropicReply,
  createSearchFixture,
  createSearchReply,
  createSearchResult,
  createSearchUse,
  createTextBlock,
  PAGES,
  SEARCH_VENDORS,
  SOURCE_LIST,
} from '../support/search.js'

const TOOL_TYPES = { anthropic: 'web_search_20260318', openai: 'web_search', openrouter: 'openrouter:web_search' }
const ANTHROPIC = ['-m', 'anthropic/mock']
const withExaKey = ({ provider }) => ({ env: { EXA_API_KEY: 'exa-0123456789', EXA_BASE_URL: provider.url } })

/** Returns the type of each vendor search in the request, and `function` for the tool file. */
const listSearchTools = ({ requests }, index = -1) =>
  (requests.at(index).body.tools ?? []).flatMap(({ type = 'function', name, function: definition }) =>
    type.includes('web_search') || (name ?? definition?.name) === 'web_search' ? type : [],
  )

for (const vendor of SEARCH_VENDORS) {
  test(`${vendor}: a search shows as a call, with sources and its fee, and survives a change of tools`, async (t) => {
    const fixture = await createSearchFixture(t, [createSearchReply(vendor), 'ok'])
    const { stdout, stderr } = await fixture.run(['-m', `${vendor}/mock`, '--search', 'when'], withExaKey(fixture))
    assert.equal(stdout, `At noon.\n\n${SOURCE_LIST}\n`)
    assert.equal(stderr, vendor === 'openrouter' ? '✓ web_search\n' : '✓ web_search tides\n')
    assert.deepEqual(listSearchTools(fixture), [TOOL_TYPES[vendor]])
    assert.match((await fixture.run(['/usage'])).stdout, /\$0\.010/)
    assert.equal((await fixture.run(['-c', '-y', '-t', 'read', 'more'])).stdout, 'ok\n')
    assert.deepEqual(listSearchTools(fixture), [TOOL_TYPES[vendor]])
    await fixture.run(['-c', '--no-search', 'more'])
    assert.deepEqual(listSearchTools(fixture), [])
  })
}

test('a paused turn resumes in its container, and keeps all text through a change of vendor', async (t) => {
  const pause = { stop_reason: 'pause_turn', container: { id: 'container_1' } }
  const fixture = await createSearchFixture(t, [
    createAnthropicReply([createTextBlock('First.', [PAGES[0]]), createSearchUse('s1', 'tides')], pause),
    createAnthropicReply([
      createSearchResult('s1'),
      createTextBlock('At', PAGES),
      createTextBlock(' '),
      createTextBlock('noon.'),
    ]),
    'ok',
  ])
  const { stdout, stderr } = await fixture.run([...ANTHROPIC, '--search', 'when'])
  assert.deepEqual([stdout, stderr], [`First.\n\nAt noon.\n\n${SOURCE_LIST}\n`, '✓ web_search tides\n'])
  await fixture.run(['-c', 'more'])
  assert.deepEqual(
    fixture.requests.map(({ body }) => body.container),
    [undefined, 'container_1', undefined],
  )
  assert.match((await fixture.run(['-c', '-m', 'openai/mock', 'more'])).stderr, /Dropped: earlier search results\./)
  assert.deepEqual(listSearchTools(fixture), ['web_search'])
  assert.doesNotMatch(fixture.requests.at(-1).raw, /server_tool_use/)
  assert.match(
    (await fixture.run(['/export'])).stdout,
    /Call of `web_search`.*tides.*At noon.*2\. `Harbour news` <https/s,
  )
  assert.match((await fixture.run(['-c', '-m', 'custom/mock', 'more'])).stderr, /Continuing without search/)
})

test('fees reach the cost limit, and a new prompt removes the search that the pause left open', async (t) => {
  const blocks = [createSearchUse('s1', 'a'), createSearchResult('s1'), createSearchUse('s2', 'b')]
  const fixture = await createSearchFixture(t, [createAnthropicReply(blocks, { stop_reason: 'pause_turn' }), 'ok'])
  assert.match((await fixture.run([...ANTHROPIC, '--search', '--max-cost', '0.005', 'when'])).stderr, /cost limit/)
  assert.equal((await fixture.run(['-c', 'other'])).stdout, 'ok\n')
  assert.deepEqual(fixture.requests[1].raw.match(/"s\d"/g), ['"s1"', '"s1"'])
})

test('a failed search is shown, and the summed input of a search does not trigger compaction', async (t) => {
  const blocks = [
    createSearchUse('s1', 'a'),
    createSearchResult('s1', { error_code: 'unavailable' }),
    createTextBlock('No.'),
  ]
  const profiles = { anthropic: { contextWindow: 100_000, search: true } }
  const fixture = await createSearchFixture(t, [createAnthropicReply(blocks, undefined, 400_000), 'ok'], { profiles })
  assert.match((await fixture.run([...ANTHROPIC, 'when'])).stderr, /✗ web_search a: The search failed \(unavailable\)/)
  assert.equal((await fixture.run(['-c', 'more'])).stderr, '')
  assert.equal(fixture.requests.length, 2)
})

test('sources stay out of a structured answer, and their text is inert', async (t) => {
  const pages = [
    { title: 'A\x1b[2J\n2. B <https://b.example>', url: 'https://a.example/<x>\x1b]0;' },
    { url: 'javascript:1' },
  ]
  const blocks = [
    createTextBlock('Searching.'),
    createSearchUse('s1', 'a'),
    createSearchResult('s1'),
    createTextBlock('```sh\nls\n```', pages),
  ]
  const fixture = await createSearchFixture(t, [createAnthropicReply(blocks)])
  const source = { title: 'A [2J 2. B ‹https://b.example›', url: 'https://a.example/%3Cx%3E%1B]0;' }
  const { stdout, stderr } = await fixture.run([...ANTHROPIC, '--search', '--cmd', 'list'])
  assert.deepEqual([stdout, stderr], ['ls\n', `✓ web_search a\nSources:\n1. ${source.title} <${source.url}>\n`])
  const events = parseJsonLines((await fixture.run([...ANTHROPIC, '--search', '--json', 'list'])).stdout)
  assert.deepEqual(events.find(({ type }) => type === 'answer').sources, [source])
})

test('search is off by default, and a provider without one needs the tool', async (t) => {
  const fixture = await createSearchFixture(t, ['ok'])
  await fixture.run([...ANTHROPIC, 'when'])
  assert.deepEqual(listSearchTools(fixture), [])
  const { code, stderr } = await fixture.run(['--search', 'when'])
  assert.equal(code, 2)
  assert.match(stderr, /anthropic, openai or openrouter.*EXA_API_KEY or JINA_API_KEY/)
  await fixture.run(['--search', '-t', 'none', 'when'], withExaKey(fixture))
  assert.deepEqual(listSearchTools(fixture), ['function'])
})

test('a deny or ask rule stops the search of a stored conversation', async (t) => {
  const fixture = await createSearchFixture(t, ['ok'])
  await fixture.run([...ANTHROPIC, '--search', '--read-only', 'when'])
  for (const permissions of [{ deny: ['web_search'] }, { deny: ['WebSearch(*secret*)'] }, { ask: ['web_*'] }]) {
    fixture.setSettings({ permissions })
    assert.match((await fixture.run(['-c', 'more'])).stderr, /^chat: Web search is off/)
    assert.deepEqual(listSearchTools(fixture), [])
    fixture.setSettings({})
    await fixture.run(['-c', 'more'])
    assert.deepEqual(listSearchTools(fixture), [TOOL_TYPES.anthropic])
  }
})

test("a fallback takes over the profile's search", async (t) => {
  const script = [createHttpErrorReply(503, { message: 'down' }), createSearchReply('openai')]
  const fixture = await createSearchFixture(t, script, {
    profiles: { anthropic: { search: true, fallback: 'openai/mock' } },
  })
  assert.equal((await fixture.run([...ANTHROPIC, 'when'])).stdout, `At noon.\n\n${SOURCE_LIST}\n`)
  assert.deepEqual(listSearchTools(fixture), ['web_search'])
})

test('a subagent searches, and returns its sources', async (t) => {
  const script = [createToolCallReply('subagent', { prompt: 'when' }), createSearchReply('anthropic'), 'ok']
  const fixture = await createSearchFixture(t, script)
  assert.equal((await fixture.run([...ANTHROPIC, '--search', '-y', 'delegate'])).stdout, 'ok\n')
  assert.deepEqual(listSearchTools(fixture, 1), [TOOL_TYPES.anthropic])
  assert.match(fixture.requests[2].raw, /Tide tables/)
})

test('search is part of the identity of a job, and a stored row keeps its sources', async (t) => {
  const fixture = await createSearchFixture(t, ['ok', createSearchReply('openai')])
  const runJob = (...flags) =>
    fixture.run(['-m', 'openai/mock', '-s', 'job', '--each', ...flags, 'when'], { input: 'a\n' })
  await runJob()
  for (const { stdout } of [await runJob('--search'), await runJob('--search')])
    assert.deepEqual(parseJsonLines(stdout), [{ input: 'a', output: 'At noon.', sources: PAGES }])
  assert.equal(fixture.requests.length, 2)
  assert.deepEqual(listSearchTools(fixture), ['web_search'])
  assert.match((await fixture.run(['-s', 'job', '/usage'])).stdout, /\$0\.010/)
})

test('an editor receives the search as a call and then the sources, also in a loaded session', async (t) => {
  const fixture = await createSearchFixture(t, [createSearchReply('anthropic')])
  const args = [...ANTHROPIC, '--search']
  const editor = await startEditor(fixture, { args })
  const { sessionId } = await editor.request('session/new', { cwd: fixture.cwd, mcpServers: [] })
  await editor.request('session/prompt', { sessionId, prompt: [{ type: 'text', text: 'when' }] })
  editor.server.child.stdin.end()
  await editor.server.done
  const secondEditor = await startEditor(fixture, { args })
  await secondEditor.openSession({ sessionId }, 'session/load')
  for (const { getUpdates, getText } of [editor, secondEditor]) {
    assert.deepEqual(
      getUpdates('tool_call').map(({ title, kind }) => [title, kind]),
      [['web_search tides', 'search']],
    )
    assert.equal(getUpdates('tool_call_update').at(-1).status, 'completed')
    assert.equal(getText(), `At noon.\n\n${SOURCE_LIST.replace('\n', '\n\n')}`)
  }
})

test('a row of a batch has its sources, and its format applies to the text after the search', async (t) => {
  const content = [
    createTextBlock('No idea yet.'),
    createSearchUse('s1', 'a'),
    createSearchResult('s1'),
    createTextBlock('yes', PAGES),
  ]
  const usage = { input_tokens: 10, output_tokens: 5, server_tool_use: { web_search_requests: 1 } }
  const fixture = await createSearchFixture(t, [{ status: 200, body: { content, usage, stop_reason: 'end_turn' } }])
  addBatchApi(fixture.provider, {})
  const args = [...ANTHROPIC, '-s', 'job', '--each', '--batch', '--search', '--check', 'tidal']
  const { stdout, stderr } = await fixture.run(args, { input: 'a\nb\n' })
  assert.deepEqual(
    parseJsonLines(stdout),
    ['a', 'b'].map((input) => ({ input, output: true, sources: PAGES })),
    stderr,
  )
  assert.match((await fixture.run(['-s', 'job', '/usage'])).stdout, /\$0\.020/)
})
