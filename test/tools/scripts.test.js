import assert from 'node:assert/strict'
import { chmodSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, isRunning, waitUntil } from '../support/fixture.js'

const EXECUTABLE_MODE = { mode: 0o755 }
const formatShellScript = (body, ...fields) =>
  ['#!/bin/sh', '# ---', '# description: A test', ...fields.map((field) => `# ${field}`), '# ---', body, ''].join('\n')
const ADD_SCRIPT = `#!/usr/bin/env node
// A comment may come first.
// ---
// description: Use when: two numbers need adding
// parameters:
//   type: object
//   properties:
//     a: { type: number }
//     b: { type: number }
//
//   required: [a, b]
// readOnly: true
// ---
const { a, b } = JSON.parse(require('node:fs').readFileSync(0, 'utf8'))
process.stdout.write(String(a + b))
`

async function runScript(t, script, args) {
  const fixture = await createFixture(t, [createToolCallReply('job', args), 'done'])
  fixture.configure('tools/job.sh', script, EXECUTABLE_MODE)
  const { code, stderr } = await fixture.run(['--yes', 'go'])
  assert.equal(code, 0, stderr)
  return [fixture.getToolResults()[0], fixture]
}

for (const [variant, script] of [
  ['clean', ADD_SCRIPT],
  ['with CRLF', ADD_SCRIPT.replaceAll('\n', '\r\n')],
]) {
  test(`a script's header defines a tool: ${variant}`, async (t) => {
    const fixture = await createFixture(t, [
      createToolCallReply('add', { a: 1 }),
      createToolCallReply('add', { a: 2, b: 3 }),
      'done',
    ])
    fixture.configure('tools/add.js', script, EXECUTABLE_MODE)
    const { code, stderr } = await fixture.run(['-q', 'go'])
    assert.deepEqual([code, stderr], [0, ''])
    assert.deepEqual(fixture.requests[0].body.tools.find((tool) => tool.function.name === 'add').function, {
      name: 'add',
      description: 'Use when: two numbers need adding',
      parameters: {
        type: 'object',
        properties: { a: { type: 'number' }, b: { type: 'number' } },
        required: ['a', 'b'],
      },
    })
    assert.match(fixture.getToolResults()[0], /^Error: /)
    assert.equal(fixture.getToolResults()[1], '5')
  })
}

test('a script runs in the workspace, its arguments are not evaluated, and its stderr is only logged', async (t) => {
  const args = { text: '$(touch hacked) "é"\n' }
  const [result, fixture] = await runScript(
    t,
    formatShellScript('pwd; cat; echo chatter >&2', 'parameters: { type: object }'),
    args,
  )
  assert.equal(result.trim(), `${fixture.cwd}\n${JSON.stringify(args)}`)
  assert.match((await fixture.run(['/logs'])).stdout, /chatter/)
})

test('a script that is not read-only needs approval', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('renamed'), 'done'])
  fixture.configure('tools/job.sh', formatShellScript('touch ran', 'name: renamed'), EXECUTABLE_MODE)
  assert.equal((await fixture.run(['-t', 'renamed', 'go'])).code, 5)
  assert.equal(existsSync(join(fixture.cwd, 'ran')), false)
})

test('a #! line after a BOM is recognized', async (t) => {
  const [result] = await runScript(t, `\uFEFF${formatShellScript('printf ok')}`)
  assert.equal(result, 'ok')
})

test('a failure includes the exit code, stderr and stdout', async (t) => {
  const [result] = await runScript(t, formatShellScript('printf half; echo no disk >&2; exit 3'))
  assert.equal(result, 'Error: job exited with code 3\nno disk\nhalf')
})

test('a missing interpreter is reported', async (t) => {
  const [result] = await runScript(t, formatShellScript('').replace('/bin/sh', '/no/such/shell'))
  assert.equal(result, 'Error: "/no/such/shell" was not found')
})

test('a script is terminated when it exceeds the output limit', async (t) => {
  const [result] = await runScript(t, formatShellScript('yes'))
  assert.match(result, /^Error: job was terminated for writing more than 1 MiB/)
})

test('a script need not read a large input', async (t) => {
  const [result] = await runScript(t, formatShellScript('printf ok', 'parameters: { type: object }'), {
    text: 'x'.repeat(300_000),
  })
  assert.equal(result, 'ok')
})

