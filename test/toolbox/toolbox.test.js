import assert from 'node:assert/strict'
import { cpSync, existsSync, readdirSync, readFileSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, projectRoot } from '../support/fixture.js'

const createToolSource = (fields) => `export default { description: 'A test tool', readOnly: true, ${fields} }`

test("a tool's stack trace goes to /logs with its file and line, and not to the model", async (t) => {
  const calls = ['late', 'early', 'read'].map(
    (name) => createToolCallReply(name, name === 'read' ? { path: 'none' } : {}).calls[0],
  )
  const fixture = await createFixture(t, [{ calls }, 'ok'])
  const sourcePrefix = "type Unused = string\nexport default {\n  description: 'x',\n  readOnly: true,\n"
  fixture.configure('tools/late.ts', `${sourcePrefix}  run(): string {\n    throw new Error('boom')\n  },\n}`)
  fixture.configure('tools/early.ts', `${sourcePrefix}  pre: (args: any) => args.a.b,\n  run: () => '',\n}`)
  await fixture.run(['go'])
  assert.doesNotMatch(fixture.getToolResults().join(), /\.ts:\d/)
  const { stdout } = await fixture.run(['/logs'])
  assert.match(stdout, /log of late\nError: boom\n.*tools\/late\.ts:6:/)
  assert.match(stdout, /log of early\nTypeError.*\n.*tools\/early\.ts:5:/)
  assert.doesNotMatch(stdout, /log of read/)
})

test('every declared library is documented, and a tool file can import it', async (t) => {
  const { toolLibraries } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8'))
  const manual = readFileSync(join(projectRoot, 'docs/tools.md'), 'utf8')
  assert.deepEqual(
    toolLibraries.filter((name) => !manual.includes(`\`${name}\``)),
    [],
  )
  const fixture = await createFixture(t)
  const imports = toolLibraries.map((name, index) => `import * as library${index} from '${name}'`)
  const importChecks = toolLibraries.map(
    (_, index) => `Object.keys(library${index}).length > 0 || typeof library${index} === "function"`,
  )
  fixture.configure(
    'tools/all.ts',
    `${imports.join('\n')}
    import { consola } from 'consola'
    import MiniSearch from 'minisearch'
    import width from 'string-width'
    import picomatch from 'picomatch'
    new MiniSearch({ fields: [width('a') + picomatch('*')('a')] })
    export default { command: 'all', description: 'x', run: () => (consola.info('aside'), String([${importChecks}].every(Boolean))) }`,
  )
  const run = await fixture.run(['/all'])
  assert.deepEqual([run.stdout, /aside/.test(run.stderr)], ['true\n', true])
})

test('TypeScript, ES module, CommonJS and directory tools load without a build step', async (t) => {
  const fixture = await createFixture(t, [{ calls: ['a', 'b', 'c', 'd'].map((name) => ({ name })) }, 'ok'])
  fixture.configure(
    'tools/a.ts',
    `\ufeffimport type { Tool } from 'pipechat'\r\nenum E { X = 7 }\r\n${createToolSource('run: (): number => E.X')} satisfies Tool`,
  )
  fixture.configure(
    'tools/b.mjs',
    `import { parse } from 'yaml'\nconst value = await parse('[1]')\nconsole.log('noise')\nconsole.dir({})\nconsole.table([1])\nconsole.count()\n${createToolSource('run: () => value')}`,
  )
  fixture.configure('tools/c.js', `module.exports = { description: 'x', readOnly: true, run() {} }`)
  fixture.configure(
    'tools/d/index.ts',
    `import { word } from './word.ts'\n${createToolSource('run: () => word + import.meta.url.slice(-8)')}`,
  )
  fixture.configure('tools/d/word.ts', 'export const word: string = "in "')
  assert.equal((await fixture.run(['go'])).stdout, 'ok\n')
  assert.deepEqual(fixture.getToolResults(), ['7', '[1]', '(no output)', 'in index.ts'])
})

