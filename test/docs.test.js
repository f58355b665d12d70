// Runs the examples of the manual, and of its released versions.
// A block that cannot run here, such as an install command, is marked `bash`.
import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test from 'node:test'
import { addBatchApi } from './support/batch-api.js'
import { createFixture, createToolCallReply, projectRoot } from './support/fixture.js'
import { PNG } from './support/samples.js'
import { createBadRequestReply, createVendorFixture } from './support/vendor.js'

const TUTORIAL_PATH = 'docs/tutorial.md'
const pages = [
  'README.md',
  'test/fixtures/manual-0.1.0.md',
  'test/fixtures/manual-0.2.0.md',
  ...readdirSync(join(projectRoot, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
]

/** Rejects the parameters that the default Anthropic and OpenAI models reject. */
function createDefaultReply({ raw, body }) {
  if (body.model !== 'mock' && /"temperature"|"type":"disabled"/.test(raw))
    return createBadRequestReply('That is not supported.')
  const sampleValues = { string: 'text', integer: 1, boolean: true, array: [] }
  const format = body.response_format?.json_schema ?? body.text?.format ?? body.output_config?.format
  if (raw.includes('JSON Schema: {\\"type\\":\\"array')) return '[]'
  if (raw.includes('YES, NO')) return 'YES'
  const fields = format?.schema.properties
  if (fields)
    return JSON.stringify(
      Object.fromEntries(Object.entries(fields).map(([name, { type }]) => [name, sampleValues[type]])),
    )
  return raw.includes('one fenced block') ? '```\ntrue\n```' : 'an answer'
}

async function createProjectFixture(t, vendor) {
  const fixture = vendor
    ? await createVendorFixture(t, vendor, createDefaultReply)
    : await createFixture(t, createDefaultReply, { WORK_KEY: 'key' })
  addBatchApi(fixture.provider)
  const files = {
    'messages.txt': 'I want a refund.\n',
    'page.txt': 'Ada, 36',
    'a.py': 'x = 1',
    'package.json': '{"scripts": {"test": "true"}}',
    'src/a.ts': 'x',
    'tickets.json': '[1, 2]',
    'tickets.csv': 'id,text\n1,a\n',
    'screenshot.png': PNG,
  }
  for (const [name, content] of Object.entries(files)) fixture.write(name, content)
  fixture.write('person.json', '{"type": "object", "properties": {"name": {"type": "string"}}}')
  await fixture.run(['an earlier question'])
  return fixture
}

const runners = {
  sh: (fixture, code) =>
    fixture.shell(`set -e; git init -q; journalctl() { echo log; }; git() { echo diff; }\n${code}`),
  yaml: (fixture, code) =>
    fixture.configure('config.yaml', code) && fixture.run(['/think', '--dry-run', '-m', 'custom']),
  async ts(fixture, code) {
    fixture.configure('tools/example.ts', code)
    const command = /^ {2}command: '(\w+)'/m.exec(code)?.[1]
    if (command) return fixture.run([`/${command}`])
    if (/^ {2}hook: /m.test(code)) return fixture.run(['go'])
    const run = await fixture.run(['/tools'])
    assert.match(run.stdout, /example\.ts\)/)
    return run
  },
  js(fixture, code) {
    symlinkSync(projectRoot, join(dirname(fixture.write('node_modules/.keep', '')), 'pipechat'))
    return fixture.run([fixture.write('example.mjs', code)], { command: [process.execPath] })
  },
}

const listAnchors = (file) =>
  [...readFileSync(file, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )

const extractCodeBlocks = (text) => [...text.matchAll(/^```(sh|yaml|ts|js)\n(.*?)^```/gms)]

test('the tutorial runs from start to end on a terminal', async (t) => {
  const fixture = await createFixture(t, (request) => {
    const { role, content } = request.body.messages.at(-1)
    if (role === 'tool') return `The result: ${content}`
    if (content.includes('change the plums'))
      return createToolCallReply('edit', { path: 'stock.txt', old: 'plums 7', new: 'plums 8' })
    if (content.includes('roll a die')) return createToolCallReply('roll', { sides: 20 })
    return content === 'name one planet' ? 'Mars' : createDefaultReply(request)
  })
  const text = readFileSync(join(projectRoot, TUTORIAL_PATH), 'utf8')
  const script = extractCodeBlocks(text).map(([, , code]) => code)
  const terminal = await fixture.terminal(`set -e\n${script.join('')}`, { env: { EDITOR: 'sed -i s/colour/planet/' } })
  await terminal.waitFor('Auto: stop')
  for (const line of /```text\n(.*?)\n```/s.exec(text)[1].split('\n')) assert.ok(terminal.text().includes(line), line)
  terminal.type('\r')
  await terminal.waitFor('Send it now')
  terminal.type('\r')
  assert.equal(await terminal.done, 0)
  assert.match(terminal.text(), /\+plums 8.*Restored stock.txt.*Mars.*✓ roll.*The result: \d+/s)
})

test('each message that the troubleshooting page quotes is in the source', () => {
  const files = ['src', 'tools'].flatMap((directory) =>
    readdirSync(join(projectRoot, directory), { recursive: true }).map((name) => join(projectRoot, directory, name)),
  )
  const source = files
    .filter((file) => file.endsWith('.ts'))
    .map((file) => readFileSync(file, 'utf8'))
    .join('\n')
  const quotedMessages = [
    ...readFileSync(join(projectRoot, 'docs/troubleshooting.md'), 'utf8').matchAll(/^\| `(.*?)` +\|/gm),
  ]
  const parts = quotedMessages.flatMap(([, message]) => message.split('…').map((part) => part.trim()))
  assert.ok(parts.length > 20)
  assert.deepEqual(
    parts.filter((part) => !source.includes(part)),
    [],
  )
})

for (const page of pages) {
  const text = readFileSync(join(projectRoot, page), 'utf8')

  test(`${page}: links resolve`, () => {
    const isBroken = ([, path, anchor]) => {
      const file = join(projectRoot, path ? dirname(page) : page, path)
      return !existsSync(file) || (anchor && !page.startsWith('test/') && !listAnchors(file).includes(anchor))
    }
    const links = [...text.matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)]
    assert.deepEqual(links.filter(isBroken).map(String), [])
  })

  for (const [, language, code] of page === TUTORIAL_PATH ? [] : extractCodeBlocks(text)) {
    // Examples that configure MCP servers would start or connect to them.
    if (/^mcpServers:/m.test(code)) continue
    test(`${page}: ${code.split('\n')[0]}`, async (t) => {
      const runsOnVendors = language === 'sh' && !page.startsWith('test/')
      for (const vendor of runsOnVendors ? [undefined, 'anthropic', 'openai'] : [undefined]) {
        const { code: exitCode, stderr } = await runners[language](await createProjectFixture(t, vendor), code)
        assert.equal(exitCode, 0, `${vendor}: ${stderr}`)
      }
    })
  }
}
