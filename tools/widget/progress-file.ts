// Updates a component's props from a progress file, to which a background job appends JSON lines.
import { statSync } from 'node:fs'
import type { Context } from 'pipechat'
import { attempt, locate, quoteLongNumbers, readAccess, readPart } from 'pipechat/kit'
import { type Fields, isFields } from './values.ts'

const TAIL_BYTES = 65_536

/**
 * Returns a function that reads the props in `path`, or returns `undefined` if the file is unchanged since its last
 * call.
 */
export function createPropsReader(path: string, context: Context): () => Fields | undefined {
  let lastFingerprint = ''
  resolveReadablePath(path, context)
  return () => {
    // The file may have been created, or replaced by a symlink, since the tool call started.
    const realPath = resolveReadablePath(path, context)
    const stats = statSync(realPath, { throwIfNoEntry: false })
    if (!stats || lastFingerprint === `${stats.size} ${stats.mtimeMs}`) return undefined
    lastFingerprint = `${stats.size} ${stats.mtimeMs}`
    if (!stats.isFile()) throw new Error(`Cannot follow ${path}: it is not a regular file`)
    const length = Math.min(stats.size, TAIL_BYTES)
    const tail = readPart(realPath, stats.size - length, length).toString()
    return Object.fromEntries(tail.split('\n').flatMap(parseProgressLine))
  }
}

/** Checks read permission, because a component can emit its props to the model. Returns the real path. */
function resolveReadablePath(path: string, context: Context): string {
  const resolvedPath = locate(path, context)
  const { real: realPath } = resolvedPath
  if (!realPath.endsWith('.progress')) throw new Error(`Cannot follow ${realPath}: the name must end in .progress`)
  const verdict = context.verdict('read', { ...readAccess(resolvedPath, context), readOnly: true })
  if (verdict === 'deny') throw new Error(`Cannot follow ${realPath}: a rule denies reading it`)
  if (verdict === 'ask') {
    throw new Error(`Cannot follow ${realPath}: reading it needs approval; use a file in the workspace`)
  }
  return realPath
}

/** Returns no entries for non-JSON output or a partial line. A number that would lose precision becomes a string. */
function parseProgressLine(line: string): [string, Fields[string]][] {
  const value: unknown = line.includes('{') && attempt(() => JSON.parse(quoteLongNumbers(line.trim())))
  return isFields(value) ? Object.entries(value) : []
}
