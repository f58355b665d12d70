import type { Context, Output, Tool } from 'pipechat'
import {
  attempt,
  countLineBreaks,
  explainInvalid,
  isFolder,
  locateAlike,
  MB,
  maskKeepingLines,
  numberLines,
  type OpenFile,
  type Place,
  readAccess,
  type Scope,
  textRoom,
  withFile,
} from 'pipechat/kit'
import { listDirectory, proposeDirectoryListing } from './directory.ts'
import { convertDocument, readMedia } from './documents.ts'
import { countRemainingLines, type FilePage, findCharacterOffset, findLineOffset, readPage } from './pages.ts'

const MAX_LINES = 2000
const MAX_PAGE_BYTES = 50_000
/** Lines are counted only up to this size, because counting would slow down every page of a large log. */
const MAX_COUNTED_BYTES = 32 * MB

interface ReadArguments {
  path: string
  offset?: number
  limit?: number
  numbers?: boolean
}

interface ReadRequest {
  resolvedPath: Place
  offset: number
  limit: number
  showLineNumbers?: boolean
  /** Set only if `resolvedPath` is a directory. */
  scope?: Scope
}

export default {
  description: 'Read a text file, image, document or folder.',
  parameters: {
    type: 'object',
    properties: {
      path: { type: 'string' },
      offset: { type: 'integer', description: 'First line, from 1' },
      limit: { type: 'integer', description: 'Number of lines' },
      numbers: { type: 'boolean', description: 'To cite lines' },
    },
    required: ['path'],
  },
  readOnly: true,
  readsFiles: true,

  pre({ path, offset, limit = 0, numbers }, context) {
    const resolvedPath = locateAlike(path, context)
    const { access, scope } = attempt(() => isFolder(resolvedPath.real))
      ? proposeDirectoryListing(resolvedPath, context)
      : { access: readAccess(resolvedPath, context), scope: undefined }
    // Models pass a `limit` of 0 or -1 to mean "no limit".
    const range = { offset: offset || 1, limit: limit > 0 ? Math.min(limit, MAX_LINES) : MAX_LINES }
    return { ...access, summary: resolvedPath.name, args: { resolvedPath, scope, showLineNumbers: numbers, ...range } }
  },

  async run(request, context) {
    if (request.scope) return listDirectory(request.scope, request, context)
    const convertedPath = await convertDocument(request.resolvedPath, context)
    if (!convertedPath) return readFile(request, context)
    const page = await readFile({ ...request, resolvedPath: convertedPath }, context)
    return `${page}\n[Converted to text, which you can search in ${convertedPath.real}]`
  },
} satisfies Tool<ReadArguments, ReadRequest>

function readFile({ resolvedPath, offset, limit, showLineNumbers }: ReadRequest, context: Context): Promise<Output> {
  return withFile(resolvedPath, context, async ({ file, size, markSeen }) => {
    if (file.isBinary) return readMedia(file, resolvedPath.name, size)
    if (file.start.length === file.textStart) {
      markSeen({ start: file.textStart, end: file.textStart, isLast: true })
      return '[The file is empty.]'
    }
    // A negative `offset` is a byte offset, which lets the model continue within a very long line.
    const startLine = offset < 0 ? undefined : offset
    const startOffset = startLine
      ? await findLineOffset(file, startLine, context.signal)
      : findCharacterOffset(file, -offset)
    const formatText = (text: string, head: string): string =>
      showLineNumbers && startLine
        ? numberLines(maskKeepingLines(text, file.mask), startLine - countLineBreaks(head))
        : text
    const page = readPage(file, startOffset, limit, textRoom(MAX_PAGE_BYTES, context.pageBytes), formatText)
    if (!page) throw new Error(`offset=${offset} is past the end of the file (${size} bytes).`)
    markSeen(page)
    const rangeNote = startLine
      ? await describeLineRange(file, page, startLine, size, context.signal)
      : describeByteRange(page, size, showLineNumbers)
    return appendNotes(page, rangeNote, explainInvalid(resolvedPath.name, file.encoding))
  })
}

function appendNotes(
  page: FilePage,
  rangeNote: string,
  { cause, cure: hint }: { cause: string; cure: string },
): string {
  const notes = [rangeNote, !page.isExact && `[${cause}: some bytes show as U+FFFD. ${hint}]`].filter(Boolean)
  // Without a note, whitespace-only text would be indistinguishable from empty output.
  if (notes.length === 0 && !page.text.trim()) notes.push('[Only white space.]')
  return [page.text, ...notes].join('\n')
}

function describeByteRange({ start, end, isLast }: FilePage, size: number, showLineNumbers?: boolean): string {
  const lineNumbersNote = showLineNumbers ? ' A byte position gives no line numbers.' : ''
  return `[Bytes ${start}-${end} of ${size}.${lineNumbersNote}${isLast ? '' : ` Continue with offset=-${end}.`}]`
}

/** Returns a note with the line range of `page` and the `offset` of the next page. */
async function describeLineRange(
  file: OpenFile,
  page: FilePage,
  startLine: number,
  size: number,
  signal: AbortSignal,
): Promise<string> {
  const { start, end, lineCount, isLast } = page
  if (isLast) return ''
  // A file in /proc reports a size of 0 and may be unbounded.
  const canCountLines = size >= end && size - start <= MAX_COUNTED_BYTES
  const totalLabel = canCountLines
    ? startLine - 1 + (await countRemainingLines(file, start, signal))
    : `a ${size}-byte file`
  if (lineCount > 0)
    return `[Lines ${startLine}-${startLine + lineCount - 1} of ${totalLabel}. Continue with offset=${startLine + lineCount}.]`
  return `[Line ${startLine} of ${totalLabel} is cut. Continue with offset=-${end} (a byte position), or skip it with offset=${startLine + 1}.]`
}
