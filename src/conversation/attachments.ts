// Piped input and attached files.

import type { Spill } from '../api/context.ts'
import { createUsageError } from '../lib/errors.ts'
import { describeExceededMemoryLimit, MB } from '../lib/size.ts'
import { decodeText, type TextFormat } from '../lib/text/encoding.ts'
import { detectMediaType, isBinary } from '../lib/text/media.ts'
import type { Media } from '../protocols/types.ts'
import type { BlobStore } from './blob-store.ts'

export const MAX_BUFFERED_MB = 24
const MAX_INPUT_BYTES = 2048 * MB

export const STDIN_NAME = 'stdin'

export interface TextAttachment {
  name: string
  bytes: number
  text: string
  /** The source encoding of `text`, and whether every byte was valid in it. */
  decoded?: TextFormat & { isExact: boolean }
  /** @internal An empty file of a directory or glob. Unlike other empty input, it is sent. */
  isAllowedEmpty?: boolean
}

export type Attachment = TextAttachment | ({ name: string; bytes: number } & ({ media: Media } | { path: string }))

export const isEmptyAttachment = (attachment: Attachment): boolean => 'text' in attachment && !attachment.text.trim()

/** Returns the attachment that the answer may replace: stdin, or else the only non-empty text attachment. */
export function findSourceAttachment(attachments: Attachment[]): TextAttachment | undefined {
  const texts = attachments.filter((attachment) => 'text' in attachment).filter((text) => !text.isAllowedEmpty)
  return texts.find(({ name }) => name === STDIN_NAME) ?? (texts.length === 1 ? texts[0] : undefined)
}

export interface Prompt {
  text: string
  attachments?: Attachment[]
  /** The answer must cover the complete text, so oversized text is an error. */
  whole?: boolean
  /** @internal A string in `text` that the attachments replace. By default, they precede the text. */
  inputMarker?: string
  /** @internal The per-row attachment. All other attachments are shared by every request of the run. */
  row?: Attachment
  /** The rows that `row` contains, which are several for a pack. */
  sourceRows?: Attachment[]
  /** @internal The command line, if the prompt reports the output of a shell escape. */
  shellCommand?: string
}

const LIBREOFFICE_COMMAND = 'libreoffice --headless'
/** Suggested commands, by file extension, that convert a file to a supported format. */
const CONVERTER_COMMANDS: [extensions: RegExp, command: string][] = [
  [/^(docx|docm|dotx|odt|epub|rtf)$/, 'pandoc FILE -t markdown | chat …'],
  [/^(xlsx|xlsm)$/, 'in2csv FILE | chat …'],
  [/^(pptx|pptm)$/, 'markitdown FILE | chat …'],
  [/^(cfb|ods|odp|odg|pages|numbers|key)$/, `${LIBREOFFICE_COMMAND} --convert-to pdf FILE, then attach the PDF`],
  [/^(heic|heif|avif|tif|bmp|ico|psd|jxl|jp2)$/, 'magick FILE png:- | chat …'],
  [/^(gz|tar\.gz)$/, 'gzip -dc FILE | chat …'],
  [/^bz2$/, 'bzip2 -dc FILE | chat …'],
  [/^xz$/, 'xz -dc FILE | chat …'],
  [/^zst$/, 'zstd -dc FILE | chat …'],
  [/^zip$/, 'unzip -p FILE | chat …'],
  [/^tar$/, 'tar -xOf FILE | chat …'],
  [/^sqlite$/, 'sqlite3 FILE .dump | chat …'],
  [/^parquet$/, `duckdb -csv -c "FROM 'FILE'" | chat …`],
  [/^(mp3|m4a|wav|flac|ogg|opus|mp4|mov|webm)$/, 'whisper FILE, then attach the transcript'],
]

/** Returns the media type, or `undefined` for text. Throws for unsupported binary data. */
async function sniffMediaType(name: string, leadingBytes: Buffer): Promise<string | undefined> {
  const sample = leadingBytes.subarray(0, 64 * 1024)
  if (!isBinary(sample)) return undefined
  const mediaType = detectMediaType(sample)
  if (mediaType) return mediaType
  const { mime, ext = '' } = (await (await import('file-type')).fileTypeFromBuffer(sample).catch(() => {})) ?? {}
  // The leading bytes of a large document may sniffMediaType only its zip container, so the file extension is tried first.
  const candidateExtensions = [name.toLowerCase().split('.').at(-1) ?? '', ext]
  const converterCommand = candidateExtensions.flatMap(
    (extension) => CONVERTER_COMMANDS.find(([extensionPattern]) => extensionPattern.test(extension)) ?? [],
  )[1]
  throw createUsageError(
    `${name} is binary data${mime ? ` (${mime})` : ''}. Expected text, PNG, JPEG, GIF, WebP or PDF.` +
      (converterCommand ? ` Convert it first: ${converterCommand}` : ''),
  )
}

/** Reads `source` with bounded memory. Input above the memory limit is written to a spill file. */
export async function readAttachment(
  name: string,
  source: AsyncIterable<Buffer> | Iterable<Buffer>,
  blobs: BlobStore,
): Promise<Attachment> {
  const bufferedChunks: Buffer[] = []
  let byteCount = 0
  let spill: Spill | undefined
  try {
    for await (const chunk of source) {
      byteCount += chunk.length
      if (byteCount > MAX_INPUT_BYTES)
        throw createUsageError(`${name} exceeds the input limit of 2 GB. Filter it with head, tail or grep.`)
      bufferedChunks.push(chunk)
      const exceededLimit = describeExceededMemoryLimit(byteCount, MAX_BUFFERED_MB)
      if (!exceededLimit) continue
      if (!spill && (await sniffMediaType(name, Buffer.concat(bufferedChunks, 64 * 1024)))) {
        throw createUsageError(`${name} is too large for an image or a PDF, ${exceededLimit}`)
      }
      if (!spill) {
        spill = blobs.spill()
        blobs.deleteOnExit(spill.path)
      }
      for (const bufferedChunk of bufferedChunks.splice(0)) spill.write(bufferedChunk)
    }
  } finally {
    spill?.close()
  }
  if (spill) return { name, bytes: byteCount, path: spill.path }
  const content = Buffer.concat(bufferedChunks)
  const mimeType = await sniffMediaType(name, content)
  if (!mimeType) {
    const { text, ...textFormat } = decodeText(content)
    return { name, bytes: byteCount, text, decoded: textFormat }
  }
  const fileName = name === STDIN_NAME ? undefined : name.split('/').at(-1)
  return { name, bytes: byteCount, media: { mimeType, data: content.toString('base64'), name: fileName } }
}
