// Tests that `pipechat/kit` is documented, and that the bundled tools depend on no other internal module.

import assert from 'node:assert/strict'
import { once } from 'node:events'
import { cpSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join, parse } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, projectRoot } from '../support/fixture.js'

const readRepositoryFile = (path) => readFileSync(join(projectRoot, path), 'utf8')
const manual = readRepositoryFile('docs/kit.md')

// Started before the first test is declared: --test-force-exit can drop tests declared after a top-level await.
const pageServer = createServer((_, response) =>
  response.writeHead(200, { 'content-type': 'text/html' }).end('<h1>Title</h1>'),
)

await once(pageServer.listen(0, '127.0.0.1').unref(), 'listening')
const pageUrl = `http://127.0.0.1:${pageServer.address().port}/`

test('docs/kit.md documents exactly the exports of the kit', () => {
  const exportLists = [...readRepositoryFile('src/kit/index.ts').matchAll(/^export (?:type )?\{([^}]*)\}/gm)].map(
    ([, exportList]) => exportList,
  )
  const exportedNames = exportLists.flatMap((exportList) => exportList.replaceAll('type ', '').match(/\w+/g))
  const documentedNames = [...manual.matchAll(/^\| `(\w+)/gm)].map(([, name]) => name)
  assert.ok(exportedNames.includes('locate'))
  assert.deepEqual(documentedNames.sort(), exportedNames.sort())
})

test('the examples in docs/kit.md run successfully', async (t) => {
  const calls = [createToolCallReply('headings', { path: 'a.md' }), createToolCallReply('trim', { path: 'a.md' })]
  const fixture = await createFixture(t, [...calls, 'ok'])
  const [headingsSource, trimSource] = [...manual.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => code)
  fixture.configure('tools/headings.ts', headingsSource)
  fixture.configure('tools/trim.ts', trimSource)
  fixture.write('a.md', '# One\r\ntext  \r\n## Two\r\n')
  await fixture.run(['-y', 'go'])
  assert.deepEqual(fixture.getToolResults(), ['# One\n## Two', 'Trimmed a.md.'])
  assert.equal(fixture.read('a.md'), '# One\r\ntext\r\n## Two\r\n')
})

const EDIT_MARKER = 'Edited copy.'
const isTypeScript = (file) => file.endsWith('.ts')
const bundledEntries = readdirSync(join(projectRoot, 'tools')).filter((name) => !name.startsWith('_'))

test('a bundled tool imports only the kit, types, libraries and its own files', () => {
  const files = readdirSync(join(projectRoot, 'tools'), { recursive: true }).filter(isTypeScript)
  const forbiddenImports = files.flatMap((file) => {
    const toolDirectory = `${file.split('/')[0]}/`
    const imports = readRepositoryFile(`tools/${file}`).matchAll(
      /(import type [^']*)?(?:from |import\(|require\()'([^']+)'/g,
    )
    const isForbiddenImport = ([, typeOnlyPrefix, path]) =>
      (path.startsWith('.') && !join(file, '..', path).startsWith(toolDirectory)) ||
      (path === 'pipechat' && !typeOnlyPrefix)
    return [...imports].filter(isForbiddenImport).map(([, , path]) => `${file}: ${path}`)
  })
  assert.ok(files.length >= bundledEntries.length)
  assert.deepEqual(forbiddenImports, [])
})

/** Copies the bundled tool `entry` to the config directory, and applies one replacement to its main file. */
function installEditedCopy(fixture, entry, [pattern, replacement]) {
  const copyPath = join(fixture.config, 'tools', entry)
  cpSync(join(projectRoot, 'tools', entry), copyPath, { recursive: true })
  const mainPath = statSync(copyPath).isDirectory() ? join(copyPath, 'index.ts') : copyPath
  const source = readFileSync(mainPath, 'utf8')
  const editedSource = source.replace(pattern, replacement)
  assert.notEqual(editedSource, source, `${entry} has no ${pattern}`)
  writeFileSync(mainPath, editedSource)
}

const createMarkerEdit = (text) => [text, `$&'${EDIT_MARKER} ' + `]
const DESCRIPTION_EDIT = createMarkerEdit(/^ +description:\s/m)

/** Setup and call arguments for each tool. `keys` is the terminal text to wait for, followed by the input to send. */
const CASES = {
  read: { args: { path: 'a.txt' }, result: 'one\n' },
  write: {
    // An empty file can be replaced without being read.
    prepare: (fixture) => fixture.write('a.txt', ''),
    args: { path: 'a.txt', content: 'two\n' },
    result: 'Replaced a.txt (4 bytes).',
    expectedContent: 'two\n',
  },
  edit: {
    args: { path: 'a.txt', old: 'one', new: 'two' },
    result: 'Edited a.txt (1 replacement).',
    expectedContent: 'two\n',
  },
  glob: { args: { pattern: '*.txt' }, result: 'a.txt' },
  grep: { args: { pattern: 'on.' }, result: 'a.txt:1:one' },
  bash: { args: { command: 'cat a.txt' }, result: 'one\n' },
  sandbox: { args: { command: 'cat a.txt' }, result: 'one\n' },
  subagent: { edit: createMarkerEdit('const BASE_DESCRIPTION = ') },
  // These tools load their libraries lazily, on the first call.
  ask: { args: { questions: [{ message: 'Name?' }] }, keys: ['◆  Name?', 'Ada\r'], result: '["Ada"]' },
  widget: {
    args: { name: 'cat', source: '(defcomponent cat () (view (text "猫")) (bind :enter (emit "done")))' },
    keys: ['猫', '\r'],
    result: '"done"',
  },
  memory: {
    args: { action: 'retrieve', text: 'tea' },
    result: '{"id":"a","text":"tea"}',
    prepare: (fixture) => fixture.write(join(fixture.state, 'memory.jsonl'), '{"id":"a","text":"tea"}\n'),
  },
  web_fetch: { args: { url: pageUrl }, result: `URL: ${pageUrl}\n\n# Title` },
  web_search: { env: { EXA_API_KEY: 'exa-0123456789' } },
  mcp: {
    tool: 'server_echo',
    edit: [
      '    const tools = createServerTools(server, listing, serverNames, host)',
      `$&.map((tool) => ({ ...tool, description: '${EDIT_MARKER}' }))`,
    ],
    args: {},
    result: 'called echo',
    prepare(fixture) {
      const args = [join(projectRoot, 'test/fixtures/mcp/plain-server.js'), join(fixture.home, 'notes')]
      fixture.configure('config.yaml', {
        mcpServers: { server: { command: process.execPath, args, startupTimeout: 45 } },
      })
    },
  },
  scripts: {
    tool: 'greet',
    edit: ['source: file,', `source: file, description: '${EDIT_MARKER}',`],
    args: {},
    result: 'hello\n',
    prepare: (fixture) =>
      fixture.configure('tools/greet.sh', '#!/bin/sh\n# ---\n# description: Greet\n# ---\necho hello\n', {
        mode: 0o755,
      }),
  },
}

/** Bundled extensions that define no tool for the model. */
const NON_TOOL_EXTENSIONS = ['package', 'observers', 'answers', 'prompts', 'hooks', 'until']

for (const entry of bundledEntries.filter((name) => !NON_TOOL_EXTENSIONS.includes(parse(name).name))) {
  const { name } = parse(entry)
  const { tool = name, edit = DESCRIPTION_EDIT, args, result, expectedContent = 'one\n', ...setup } = CASES[name] ?? {}

  test(`an edited copy of ${entry} overrides the bundled tool`, async (t) => {
    const fixture = await createFixture(t, ['ok'], setup.env)
    fixture.write('a.txt', 'one\n')
    setup.prepare?.(fixture)
    installEditedCopy(fixture, entry, edit)
    const { code, stderr } = await fixture.run(['load the tools'])
    assert.deepEqual([code, stderr], [0, ''])

    fixture.requests.length = 0
    fixture.provider.script = args ? [createToolCallReply(tool, args), 'All done.'] : ['All done.']
    if (setup.keys) {
      const terminal = await fixture.terminal(['-y', 'go'])
      await terminal.waitFor(setup.keys[0])
      terminal.type(setup.keys[1])
      await terminal.waitFor('All done.')
    } else await fixture.run(['-y', 'go'])
    const definitions = fixture.requests[0].body.tools
      .map((definition) => definition.function)
      .filter((definition) => definition.name === tool)
    assert.equal(definitions.length, 1)
    assert.ok(definitions[0].description.startsWith(EDIT_MARKER), definitions[0].description)
    if (args) assert.deepEqual([fixture.getToolResults(), fixture.read('a.txt')], [[result], expectedContent])
  })
}

test('an edited copy of package overrides the bundled extension', async (t) => {
  const fixture = await createFixture(t)
  installEditedCopy(fixture, 'package', createMarkerEdit('const NO_PACKAGES_MESSAGE = '))
  const { stdout, stderr } = await fixture.run(['/package', 'list'])
  assert.equal(stderr, '')
  assert.ok(stdout.startsWith(`${EDIT_MARKER} No packages.`), stdout)
})

test('a package lists only the tools and agents that are loaded from it', async (t) => {
  const fixture = await createFixture(t)
  const createScriptSource = (name) => `#!/bin/sh\n# ---\n# name: ${name}\n# description: x\n# ---\n`
  fixture.write('extras/tools/shown.sh', createScriptSource('shown'), { mode: 0o755 })
  fixture.write('extras/tools/hidden.test.js', createScriptSource('hidden'), { mode: 0o755 })
  for (const name of ['Critic', 'README', '_draft']) fixture.write(`extras/agents/${name}.md`, 'Be brief.')
  await fixture.run(['-y', '/package', 'add', './extras'])
  const [{ items }] = JSON.parse((await fixture.run(['--json', '/package', 'list'])).stdout)
  assert.deepEqual(
    items.map(({ kind, name }) => `${kind} ${name}`),
    ['tool shown', 'agent critic'],
  )
  await fixture.run(['-y', 'go'])
  assert.deepEqual([fixture.getToolNames().includes('shown'), fixture.getToolNames().includes('hidden')], [true, false])
  assert.deepEqual(fixture.requests[0].raw.match(/- (critic|readme|_draft):/gi), ['- critic:'])
})

test('an edited copy of observers.ts overrides the bundled extension', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', { observers: { log: { command: ['sh', '-c', 'cat >> events'] } } })
  installEditedCopy(fixture, 'observers.ts', createMarkerEdit('const input = '))
  const { code, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, stderr], [0, ''])
  assert.ok(fixture.read('events').startsWith(`${EDIT_MARKER} {`))
  assert.equal(fixture.read('events').match(/"turn\.end"/g).length, 1)
})

