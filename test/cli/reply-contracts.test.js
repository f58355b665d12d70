// The reply contracts of --check, --code and --cmd.
import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { parseVerdict } from '../../src/cli/shapes/verdict.ts'
import { attempt } from '../../src/lib/errors.ts'
import { extractCode } from '../../src/lib/text/code-reply.ts'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS } from '../support/fixture.js'

const formatVerdict = (verdict, reason = 'See line 3.') => JSON.stringify({ reason, verdict })
const formatBlock = (code, info = '') => `\`\`\`${info}\n${code}\n\`\`\``
const isAcceptedAsYes = (reply) => attempt(() => parseVerdict(reply).isYes) === true
const PROPERTY_OPTIONS = { seed: 2027, numRuns: 2000 }

/** Each case is `[reply, exitCode, stdout, requestCount]`. The provider repeats `reply` after a correction. */
async function assertReplyCases(fixture, flag, cases, runOptions) {
  for (const [reply, ...expected] of cases) {
    fixture.provider.script = [reply]
    const initialCount = fixture.requests.length
    const { code, stdout } = await fixture.run([flag, 'go'], runOptions)
    assert.deepEqual([code, stdout, fixture.requests.length - initialCount], expected, JSON.stringify(reply))
  }
}

for (const api of PROTOCOLS) {
  test(`${api}: --check requests structured output, and corrects a reply with two verdicts`, async (t) => {
    const script = ['YES. It looks clean, but line 3 logs, so the answer is: NO', formatVerdict('NO')]
    const fixture = await createFixture(t, script, { CHAT_API: api })
    const { code, stdout, stderr } = await fixture.run(['--check', 'nothing logs'])
    assert.deepEqual([code, stdout, fixture.requests.length], [1, '', 2])
    assert.match(stderr, /\nno: See line 3\.\n$/)
    const { body } = fixture.requests[0]
    const { schema } = body.response_format?.json_schema ?? body.text?.format ?? body.output_config.format
    assert.deepEqual(Object.keys(schema.properties), ['reason', 'verdict'])
  })
}

test('--check exits with 0 or 1 only for a reply with exactly one verdict', async (t) => {
  await assertReplyCases(await createFixture(t), '--check', [
    [formatVerdict('YES', 'No debug logging was added.'), 0, '', 1],
    [formatBlock(formatVerdict('no'), 'json'), 1, '', 1],
    ['**Yes.**\n', 0, '', 1],
    ['YES\nWait, the claim does not hold.', 4, '', 3],
    [formatVerdict('YES', 'Line 3 logs, so the answer is no.'), 4, '', 3],
    ['{"verdict": "NO", "verdict": "YES"}', 4, '', 3],
    [formatVerdict('UNSURE'), 4, '', 1],
    [{ text: 'YES', finish: 'length' }, 4, '', 1],
    [createHttpErrorReply(401, {}), 3, '', 1],
  ])
})

test('--check works without structured output, and defers it where it would prevent tool calls', async (t) => {
  const fixture = await createFixture(t, ({ body }) =>
    body.response_format ? createHttpErrorReply(400, { message: 'response_format is unavailable' }) : 'NO',
  )
  assert.equal((await fixture.run(['--check', 'go'])).code, 1)

  const replies = [createToolCallReply('glob', { pattern: '*' }), 'It is true.', formatVerdict('YES')]
  const localFixture = await createFixture(t, replies, { CHAT_BASE_URL: '', CHAT_MODEL: 'vllm/m' })
  localFixture.configure('config.yaml', { profiles: { vllm: { baseURL: localFixture.provider.url } } })
  const { code, stderr } = await localFixture.run(['--check', 'go'])
  assert.equal(code, 0, stderr)
  assert.deepEqual(
    localFixture.requests.map(({ body }) => 'response_format' in body),
    [false, false, true],
  )
})

