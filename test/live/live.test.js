import assert from 'node:assert/strict'
import test, { after } from 'node:test'
import { createFixture, PROTOCOLS } from '../support/fixture.js'
import { startLlamaCpp, startOllama } from './servers.js'

const ollama = await startOllama()
after(ollama.stop)
const llamaCpp = await startLlamaCpp(ollama.weights)
after(llamaCpp.stop)

const LOG = '12:00:01 INFO server started\n12:00:07 ERROR disk full on /var\n12:00:09 INFO retrying\n'
const GIT_DIFF_SCRIPT = 'git init -q; echo "port = 8080" > app.conf; git add .; echo "port = 9090" > app.conf; git diff'
const createOutputLimitArgs = (api, maxTokens) => [
  '--set',
  `${api === 'responses' ? 'max_output_tokens' : 'max_tokens'}=${maxTokens}`,
  '--set',
  'temperature=0',
]
const NO_TOOLS_ARGS = ['-t', 'none', '--system', 'Answer in one short sentence.']

/** Small models are verbose, so an answer truncated at the output limit is accepted. */
function assertAnswer(t, run, expected) {
  t.diagnostic(run.stdout.trim())
  assert.ok(run.code === 0 || /truncated by the model.s output limit/.test(run.stderr), run.stderr)
  assert.match(run.stdout, expected)
}

async function assertSchemaExtraction(fixture) {
  const run = await fixture.run([
    ...NO_TOOLS_ARGS,
    ...createOutputLimitArgs('chat', 60),
    '--schema',
    'name, age int',
    'Ada is 36. Extract the person.',
  ])
  assert.deepEqual(JSON.parse(run.stdout), { name: 'Ada', age: 36 })
}

for (const [name, server] of Object.entries({ Ollama: ollama, 'llama.cpp': llamaCpp })) {
  for (const api of PROTOCOLS) {
    const createLiveFixture = (t) =>
      createFixture(t, [], { CHAT_BASE_URL: server.url, CHAT_MODEL: 'live', CHAT_API: api })

    test(`${name}, ${api}: piped input, a non-streaming follow-up, and the output limit`, async (t) => {
      const fixture = await createLiveFixture(t)
      assertAnswer(
        t,
        await fixture.run([...NO_TOOLS_ARGS, ...createOutputLimitArgs(api, 60), 'What is the error in this log?'], {
          input: LOG,
        }),
        /disk|full/i,
      )
      assertAnswer(t, await fixture.run(['-c', '--set', 'stream=false', 'What is the capital of France?']), /Paris/)
      assert.ok(JSON.parse((await fixture.run(['/usage', '--json'])).stdout).total.input > 50)
      assert.equal(
        (await fixture.run(['-t', 'none', ...createOutputLimitArgs(api, 16), 'Tell a long story about a dragon.']))
          .code,
        4,
      )
    })

    test(`${name}, ${api}: a prompt that exceeds the context window produces no answer`, async (t) => {
      const run = await (await createLiveFixture(t)).run(
        [...NO_TOOLS_ARGS, ...createOutputLimitArgs(api, 16), 'Sum up.'],
        { input: LOG.repeat(100) },
      )
      assert.equal(run.stdout, '')
      assert.match(run.stderr, /OLLAMA_CONTEXT_LENGTH|too large for/)
    })
  }

  test(`${name}: a git diff with the default tools enabled, and --schema`, async (t) => {
    const fixture = await createFixture(t, [], { CHAT_BASE_URL: server.url, CHAT_MODEL: 'live' })
    assertAnswer(
      t,
      await fixture.shell(
        `(${GIT_DIFF_SCRIPT}) | chat ${createOutputLimitArgs('chat', 80).join(' ')} what is the new port`,
      ),
      /9090/,
    )
    await assertSchemaExtraction(fixture)
  })
}