test('an edited copy of hooks overrides the bundled extension', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', { hooks: { UserPromptSubmit: [{ hooks: [{ command: 'echo added' }] }] } })
  installEditedCopy(fixture, 'hooks', createMarkerEdit('const baseName = '))
  const { code, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, stderr], [0, ''])
  assert.deepEqual(fixture.requests[0].body.messages.at(-1).content.match(/<hook name=.*\n.*/g), [
    `<hook name="${EDIT_MARKER} UserPromptSubmit (echo added)">\nadded`,
  ])
})

test('an edited copy of until.ts overrides the bundled extension', async (t) => {
  const fixture = await createFixture(t, ['done'])
  installEditedCopy(fixture, 'until.ts', ['MAX_CONTINUATIONS = 5', 'MAX_CONTINUATIONS = 1'])
  const { code } = await fixture.run(['--until', 'false', 'go'])
  assert.deepEqual([code, fixture.requests.length], [4, 2])
})

test('grep reads a complete file when read() returns partial chunks', {
  skip: !existsSync('/proc/self/smaps'),
}, async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('grep', { pattern: '\\[stack\\]', path: '/proc/self/smaps' }),
    'ok',
  ])
  await fixture.run(['-y', 'go'])
  assert.match(fixture.getToolResults()[0], /\n\d{3,}:.*\[stack\]/)
})
