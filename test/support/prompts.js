// A fixture with saved prompts.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { createFixture } from './fixture.js'

export const formatPromptFile = (fields, body = 'Do it.') => `---\n${fields}\n---\n\n${body}\n`

export async function createPromptsFixture(t, prompts, script) {
  const fixture = await createFixture(t, script)
  for (const [name, content] of Object.entries(prompts))
    fixture.write(join(fixture.config, `prompts/${name}.md`), content)
  fixture.asked = () =>
    fixture.requests
      .at(-1)
      .body.messages.filter(({ role }) => role === 'user')
      .map(({ content }) => content)
  fixture.sent = async (args, options) => {
    const { code, stderr } = await fixture.run(args, options)
    assert.equal(code, 0, stderr)
    return fixture.asked().at(-1)
  }
  fixture.refuses = async (args, expectedError) => {
    const initialRequestCount = fixture.requests.length
    const { code, stdout, stderr } = await fixture.run(args)
    assert.deepEqual([code, stdout, fixture.requests.length], [2, '', initialRequestCount], stderr)
    assert.match(stderr, expectedError)
  }
  return fixture
}
