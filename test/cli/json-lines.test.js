import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture } from '../support/fixture.js'

const TEXT = 'a\u2028b\u2029c\u0085d'

for (const [args, reply] of [
  [['--json', 'go'], TEXT],
  [['--each', 'go'], TEXT],
  [['--schema', 'text', 'go'], JSON.stringify({ text: TEXT })],
  [['--json', '--schema', 'text', 'go'], JSON.stringify({ text: TEXT })],
]) {
  test(`${args.join(' ')} escapes the Unicode line separators at which a reader would split a record`, async (t) => {
    const fixture = await createFixture(t, [reply])
    const { code, stdout, stderr } = await fixture.run(args, { input: TEXT })
    assert.equal(code, 0, stderr)
    assert.doesNotMatch(stdout, /[\u0085\u2028\u2029]/)
    assert.ok(stdout.includes(String.raw`a\u2028b\u2029c\u0085d`))
  })
}

test('the input of an observer and of a command hook escapes the Unicode line separators', async (t) => {
  const fixture = await createFixture(t, [TEXT])
  fixture.configure('config.yaml', {
    observers: { full: { command: 'sh', args: ['-c', 'cat > observed'], content: true } },
    hooks: { UserPromptSubmit: [{ hooks: [{ type: 'command', command: 'cat > hooked' }] }] },
  })
  const { code, stderr } = await fixture.run([TEXT])
  assert.equal(code, 0, stderr)
  for (const name of ['observed', 'hooked']) {
    assert.doesNotMatch(fixture.read(name), /[\u0085\u2028\u2029]/)
    assert.ok(fixture.read(name).includes(String.raw`a\u2028b\u2029c\u0085d`))
  }
})
