import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture } from '../support/fixture.js'

const writeAgent = (fixture, frontMatter) => fixture.configure('agents/helper.md', `---\n${frontMatter}\n---\nHelp.`)

test("an agent's model family is resolved, or falls back to the conversation's model with a notice", async (t) => {
  const fixture = await createFixture(t)
  writeAgent(fixture, 'model: Sonnet')
  assert.match((await fixture.run(['-a', 'helper', 'hi'])).stderr, /Model Sonnet not found for custom\. Using mock/)
  assert.equal(fixture.requests[0].body.model, 'mock')
  const env = { CHAT_BASE_URL: '', CHAT_MODEL: 'anthropic/claude-haiku-4-5' }
  assert.match(
    JSON.parse((await fixture.run(['-a', 'helper', '--dry-run', 'hi'], { env })).stdout).model,
    /^claude-sonnet-\d/,
  )
})

test("an agent's tool lists accept other agents' syntax, and unsupported entries produce one warning", async (t) => {
  const fixture = await createFixture(t)
  const getEnabledTools = async (frontMatter) => {
    writeAgent(fixture, frontMatter)
    const { stderr } = await fixture.run(['-y', '-a', 'helper', 'hi'])
    return [fixture.getToolNames(-1), stderr]
  }
  assert.deepEqual(await getEnabledTools('name: helper\ntools: Read, WebFetch'), [['read', 'web_fetch'], ''])
  for (const frontMatterLine of [
    'disallowedTools: Write, Edit, Bash',
    'tools: {write: false, edit: false, bash: false, read: true}',
    'disallowed-tools: [Write, Edit, "Bash(rm *)"]',
  ]) {
    const [tools] = await getEnabledTools(frontMatterLine)
    assert.deepEqual(
      ['read', 'write', 'edit', 'bash', 'sandbox'].filter((name) => tools.includes(name)),
      ['read'],
    )
  }
  assert.deepEqual(await getEnabledTools('tools: {"*": false, read: true}'), [['read'], ''])
  const [tools, stderr] = await getEnabledTools(
    'tools: Read, NotebookEdit, Bash(git log:*)\ntemperature: 0.2\npermissionMode: acceptEdits',
  )
  assert.deepEqual(tools, ['read'])
  assert.match(stderr, /^chat: The agent helper: .*NotebookEdit.*Bash\(git log:\*\).*temperature, permissionMode\.\n$/)
})

test("an agent's tool restrictions apply in every supported syntax, and invalid ones are rejected", async (t) => {
  const fixture = await createFixture(t)
  const getRemainingTools = async (content) => {
    fixture.configure('agents/helper.md', content)
    assert.equal((await fixture.run(['-y', '-a', 'helper', 'hi'])).stderr, '', content)
    return ['read', 'bash', 'subagent', 'web_fetch'].filter((name) => fixture.getToolNames(-1).includes(name))
  }
  for (const frontMatterLine of [
    'tools: {bash: off, task: deny, webfetch: no}',
    'disallowedTools: "Bash", "Task", "WebFetch"',
    'disallowedTools: [bash, Agent, web_fetch]',
    'tools: {"*": no, read: yes}',
  ])
    assert.deepEqual(await getRemainingTools(`---\n${frontMatterLine}\n---\nHelp.`), ['read'], frontMatterLine)
  assert.deepEqual(await getRemainingTools('<!-- generated -->\r\n\r\n---\r\ntools: Read\r\n---\r\nHelp.'), ['read'])
  writeAgent(fixture, 'tools: {bash: ask}')
  assert.match((await fixture.run(['-a', 'helper', 'hi'])).stderr, /tools\.bash must be true or false/)
})

test("an agent's permissionMode: plan starts read-only mode, and a restriction that cannot apply is rejected", async (t) => {
  const fixture = await createFixture(t)
  writeAgent(fixture, 'permissionMode: plan')
  assert.equal((await fixture.run(['-y', '-a', 'helper', 'hi'])).stderr, '')
  assert.deepEqual(
    ['read', 'write', 'edit', 'bash'].filter((name) => fixture.getToolNames(-1).includes(name)),
    ['read'],
  )
  for (const frontMatter of ['permission: {edit: deny}', 'sandbox_mode: read-only', 'permissionMode: pln']) {
    writeAgent(fixture, frontMatter)
    const { code, stderr } = await fixture.run(['-y', '-a', 'helper', 'hi'])
    assert.deepEqual([code, fixture.requests.length], [2, 1])
    assert.match(stderr, /Invalid agent file .*(permission|sandbox_mode)/)
  }
})