test('no reply with a negative or second verdict is accepted as yes', async () => {
  const filler = fc.oneof(fc.string(), fc.constantFrom('\n', '. ', 'but ', '**', '```', '```json\n', '"', '不对'))
  const fillers = fc.array(filler, { maxLength: 3 }).map((parts) => parts.join(''))
  const yes = fc.constantFrom('YES', 'Yes.', '**yes**', formatVerdict('YES'), formatBlock(formatVerdict('YES'), 'json'))
  const otherWord = fc.constantFrom('NO', 'no', 'No.', 'UNSURE', 'false', 'not true', 'nein', '否')
  const other = fc.oneof(otherWord, otherWord.map(formatVerdict))
  const concatenatedReply = fc
    .tuple(fillers, fc.oneof(fc.tuple(yes, other), fc.tuple(other, yes), fc.tuple(other, other)), fillers, fillers)
    .map(([prefix, [first, second], separator, suffix]) => prefix + first + separator + second + suffix)
  const embeddedVerdict = fc.constantFrom('NO', 'UNSURE', 'the answer is no', 'Verdict: No', 'Actually, no.')
  const objectReply = fc.oneof(
    fc.tuple(otherWord, fillers).map(([word, reason]) => formatVerdict(word, `YES ${reason}`)),
    fc.tuple(fillers, embeddedVerdict, fillers).map((parts) => formatVerdict('YES', parts.join(' '))),
    fc
      .tuple(
        fc.constantFrom('verdict', 'verd\\u0069ct', 'Verdict', 'final'),
        fc.constantFrom('"NO"', 'false', '["NO"]'),
      )
      .map(([key, value]) => `{"${key}": ${value}, "reason": "", "verdict": "YES"}`),
  )
  await fc.assert(
    fc.property(fc.oneof(concatenatedReply, objectReply), (reply) => !isAcceptedAsYes(reply)),
    PROPERTY_OPTIONS,
  )
  await fc.assert(fc.property(yes, isAcceptedAsYes), { seed: 2027 })
})

test('--code takes exactly one block or an explicit refusal', async (t) => {
  const fixture = await createFixture(t)
  await assertReplyCases(fixture, '--code', [
    ['\n```py\n  x = 1\n\n```\n', 0, '  x = 1\n\n', 1],
    [`I cannot rewrite it, but here is an example:\n${formatBlock('a')}`, 4, '', 3],
    [`${formatBlock('a')}\nThe other functions stay as they are.`, 4, '', 3],
    [formatBlock('// CANNOT: the input is not C.', 'c'), 4, '', 1],
    ['Sorry - I cannot do that', 4, '', 3],
    ['抱歉，我无法完成', 4, '', 3],
    [`${formatBlock('a')}\nto test it, run\n${formatBlock('b')}`, 4, '', 3],
    ['CANNOT: the input is not Python.', 4, '', 1],
    [{ text: '```py\nx =', finish: 'length' }, 4, '', 1],
  ])
  assert.match(fixture.requests[0].raw, /CANNOT:/)
  // The reply is the rewritten document, not a block with commentary.
  const document = `Run this:\n${formatBlock('ls', 'sh')}\nDone.\n`
  await assertReplyCases(fixture, '--code', [[document.replace('Done', 'Fertig'), 4, '', 3]], { input: document })
  const lastRun = await fixture.run(['/last', 'code'])
  assert.deepEqual([lastRun.code, lastRun.stdout], [2, ''])
})

test('extractCode returns the content of the only block, and rejects any other reply', () => {
  const readme = '# Title\n\n```sh\nls\n```\n\nMore.\n'
  const docstring = 'def f():\n    """\n    ```\n    f()\n    ```\n    """\n'
  for (const [reply, expectedCode] of [
    [`\`\`\`\`md\n${readme}\`\`\`\``, readme],
    [`\`\`\`md\n${readme}\`\`\``, readme],
    [`\`\`\`py\n${docstring}\`\`\``, docstring],
    [' ```\n a\n ```', 'a\n'],
    ['~~~\r\na\r\n~~~\r\n', 'a\r\n'],
    ['```py\nx = 1```', 'x = 1\n'],
    ['```md\nEnd it with ```\nmore\n```', 'End it with ```\nmore\n'],
    ...[
      readme,
      docstring,
      'x = 1',
      'no changes needed',
      '```py\nx = 1\n',
      '```\n\n```',
      '```\nCANNOT: no input\n```',
      '```py\na```\nUse it so:\n```py\nb\n```',
      '```py\na\n```\n**Output:**\n```\nb\n```',
      '```md\nRun:\n```\nls -l\n```\n```',
      '"""\n```\nf()\n```\n"""\nimport os',
    ].map((reply) => [reply, undefined]),
  ]) {
    assert.equal(
      attempt(() => extractCode(reply)),
      expectedCode,
      reply,
    )
  }
})

