// The store of copies for /undo: deltas are exact and small, and a base outlives the deltas that need it.
import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { createCipheriv } from 'node:crypto'
import fs, {
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'node:test'
import { loadCopy, storeCopy, trimCopies } from '../../src/conversation/changes/copies.ts'
import { listChain } from '../../src/conversation/changes/copy-format.ts'
import { applyDelta, encodeDelta } from '../../src/conversation/changes/delta.ts'
import { sha256 } from '../../src/lib/hash.ts'
import { createSeededRandom } from '../support/crash.js'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

const createRandomBytes = (length, seed) =>
  createCipheriv('aes-128-ctr', Buffer.from(sha256(`${seed}`), 'hex').subarray(0, 16), Buffer.alloc(16)).update(
    Buffer.alloc(length),
  )

const spliceBytes = (bytes, offset, deleteCount, insertedBytes) =>
  Buffer.concat([bytes.subarray(0, offset), insertedBytes, bytes.subarray(offset + deleteCount)])

const measureDirectory = (directory) =>
  readdirSync(directory).reduce((total, name) => total + statSync(join(directory, name)).size, 0)

function createStore(t) {
  const copyDirectory = mkdtempSync(join(tmpdir(), 'chat-copies-'))
  t.after(() => rmSync(copyDirectory, { recursive: true }))
  const blobs = { copyDirectory, get: () => undefined }
  return {
    ...blobs,
    save(bytes, previousVersion) {
      const hash = sha256(bytes)
      return { hash, blob: storeCopy({ hash, bytes, read: () => [bytes], previousHash: previousVersion?.hash }, blobs) }
    },
    loadHash(version) {
      const chunks = loadCopy(version, blobs)
      return chunks && sha256(Buffer.concat([...chunks]))
    },
  }
}

for (const seed of [1, 2, 3]) {
  test(`random edits of incompressible content load exactly, and store little (seed ${seed})`, (t) => {
    const store = createStore(t)
    const random = createSeededRandom(seed * 7919)
    const pickInteger = (limit) => Math.floor(random() * limit)
    // The content starts with the magic number of a zstd dictionary.
    let bytes = spliceBytes(createRandomBytes(200_000, seed), 0, 0, Buffer.from('37a430ec', 'hex'))
    const versions = [store.save(bytes)]
    for (let index = 0; index < 100; index++) {
      const insertedBytes = createRandomBytes(pickInteger(50), `${seed} ${index}`)
      bytes = spliceBytes(bytes, 4 + pickInteger(bytes.length), pickInteger(50), insertedBytes)
      versions.push(store.save(bytes, versions.at(-1)))
    }
    for (const version of versions) {
      assert.equal(store.loadHash(version), version.hash)
      assert.ok(listChain(store.copyDirectory, version.blob).length <= 7)
    }
    assert.ok(measureDirectory(store.copyDirectory) < 240_000)
  })

  test(`after any damage or trimming, a copy that is stored again loads exactly (seed ${seed})`, (t) => {
    process.env.CHAT_UNDO_MB = '0.1'
    t.after(() => delete process.env.CHAT_UNDO_MB)
    const store = createStore(t)
    const random = createSeededRandom(seed * 104_729)
    const pickItem = (items) => items[Math.floor(random() * items.length)]
    const history = [{ bytes: createRandomBytes(20_000, seed) }]
    for (let index = 0; index < 150; index++) {
      const previous = random() < 0.8 ? history.at(-1) : pickItem(history)
      const bytes = pickItem([
        () => spliceBytes(previous.bytes, index * 50, 5, Buffer.from(`edit ${index}`)),
        () => spliceBytes(previous.bytes, index * 70, 0, Buffer.from(`edit ${index}`)),
        () => pickItem(history).bytes,
        () => (random() < 0.3 ? createRandomBytes(pickItem([0, 100, 30_000]), index) : previous.bytes),
      ])()
      const version = store.save(bytes, previous.version)
      history.push({ bytes, version })
      assert.equal(store.loadHash(version), version.hash)
      if (random() < 0.1) rmSync(join(store.copyDirectory, pickItem(history.slice(1)).version.blob), { force: true })
      else trimCopies(store, Number.POSITIVE_INFINITY)
    }
  })
}

test('trimming keeps the old base of a delta that was used in this turn', (t) => {
  process.env.CHAT_UNDO_MB = '0.01'
  t.after(() => delete process.env.CHAT_UNDO_MB)
  const store = createStore(t)
  const bytes = createRandomBytes(50_000, 'base')
  const [base, unusedVersion] = [store.save(bytes), store.save(createRandomBytes(50_000, 'unused'))]
  for (const { blob } of [base, unusedVersion]) utimesSync(join(store.copyDirectory, blob), 1e9, 1e9)
  const version = store.save(spliceBytes(bytes, 9, 1, Buffer.from('edit')), base)
  trimCopies(store, 1.1e12)
  assert.deepEqual([store.loadHash(version), store.loadHash(unusedVersion)], [version.hash, undefined])
})

test('trimming keeps a base that another process uses after the copies were listed', (t) => {
  process.env.CHAT_UNDO_MB = '0.01'
  t.after(() => delete process.env.CHAT_UNDO_MB)
  const store = createStore(t)
  const bytes = createRandomBytes(50_000, 'base')
  const [unusedVersion, base] = [store.save(createRandomBytes(50_000, 'unused')), store.save(bytes)]
  for (const [index, { blob }] of [unusedVersion, base].entries())
    utimesSync(join(store.copyDirectory, blob), 1e9 + index, 1e9 + index)
  let version
  // The delta is stored between the first deletion and the second.
  const { mock } = t.mock.method(fs, 'rmSync')
  mock.mockImplementationOnce((path) => {
    fs.unlinkSync(path)
    mock.restore()
    syncBuiltinESMExports()
    version = store.save(spliceBytes(bytes, 9, 1, Buffer.from('edit')), base)
  })
  syncBuiltinESMExports()
  trimCopies(store, 1.1e12)
  assert.deepEqual([store.loadHash(version), store.loadHash(unusedVersion)], [version.hash, undefined])
})

test('a damaged copy is not used as a base, and a delta contains no plain text', (t) => {
  const store = createStore(t)
  const bytes = createRandomBytes(50_000, 'base')
  const base = store.save(bytes)
  const delta = store.save(spliceBytes(bytes, 9, 0, Buffer.from('plain text')), base)
  const storedText = readFileSync(join(store.copyDirectory, delta.blob), 'latin1')
  assert.match(storedText, new RegExp(`^chat-delta 1 ${base.blob} 1 50010\n`))
  assert.doesNotMatch(storedText, /plain text/)
  truncateSync(join(store.copyDirectory, base.blob), 49_000)
  const version = store.save(spliceBytes(bytes, 9, 0, Buffer.from('other')), base)
  assert.deepEqual([listChain(store.copyDirectory, version.blob).length, store.loadHash(version)], [1, version.hash])
})

test('a delta of several segments is exact and small', () => {
  const base = createRandomBytes(18_000_000, 'large')
  const contents = [spliceBytes(base, 9_000_000, 100_000, Buffer.from('edit')), base.subarray(0, 8 * 2 ** 20)]
  for (const content of contents) assert.ok(applyDelta(base, encodeDelta(base, content, 10_000)).equals(content))
})

test('edits and commands store deltas across runs, which /undo restores after /delete of the first run', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, {})
  const copyDirectory = join(fixture.state, 'copies')
  const text = `first\n${createRandomBytes(900_000, 'text').toString('base64').replace(/.{80}/g, '$&\n')}\n`
  const path = fixture.write('data', text)
  async function runTurn(session, ...calls) {
    fixture.provider.script = () => calls.shift() ?? 'done'
    assert.equal((await fixture.run(['--yes', '-s', session, 'go'])).code, 0)
  }
  await runTurn('a', createToolCallReply('edit', { path: 'data', old: 'first\n', new: 'second\n' }))
  await runTurn('b', createToolCallReply('bash', { command: 'echo third >> data' }))
  const textAfterCommand = fixture.read('data')
  writeFileSync(path, `${textAfterCommand}by the user\n`)
  await runTurn('b', createToolCallReply('edit', { path: 'data', old: 'second\n', new: 'fourth\n' }))
  assert.ok(measureDirectory(copyDirectory) < text.length + 5000)

  assert.equal((await fixture.run(['--yes', '-s', 'a', '/delete'])).code, 0)
  assert.match((await fixture.run(['-s', 'b', '/diff'])).stdout, /^-second\n\+fourth$/m)
  assert.equal((await fixture.run(['--yes', '-s', 'b', '/undo'])).code, 0)
  assert.ok(fixture.read('data') === `${textAfterCommand}by the user\n`)
  writeFileSync(path, textAfterCommand)
  assert.equal((await fixture.run(['--yes', '-s', 'b', '/undo'])).code, 0)
  assert.ok(fixture.read('data') === text.replace('first', 'second'))
  await fixture.run(['--yes', '-s', 'b', '/delete'])
  assert.deepEqual(readdirSync(copyDirectory), ['usage'])
})