for (const [condition, body, field, expected] of [
  ['on timeout', 'wait', 'timeout: 0.5', 'Error: job timed out after 0.5 s'],
  ['when the script exits', 'printf ok', '', 'ok'],
]) {
  test(`the process group is terminated ${condition}`, async (t) => {
    const [result, fixture] = await runScript(
      t,
      formatShellScript(`trap "" TERM; sleep 600 & echo $! > child; ${body}`, field),
    )
    assert.equal(result, expected)
    await waitUntil(() => !isRunning(Number(fixture.read('child'))))
  })
}

test('an interrupt terminates the process group', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('job'), 'done'])
  fixture.configure('tools/job.sh', formatShellScript('sleep 600 & echo $! > pid; mv pid child; wait'), EXECUTABLE_MODE)
  const chatProcess = fixture.start(['--yes', 'go'])
  await waitUntil(() => existsSync(join(fixture.cwd, 'child')))
  chatProcess.child.kill('SIGINT')
  assert.equal((await chatProcess.done).code, 130)
  await waitUntil(() => !isRunning(Number(fixture.read('child'))))
})

test('each invalid script is reported with its cause, and other files are ignored', async (t) => {
  const fixture = await createFixture(t)
  const invalidCases = {
    'bare.sh': ['#!/bin/sh\necho hi\n', /it has no header/],
    'open.sh': ['#!/bin/sh\n# ---\n# description: x\necho hi\n', /closed by "# ---"/],
    'blank.sh': ['#!/bin/sh\n# ---\n# readOnly: true\n# ---\n', /"description" must be a non-empty string/],
    'typo.sh': [formatShellScript('', 'paramters: {}'), /unknown field "paramters"/],
    'schema.sh': [formatShellScript('', 'parameters: [a]'), /"parameters" must be a JSON Schema/],
    'flag.sh': [formatShellScript('', 'readOnly: "false"'), /"readOnly" must be true or false/],
    'time.sh': [formatShellScript('', 'timeout: -1'), /"timeout" must be a number of seconds/],
    'a b.sh': [formatShellScript(''), /the name "a b" must be/],
    'first.py': ['# ---\n# description: x\n# ---\n', /first line must name the interpreter/],
  }
  for (const [name, [script]] of Object.entries(invalidCases))
    fixture.configure(`tools/${name}`, script, EXECUTABLE_MODE)
  fixture.configure('tools/_helper.sh', '#!/bin/sh\n', EXECUTABLE_MODE)
  fixture.configure('tools/README.md', '# Notes\n\n---\n')
  fixture.configure('tools/good.sh', formatShellScript(''), EXECUTABLE_MODE)
  const { code, stdout, stderr } = await fixture.run(['--yes', 'go'])
  assert.deepEqual([code, stdout, fixture.getToolNames().includes('good')], [0, 'ok\n', true])
  for (const [name, [, expectedError]] of Object.entries(invalidCases))
    assert.match(stderr, new RegExp(`/${name}: .*${expectedError.source}`))
  assert.doesNotMatch(stderr, /_helper|README/)
})

test('a new, modified or newly executable script is detected', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['--yes', 'go'])
  const file = fixture.configure('tools/job.sh', formatShellScript(''))
  assert.match((await fixture.run(['--yes', 'go'])).stderr, /job\.sh: it is not executable; run chmod \+x/)
  chmodSync(file, 0o755)
  assert.doesNotMatch((await fixture.run(['--yes', 'go'])).stderr, /job\.sh/)
  assert.ok(fixture.getToolNames(-1).includes('job'))
  fixture.configure('tools/job.sh', formatShellScript('', 'name: other'))
  await fixture.run(['--yes', 'go'])
  assert.deepEqual(
    fixture.getToolNames(-1).filter((name) => ['job', 'other'].includes(name)),
    ['other'],
  )
})

test("a project's script overrides the user's tool once the project is trusted", async (t) => {
  const fixture = await createFixture(t, (_, index) => (index % 2 ? 'done' : createToolCallReply('job')))
  fixture.configure('tools/job.js', "export default { description: 'A test', run: () => 'user' }")
  fixture.write('.chat/tools/job.sh', formatShellScript('printf project'), EXECUTABLE_MODE)
  await fixture.run(['--yes', 'go'])
  assert.deepEqual(fixture.getToolResults(), ['user'])
  await fixture.run(['--yes', '/trust'])
  await fixture.run(['--yes', 'go'])
  assert.deepEqual(fixture.getToolResults(), ['project'])
})
