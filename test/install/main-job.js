import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { createFixture, createToolCallReply } from '../support/fixture.js'

/** Runs a piped prompt, then an `--auto` turn with an edit and a sandboxed command, then `/undo`. */
export async function assertMainJobRuns(t, commandPath) {
  const fixture = await createFixture(t, [
    'pears',
    createToolCallReply('edit', { path: 'stock.txt', old: '12', new: '13' }),
    createToolCallReply('sandbox', { command: 'cp stock.txt copy.txt' }),
    'done',
  ])
  async function runChat(args, input) {
    const { code, stdout, stderr } = await fixture.run(args, { command: [commandPath], input })
    assert.equal(code, 0, stderr)
    return stdout
  }
  fixture.write('stock.txt', 'pears 12\n')
  await fixture.shell('git init -q')

  assert.equal(await runChat(['which fruit'], 'pears 12\n'), 'pears\n')
  assert.match(fixture.requests[0].raw, /pears 12/)

  assert.equal(await runChat(['--auto', 'add a pear']), 'done\n')
  assert.deepEqual([fixture.read('stock.txt'), fixture.read('copy.txt')], ['pears 13\n', 'pears 13\n'])

  await runChat(['--yes', '/undo'])
  assert.deepEqual([fixture.read('stock.txt'), existsSync(join(fixture.cwd, 'copy.txt'))], ['pears 12\n', false])
}
