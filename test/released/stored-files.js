// Captures, restores and lists the keys of the files that a scenario stores.
// A capture maps each path, relative to the home directory, to its lines or to `{ base64 }`.
import assert from 'node:assert/strict'
import { isUtf8 } from 'node:buffer'
import { globSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { createFixture, projectRoot } from '../support/fixture.js'

const CAPTURED_DIRECTORIES = ['.config/chat', '.local/state/chat', '.cache/chat/weights', 'work']
/** These depend on the process or the terminal device, or belong to git. */
const EXCLUDED_PATH = /\/(locks|current\/terminal|\.git)\//
/** Fields whose values are part of the format. */
const ENUM_KEYS = new Set(['version', 'reason', 'decision', 'outcome', 'stop', 'api', 'list', 'status'])

export const getFixturePath = ({ name }) => join(projectRoot, 'test/fixtures/stored-0.2.0', `${name}.json`)

/** Runs the command, asserts its exit code and returns its stdout. */
export async function runChat(fixture, args, { exitCode = 0, ...options } = {}) {
  const { code, stdout, stderr } = await fixture.run(args, options)
  assert.equal(code, exitCode, `chat ${args.join(' ')}: ${stderr}`)
  return stdout
}

/** `box.placeholders` maps each placeholder to the value that it has in this run. */
export async function setUpScenario(t, scenario) {
  const fixture = await createFixture(t)
  fixture.placeholders = { '/{{home}}': fixture.home }
  await scenario.setUp?.(fixture, t)
  return fixture
}

function captureFiles(fixture) {
  const insertPlaceholders = (text) =>
    Object.entries(fixture.placeholders).reduce((result, [name, value]) => result.replaceAll(value, name), text)
  const patterns = CAPTURED_DIRECTORIES.flatMap((directory) => [`${directory}/**`, `${directory}/**/.*`])
  const paths = globSync(patterns, { cwd: fixture.home }).filter(
    (path) => !EXCLUDED_PATH.test(path) && statSync(join(fixture.home, path)).isFile(),
  )
  return paths.sort().map((path) => {
    const bytes = readFileSync(join(fixture.home, path))
    const content = isUtf8(bytes) ? insertPlaceholders(`${bytes}`).split('\n') : { base64: bytes.toString('base64') }
    return [insertPlaceholders(path), content]
  })
}

/** Runs `scenario.write` and returns a capture of the files that it created or changed. */
export async function recordScenario(t, scenario) {
  const fixture = await setUpScenario(t, scenario)
  const initialFiles = new Map(captureFiles(fixture))
  await scenario.write(fixture)
  return Object.fromEntries(
    captureFiles(fixture).filter(([path, content]) => !isDeepStrictEqual(initialFiles.get(path), content)),
  )
}

export function restoreFiles(fixture, files) {
  const expandPlaceholders = (text) =>
    Object.entries(fixture.placeholders).reduce((result, [name, value]) => result.replaceAll(name, value), text)
  for (const [path, content] of Object.entries(files)) {
    const bytes = content.base64 ? Buffer.from(content.base64, 'base64') : expandPlaceholders(content.join('\n'))
    fixture.write(join(fixture.home, expandPlaceholders(path)), bytes)
  }
}

/** Yields the path of each key in `value`. The provider defines `body` and `items`, apart from blob references. */
function* listKeyPaths(value, path, isProviderData = false) {
  if (typeof value !== 'object' || value === null) return
  const isStoredFormat = !isProviderData || '$blob' in value
  for (const [key, child] of Object.entries(value)) {
    const hasKey = isStoredFormat && !Array.isArray(value)
    const childPath = hasKey ? `${path}.${key}` : path
    if (hasKey) yield ENUM_KEYS.has(key) ? `${childPath} = ${child}` : childPath
    yield* listKeyPaths(child, childPath, isProviderData || key === 'body' || key === 'items')
  }
}

function parseRecords(path, lines) {
  if (path.endsWith('.jsonl')) return lines.filter(Boolean).map((line) => JSON.parse(line))
  return path.endsWith('.json') ? [JSON.parse(lines.join('\n'))] : []
}

/** Lists the file names and JSON keys of a capture, with hashes and random ids normalized. */
export function listStoredKeys(files) {
  const keys = Object.entries(files).flatMap(([path, lines]) => [
    path,
    ...parseRecords(path, lines).flatMap((record) => [
      ...listKeyPaths(record, `${path}: ${[record.type, record.role].filter(Boolean).join(':')}`),
    ]),
  ])
  const normalizeIds = (key) =>
    key.replace(/\b[0-9a-f]{32,64}\b/g, (id) => `<${id.length} hex>`).replace(/\bagent-\w{8}\b/g, 'agent-<id>')
  return [...new Set(keys.map(normalizeIds))].sort()
}
