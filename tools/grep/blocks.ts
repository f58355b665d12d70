// Reads files in 1 MB blocks of decoded text, with secrets masked.
import {
  countLineBreaks,
  MB,
  maskKeepingLines,
  type OpenFile,
  PLACEHOLDER,
  type Place,
  type Search,
} from 'pipechat/kit'

/** Overlap between consecutive blocks when one line is longer than a block. */
const OVERLAP_BYTES = 4096
/** Counted for each file, so that a series of files without a match still yields. */
const FILE_OVERHEAD_BYTES = 4096

type Mask = OpenFile['mask']

export interface TextSegment {
  text: string
  /** 1-based line number of the first line of `text`. */
  startLine: number
}

export interface TextBlock extends TextSegment {
  file: Place
  /** The adjacent blocks of the same file, used for context lines. */
  previousSegment?: TextSegment
  nextSegment?: TextSegment
  encoding: OpenFile['encoding']
  isExact: boolean
  isBinary: boolean
}

/**
 * Yields the blocks that pass `prefilter` after every 0.5 MB read, even if the batch is empty, so that the caller
 * can be interrupted. Blocks are batched because each `search.match` call has a fixed timeout overhead.
 */
export function* readBlocks(
  files: Place[],
  buffer: Buffer,
  search: Search,
  prefilter: RegExp | undefined,
): Generator<TextBlock[]> {
  let batch: TextBlock[] = []
  let batchSize = 0
  for (const file of files) {
    try {
      batchSize += FILE_OVERHEAD_BYTES
      for (const block of readFileBlocks(file, buffer, search, prefilter)) {
        // An invalid or binary block is always scanned, because it may need a note.
        if (block && (!prefilter || !block.isExact || block.isBinary || passesPrefilter(block.text, prefilter)))
          batch.push(block)
        batchSize += block?.text.length ?? buffer.length
        if (batchSize < MB / 2) continue
        yield batch
        batch = []
        batchSize = 0
      }
    } catch {
      search.counts.unreadable++
    }
    if (batchSize < MB / 2) continue
    yield batch
    batch = []
    batchSize = 0
  }
  yield batch
}

/** Ignores the names in placeholders. A file is masked only if it has a literal, so a match there would reveal that. */
const passesPrefilter = (maskedText: string, prefilter: RegExp): boolean =>
  prefilter.test(maskedText.replace(PLACEHOLDER, '\n'))

/** A block whose secrets are masked only when its text is needed. Masking is much slower than the prefilter. */
interface PendingBlock extends Pick<TextBlock, 'isExact' | 'startLine'> {
  mayMatch: boolean
  getText(): string
}

/** Yields `undefined` for a block of a large file that cannot match. */
function* readFileBlocks(
  resolvedPath: Place,
  buffer: Buffer,
  search: Search,
  prefilter: RegExp | undefined,
): Generator<TextBlock | undefined> {
  const file = search.open(resolvedPath, buffer)
  try {
    const { encoding, isBinary, mask } = file
    if (isBinary && search.isFolder) {
      search.counts.binary++
      return
    }
    let isLast = file.start.length < buffer.length
    let position = file.textStart
    let bytes = position > 0 ? file.start.subarray(position) : file.start
    let lineNumber = 1
    // An ellipsis marks where a line is split across blocks, so that ^ and $ do not match there.
    let leadingMarker = ''
    let previousBlock: PendingBlock | undefined
    let currentBlock: PendingBlock | undefined
    const toSegment = (block?: PendingBlock): TextSegment | undefined =>
      block && { text: block.getText(), startLine: block.startLine }
    function completeBlock(
      { mayMatch, getText, ...fields }: PendingBlock,
      nextBlock?: PendingBlock,
    ): TextBlock | undefined {
      if (!mayMatch) return undefined
      const segments = { previousSegment: toSegment(previousBlock), nextSegment: toSegment(nextBlock) }
      return { file: resolvedPath, text: getText(), encoding, isBinary, ...fields, ...segments }
    }
    while (bytes.length > 0) {
      const { end, next: nextStart } = isLast
        ? { end: bytes.length, next: bytes.length }
        : findBlockBoundary(file, bytes)
      const trailingMarker = nextStart < end ? '…' : ''
      const { text, isExact, head, tail } = file.decode(isLast ? bytes : bytes.subarray(0, end), position, isLast)
      const mayMatch = !isExact || isBinary || prefilter?.test(text) !== false
      if (isLast && !currentBlock && !mayMatch) return
      const prefix = leadingMarker
      let maskedText: string | undefined
      const getText = (): string => (maskedText ??= prefix + maskSecrets(text, mask) + trailingMarker)
      const block = { mayMatch, getText, isExact, startLine: lineNumber - countLineBreaks(head) }
      if (currentBlock) yield completeBlock(currentBlock, block)
      previousBlock = currentBlock
      currentBlock = block
      if (isLast) break
      leadingMarker = trailingMarker
      lineNumber += countLineBreaks(text) - countLineBreaks(head + tail)
      position += nextStart
      bytes = file.read(buffer, position)
      isLast = bytes.length < buffer.length
    }
    if (currentBlock) yield completeBlock(currentBlock)
  } finally {
    file.close()
  }
}

/** Returns the block's `end` and the `next` block's start: the last line boundary, or an overlap within a long line. */
function findBlockBoundary(file: OpenFile, bytes: Buffer): { end: number; next: number } {
  const lineStart = file.lastLineStart(bytes)
  if (lineStart > 0) return { end: lineStart, next: lineStart }
  const end = file.characterStart(bytes, bytes.length - 1)
  return { end, next: file.characterStart(bytes, end - OVERLAP_BYTES) }
}

/** Masks again with NULs removed, because UTF-16 without a BOM interleaves NULs with the characters of a secret. */
function maskSecrets(text: string, mask: Mask): string {
  const maskedText = maskKeepingLines(text, mask)
  if (!maskedText.includes('\0')) return maskedText
  const textWithoutNuls = maskedText.replaceAll('\0', '')
  const remaskedText = maskKeepingLines(textWithoutNuls, mask)
  return remaskedText === textWithoutNuls ? maskedText : remaskedText
}

/** Returns the lines of `text` without their line endings. */
export function splitSegmentLines({ text }: TextSegment): string[] {
  const lines = text.split('\n')
  if (text.endsWith('\n')) lines.pop()
  return text.includes('\r') ? lines.map((line) => (line.endsWith('\r') ? line.slice(0, -1) : line)) : lines
}