test('definitions are cached until a file or its import changes, and a module loads on its first call', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('tools/_text.ts', 'export const text = "one"')
  fixture.configure(
    'tools/lazy.ts',
    `import { text } from './_text.ts'\nconsole.error('loaded')\nexport default { description: text, readOnly: true, run: () => text }`,
  )
  const getDescription = () =>
    fixture.requests.at(-1).body.tools.find(({ function: definition }) => definition.name === 'lazy').function
      .description
  assert.match((await fixture.run(['hi'])).stderr, /loaded/)
  assert.equal((await fixture.run(['hi'])).stderr, '')
  fixture.configure('tools/_text.ts', 'export const text = "two"')
  await fixture.run(['hi'])
  assert.equal(getDescription(), 'two')
})

test('a factory function returns several tools, and runs again when its dependencies change', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure(
    'tools/many.js',
    `export default (host) => [host.env('EXTRA') ?? 'none', host.settings.mine ?? 'unset'].map((name) => ({ name, description: 'x', readOnly: true, run() {} }))`,
  )
  await fixture.run(['hi'])
  assert.deepEqual(fixture.getToolNames().slice(-2), ['none', 'unset'])
  fixture.configure('config.yaml', 'mine: set')
  await fixture.run(['hi'], { env: { EXTRA: 'extra' } })
  assert.deepEqual(fixture.getToolNames(1).slice(-2), ['extra', 'set'])
})

test("a user's file overrides a bundled one, and an invalid file is reported and skipped", async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('read'), 'ok'])
  fixture.configure('tools/read.js', createToolSource('run: () => "mine"'))
  fixture.configure('tools/syntax.ts', 'export default {{')
  fixture.configure('tools/shape.js', 'export default { description: "no run" }')
  fixture.configure('tools/bad name.js', createToolSource('run() {}'))
  const run = await fixture.run(['hi'])
  assert.equal(run.code, 0)
  for (const name of ['syntax.ts', 'shape.js', 'bad name.js'])
    assert.ok(run.stderr.includes(`${name} was skipped`), name)
  assert.deepEqual(fixture.getToolResults(), ['mine'])
})

test('the template is a working tool', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('append', { path: 'log.txt', line: 'hello' }), 'ok'])
  cpSync(join(projectRoot, 'tools/_template.ts'), join(fixture.config, 'tools/append.ts'))
  await fixture.run(['-y', 'go'])
  assert.equal(fixture.read('log.txt'), 'hello\n')
  await fixture.run(['/undo'])
  assert.equal(existsSync(join(fixture.cwd, 'log.txt')), false)
})

test('removing any bundled tool removes only that feature', async (t) => {
  const fixture = await createFixture(t)
  const copyDirectory = join(fixture.home, 'product')
  for (const entry of ['bin', 'dist', 'tools', 'skills', 'system_prompt.md', 'package.json'])
    cpSync(join(projectRoot, entry), join(copyDirectory, entry), { recursive: true })
  const options = { command: [process.execPath, join(copyDirectory, 'bin/chat')] }
  await fixture.run(['-y', 'hi'], options)
  const allToolNames = fixture.getToolNames()
  for (const file of readdirSync(join(copyDirectory, 'tools')).filter((name) => !name.startsWith('_'))) {
    const name = file.replace('.ts', '')
    const toolReply =
      name === 'read' ? createToolCallReply('grep', { pattern: 'needle' }) : createToolCallReply('read', { path: 'a' })
    fixture.write('a', 'needle')
    fixture.provider.script = ({ body }) => (body.messages.length > 2 ? 'ok' : toolReply)
    renameSync(join(copyDirectory, 'tools', file), join(copyDirectory, 'removed'))
    assert.equal((await fixture.run(['-yq', 'hi'], options)).stdout, 'ok\n')
    assert.deepEqual(
      fixture.getToolNames(-1),
      allToolNames.filter((toolName) => toolName !== name),
    )
    assert.match(fixture.getToolResults()[0], /needle/)
    renameSync(join(copyDirectory, 'removed'), join(copyDirectory, 'tools', file))
  }
})

test('the first request with every bundled tool is at most 6 KB', async (t) => {
  const fixture = await createFixture(t)
  await (await fixture.terminal(['hi'])).done
  assert.ok(fixture.getToolNames().includes('widget') && fixture.getToolNames().includes('bash'))
  assert.ok(fixture.requests[0].raw.length <= 6144, `${fixture.requests[0].raw.length} bytes`)
})
