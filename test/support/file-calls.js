import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createFixture } from './fixture.js'

export const TEST_API_KEY = 'sk-Qz7Wx9Yv3Ut5Sr1Pn'

export const createReadCall = (path, range) => ({ name: 'read', args: { path, ...range } })
export const createWriteCall = (path, content) => ({ name: 'write', args: { path, content } })
export const createEditCall = (path, oldText, replacement, replaceAll) => ({
  name: 'edit',
  args: { path, old: oldText, new: replacement, all: replaceAll },
})
export const createGrepCall = (pattern, path) => ({ name: 'grep', args: { pattern, path } })
export const createGlobCall = (pattern, path) => ({ name: 'glob', args: { pattern, path } })

export const createKeyFixture = (t, env) => createFixture(t, undefined, { CHAT_API_KEY: TEST_API_KEY, ...env })
export const readBytes = (fixture, name) => readFileSync(join(fixture.cwd, name))

/** Each element of `rounds` is an array of tool calls, or a function that builds one from the previous results. */
export function scriptToolRounds(fixture, rounds) {
  const firstRequestIndex = fixture.requests.length
  fixture.provider.script = (_, index) => {
    const round = rounds[index - firstRequestIndex]
    if (!round) return 'done'
    return { calls: typeof round === 'function' ? round(fixture.getToolResults()) : round }
  }
}

export async function runToolRounds(fixture, rounds, flags = []) {
  scriptToolRounds(fixture, rounds)
  const { code, stderr } = await fixture.run(['--yes', ...flags, 'go'])
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

/** Asserts that no five-character substring of `key` was sent or stored. */
export function assertNoKeyFragment(fixture, key) {
  const journals = fixture.listSessions().map((name) => readFileSync(fixture.getJournalPath(name), 'utf8'))
  const sentAndStoredText = [...fixture.requests.map(({ raw }) => raw), ...journals].join()
  for (let offset = 0; offset + 5 <= key.length; offset++)
    assert.ok(!sentAndStoredText.includes(key.slice(offset, offset + 5)), `at ${offset}`)
}
