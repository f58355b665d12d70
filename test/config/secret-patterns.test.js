import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test, { after } from 'node:test'
import * as fc from 'fast-check'
import '../support/commonjs-globals.js'

// The digest key is stored in the state directory, which the modules resolve on import.
const stateDirectory = mkdtempSync(join(tmpdir(), 'chat-test-'))
after(() => rmSync(stateDirectory, { recursive: true, force: true }))
process.env.XDG_STATE_HOME = stateDirectory
const { detectSecrets } = await import('../../src/config/detection/detect.ts')
const { extractFileSecrets } = await import('../../src/config/detection/file-values.ts')
const { addKnownValue } = await import('../../src/config/detection/known-values.ts')
const { createMaskedSpill } = await import('../../src/config/detection/masked-spill.ts')
const { maskToolOutput, registerSecret, setSecretDetector } = await import('../../src/config/secrets.ts')
const { unmaskSecrets } = await import('../../src/config/unmask.ts')
setSecretDetector(detectSecrets)

const generateValue = (seed, length) =>
  createHash('sha512').update(seed).digest('base64').replace(/\W/g, '').slice(0, length)
const KEY_LINES = [generateValue('first', 64), generateValue('second', 64), 'q1W2e3==']
const wrapKey = (separator, prefix = '') =>
  ['-----BEGIN PRIVATE KEY-----', ...KEY_LINES, '-----END PRIVATE KEY-----']
    .map((line) => prefix + line)
    .join(separator)
const VALUE = generateValue('value', 36)

/** `#` marks the secret. */
const MASKED_TEXTS = [
  ['"#"', `ghp_${VALUE}`],
  ['line\\n#', `npm_${VALUE}`],
  ['Bearer eyJhbGciOiJIUzI1NiJ9.#', `eyJzdWIiOiIxMjM0In0.${VALUE}`],
  ['https://me:#@host/a.git', 'p@ss-W0rd!9'],
  ['redis://:#@cache:6379', 'hunter2'],
  ['https://#:x-oauth-basic@host', VALUE],
  ['https://host/a?page=1&amp;access_token=#&b=2', VALUE],
  ['extraheader = AUTHORIZATION: basic #', VALUE],
  ['+export SERVICE_API_KEY="#"', VALUE],
]
const HARMLESS_TEXTS = [
  'http://localhost:3000,admin@acme.com postgres://app:[YOUR-PASSWORD]@db https://user:personal_access_token@host',
  'http://user:pass@host postgres://postgres:postgres@db https://me:$TOKEN@host ssh://git@host:22/a@b',
  'https://host:8080/@scope/name?token=YOUR_TOKEN&key=getting-started&pageToken=a1b2c3d4e5f6',
  `ghp_${'x'.repeat(36)} AKIAIOSFODNN7EXAMPLE task-${VALUE} sha512-${VALUE}`,
  'SECRET_KEY = "dev"\nAPI_KEY = settings.DEFAULT_API_KEY_NAME\nAuthorization: Bearer your-access-token',
  "if (text.startsWith('-----BEGIN PRIVATE KEY-----')) return parseEncryptedPrivateKeyInformationBlock(text)",
  wrapKey('\n').replaceAll('PRIVATE KEY', 'CERTIFICATE'),
]

const normalizePlaceholders = (text) => text.replace(/\[redacted \w+\]/g, '#')

test('credentials are masked exactly, and harmless text is unchanged', () => {
  for (const [template, secret] of MASKED_TEXTS)
    assert.equal(normalizePlaceholders(maskToolOutput(template.replace('#', secret))), template)
  for (const text of HARMLESS_TEXTS) assert.equal(maskToolOutput(text), text)
  for (const text of [wrapKey('\r\n'), wrapKey('\\n'), wrapKey(' '), wrapKey('\n', '+'), wrapKey('\n', 'a.pem:12:')])
    assert.equal(normalizePlaceholders(maskToolOutput(text)), text.replace(new RegExp(KEY_LINES.join('|'), 'g'), '#'))
})