test('a reply with no block or two blocks is never accepted as code', async () => {
  const text = fc.string({ unit: 'grapheme' }).filter((value) => !/[`~]{3}/.test(value))
  const block = fc.tuple(text, fc.constantFrom('', 'py')).map(([code, info]) => formatBlock(code, info))
  const twoBlocks = fc.tuple(text, block, text, block, text).map((parts) => parts.join('\n'))
  await fc.assert(
    fc.property(fc.oneof(text, twoBlocks), (reply) => attempt(() => extractCode(reply)) === undefined),
    PROPERTY_OPTIONS,
  )
})

test('--cmd and /last code print only the commands of a transcript', async (t) => {
  const fixture = await createFixture(t)
  await assertReplyCases(fixture, '--cmd', [
    ['that is not possible', 4, '', 3],
    ['CANNOT: there is no such command.', 4, '', 1],
    [formatBlock('$ ls\na.txt\nreboot', 'console'), 0, 'ls\n', 1],
  ])
  assert.equal((await fixture.run(['/last', 'code'])).stdout, 'ls\n')
  for (const [reply, expectedCommand] of [
    ['`ls -l`', 'ls -l'],
    [formatBlock('$ cd a\r\n$ ls\r', 'bash'), 'cd a\nls'],
    [formatBlock("ada@host:~/a$ grep 'for (' a.c\na.c:1", 'shell-session'), "grep 'for (' a.c"],
    [formatBlock('# List.\nfind . \\\n  -type f', 'sh'), '# List.\nfind . \\\n  -type f'],
    [formatBlock('ls', 'console'), 'ls'],
    [formatBlock('(venv) bash-5.2$ ls\na.txt', 'console'), 'ls'],
    [formatBlock('$ ls\na.txt', 'sh'), undefined],
    [formatBlock('~/a$ ls\na.txt', 'sh'), undefined],
    [formatBlock('> ls', 'console'), undefined],
    [formatBlock('# There is no such command.', 'sh'), undefined],
    [formatBlock('echo "CANNOT: no such command"', 'sh'), undefined],
    [`Never run this:\n${formatBlock('rm -r a', 'sh')}`, undefined],
    [formatBlock('ls\na.txt', 'console'), undefined],
    [formatBlock('$ cat README\nRun:\n$ rm -r a', 'console'), undefined],
    [formatBlock('$ find . -delete \\\n> -name a', 'console'), undefined],
    [formatBlock('$ cat > a <<END\ntext\nEND', 'console'), undefined],
    [formatBlock('import os', 'python'), undefined],
  ]) {
    assert.equal(
      attempt(() => extractCode(reply, 'cmd')),
      expectedCommand,
      reply,
    )
  }
})

test('text outside the block or the JSON value gets a correction, and the corrected reply is printed', async (t) => {
  const json = '{"age":0}'
  for (const [flags, invalidReply, validReply, expectedOutput] of [
    [['--code'], `The first half:\n${formatBlock('a')}`, formatBlock('a\nb'), 'a\nb\n'],
    [['--schema', 'age int'], `The text has no age, so this is a dummy:\n${json}`, json, `${json}\n`],
    [['--schema', 'age int'], `${formatBlock(json, 'json')}\nThat is wrong.`, formatBlock(json, 'json'), `${json}\n`],
  ]) {
    const fixture = await createFixture(t, [invalidReply, validReply])
    const { code, stdout } = await fixture.run([...flags, 'go'])
    assert.deepEqual([code, stdout, fixture.requests.length], [0, expectedOutput, 2])
    assert.match(fixture.requests[1].body.messages.at(-1).content, /text outside/)
  }
})
