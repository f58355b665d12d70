// Source-mapped stack traces. Source maps are read only here, so they add no cost to a normal run.
import { readFileSync } from 'node:fs'
import { SourceMap, type SourceMapping } from 'node:module'
import { dirname, resolve } from 'node:path'
import { attempt, isProgrammingError } from './errors.ts'
import { paths } from './files/app-paths.ts'
import { isInside } from './files/paths.ts'

/** The `FILE:LINE:COLUMN` of a stack frame. */
const STACK_FRAME_LOCATION = /(?<=\(|at |async )(\/[^\n]+?):(\d+):(\d+)/g

const isBundleFile = (file: string): boolean => isInside(`${paths.packageRoot}/dist`, file)

function mapToSourceLocation(bundleLocation: string, file: string, line: string, column: string): string {
  if (!isBundleFile(file)) return bundleLocation
  const sourceMap = attempt(() => new SourceMap(JSON.parse(readFileSync(`${file}.map`, 'utf8'))))
  const mapping = sourceMap?.findEntry(Number(line) - 1, Number(column) - 1) as SourceMapping | undefined
  if (!mapping?.originalSource) return bundleLocation
  return `${resolve(dirname(file), mapping.originalSource)}:${mapping.originalLine + 1}:${mapping.originalColumn + 1}`
}

/** Returns the source-mapped stack of `error` and of its causes. */
export function formatStackTrace(error: unknown): string {
  if (!(error instanceof Error)) return String(error)
  const mappedStack = (error.stack ?? error.message).replace(STACK_FRAME_LOCATION, mapToSourceLocation)
  return error.cause === undefined ? mappedStack : `${mappedStack}\nCaused by ${formatStackTrace(error.cause)}`
}

/** Returns the stack trace of a programming error, or of an error with a frame in user code. Otherwise `undefined`. */
export function getUnexpectedErrorTrace(error: unknown): string | undefined {
  const framePaths = [...((error instanceof Error && error.stack) || '').matchAll(STACK_FRAME_LOCATION)].map(
    ([, file = '']) => file,
  )
  return isProgrammingError(error) || !framePaths.every(isBundleFile) ? formatStackTrace(error) : undefined
}