test('only the secrets of a secret file are extracted', () => {
  const cases = [
    ['.env', 'FOO=bar\nMAX_TOKENS=4096\nSECRET_KEY=dev\nPASSWORD=changeme\nMODEL=claude-sonnet-4-5-20250929', []],
    ['.npmrc', 'package-lock=false\nalways-auth=true\n//host/:_authToken=tok-99aa88bb', ['tok-99aa88bb']],
    ['.env', 'DB_PASS=hunter2 # old\r\nSECRET="line1abc9\nline2def8"', ['hunter2', 'line1abc9', 'line2def8']],
    ['credentials.json', '{"db":{"password":"a\\"b9cd!ef","host":"db1.internal"}}', ['a\\"b9cd!ef', 'a"b9cd!ef']],
    ['secrets.yaml', 'secretName: tls-cert\ntoken: |\n  zz81kq-Lm29x\nimage: nginx:1.25', ['zz81kq-Lm29x']],
    ['.env', 'JWT_PRIVATE_KEY=keys/private.pem\nAPP_CREDENTIALS=config/account.json\nTOKEN_LIFETIME=3600', []],
    ['.env', 'PASSWORD_RESET_ROUTE=/auth/reset-password\nTOKEN_ISSUER=accounts.acme.com\nPASSWORD= # set later', []],
    ['.env', 'SECRETS_BACKEND=aws-secrets-manager\nIMAGE=ghcr.io/acme/api-v2-arm64-k8s-e2e', []],
    ['locales/credentials.json', '{"forgotPassword": "Forgot your password?", "tokenHelp": "Enter the token"}', []],
    [
      '.env',
      'A_PASSWORD=Summer...2024x\nB_PASSWORD=admin123\nSECRET_OLD=k3y-91-zz',
      ['Summer...2024x', 'admin123', 'k3y-91-zz'],
    ],
    ['secrets/database', 'correct-horse-battery\n', ['correct-horse-battery']],
    ['.pgpass', 'host:5432:db:me:pw99xyz!\n', ['pw99xyz!']],
  ]
  for (const [path, text, expected] of cases)
    assert.deepEqual([...new Set(extractFileSecrets(path, text).map(({ value }) => value))], expected)
})

test('a known value is masked when the end of its line truncates it', () => {
  const value = generateValue('truncated', 60)
  addKnownValue({ name: 'LONG', value })
  assert.equal(normalizePlaceholders(maskToolOutput(`@@ -5 +5 @@ A=${value.slice(0, 30)}\n`)), '@@ -5 +5 @@ A=#\n')
})

registerSecret('CONFIGURED', 'c0nfigured-value')
const textArbitrary = fc
  .array(
    fc.constantFrom(
      ...MASKED_TEXTS.map(([template, secret]) => template.replace('#', secret)),
      ...HARMLESS_TEXTS,
      wrapKey('\n'),
      'c0nfigured-value',
      '[redacted CONFIGURED]',
      'é$&',
      '. '.repeat(20_000),
    ),
  )
  .chain((parts) => fc.constantFrom('\n', '\r\n', ' ').map((separator) => parts.join(separator)))
const PROPERTY_OPTIONS = { seed: 24, numRuns: 60 }

test('masking is idempotent, and unmasking restores the original text', () => {
  const property = fc.property(textArbitrary, (text) => {
    const maskedText = maskToolOutput(text)
    assert.equal(maskToolOutput(maskedText), maskedText)
    assert.deepEqual(unmaskSecrets(maskedText, text), { text, isMoved: false })
  })
  fc.assert(property, PROPERTY_OPTIONS)
})

test('a spill file is masked identically for any chunk size', () => {
  const property = fc.property(textArbitrary, fc.integer({ min: 40, max: 5000 }), (text, chunkBytes) => {
    const chunks = []
    const spill = createMaskedSpill({ path: '', write: (chunk) => chunks.push(chunk), close() {} })
    const bytes = Buffer.from(text)
    for (let offset = 0; offset < bytes.length; offset += chunkBytes)
      spill.write(bytes.subarray(offset, offset + chunkBytes))
    spill.close()
    assert.equal(`${Buffer.concat(chunks)}`, maskToolOutput(text))
  })
  fc.assert(property, PROPERTY_OPTIONS)
})
