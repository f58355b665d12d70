import assert from 'node:assert/strict'
import test from 'node:test'
import {
  createEditCall,
  createGlobCall,
  createGrepCall,
  createKeyFixture,
  createReadCall,
  createWriteCall,
  runToolRounds,
} from '../support/file-calls.js'

test('a confusable file name is resolved, and a name that differs in case is suggested', async (t) => {
  const fixture = await createKeyFixture(t)
  const confusablePairs = [
    ['Shot 9.15\u202fAM.txt', 'Shot 9.15 AM.txt'],
    ['cafe\u0301/Bob\u2019s\u00a0notes', "caf\u00e9/Bob's notes"],
  ]
  for (const [actualName, requestedName] of confusablePairs) {
    fixture.write(actualName, 'one')
    const [unreadWriteResult, readResult, , , grepResult, globResult] = await runToolRounds(fixture, [
      [
        createWriteCall(requestedName, 'x'),
        createReadCall(requestedName),
        createWriteCall(requestedName, 'two'),
        createEditCall(requestedName, 'two', 'three'),
        createGrepCall('t', requestedName),
        createGlobCall(requestedName),
      ],
    ])
    assert.match(unreadWriteResult, /^Error: .*visually identical name/)
    assert.deepEqual([readResult, grepResult, globResult], ['one', `${actualName}:1:three`, actualName])
  }
  for (const name of ['README.md', 'a\u00a0b', 'a\u202fb', 'no\u00a0entry']) fixture.write(name, 'text')
  fixture.configure('config.yaml', { permissions: { deny: ['read(no\u00a0entry)'] } })
  const [wrongCaseResult, ambiguousResult, deniedResult] = await runToolRounds(fixture, [
    [createReadCall('readme.md'), createReadCall('a b'), createReadCall('no entry')],
  ])
  assert.match(wrongCaseResult, /Did you mean "README.md"\?|^text$/)
  assert.match(ambiguousResult, /Did you mean "a\\u00a0b" or "a\\u202fb"\?/)
  assert.match(deniedResult, /rule denies/)
})
