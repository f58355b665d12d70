// Images and PDFs that were pasted or dropped into the REPL. A token in the input represents each of them.
import { readFileSync, statSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { type Attachment, MAX_BUFFERED_MB, readAttachment } from '../../conversation/attachments.ts'
import type { BlobStore } from '../../conversation/blob-store.ts'
import { attempt, createUsageError } from '../../lib/errors.ts'
import { expandHome } from '../../lib/files/home.ts'
import { readPart } from '../../lib/files/read.ts'
import { formatByteSize, MB } from '../../lib/size.ts'
import { detectMediaType, SAMPLE_BYTES } from '../../lib/text/media.ts'
import { isSecretFile } from '../input/attach.ts'

const MAX_DROP_LENGTH = 8192
/** Matches a word as a terminal writes a dropped path: quoted, or with backslash escapes. */
const SHELL_WORD_PATTERN = /(?:'[^']*'|"[^"]*"|\\.|[^ \t\r\n'"\\])+/g
const TOKEN_PATTERN = /\[(?:image|PDF) #\d+(?:: [^\n\]]{1,1024})?\]/g

const unquoteWord = (word: string): string =>
  word.replace(/'([^']*)'|"([^"]*)"|\\(.)/g, (_, single, double, escaped) => single ?? double ?? escaped)

/** Returns the path that `word` names, if it is an absolute path or a file URL of an image or a PDF. */
function findMediaPath(word: string): string | undefined {
  return attempt(() => {
    const path = word.startsWith('file://') ? fileURLToPath(word) : expandHome(word)
    const isFile = path.startsWith('/') && statSync(path).isFile() && !isSecretFile(path)
    return isFile && detectMediaType(readPart(path, 0, SAMPLE_BYTES)) ? path : undefined
  })
}

/** Returns the dropped paths, or an empty array if `text` contains anything else. */
function parseDroppedPaths(text: string): string[] {
  if (text.length > MAX_DROP_LENGTH) return []
  const literalPath = findMediaPath(text.trim())
  if (literalPath) return [literalPath]
  const paths = (text.match(SHELL_WORD_PATTERN) ?? []).map((word) => findMediaPath(unquoteWord(word)))
  return paths.every((path) => path !== undefined) ? paths : []
}

export class PastedMedia {
  private readonly filesByToken = new Map<string, { name: string; bytes: Buffer }>()

  get tokens(): string[] {
    return [...this.filesByToken.keys()]
  }

  /** Returns the token for `bytes`. `path` is undefined for the clipboard. */
  addFile(bytes: Buffer, path?: string): string {
    const label = `${detectMediaType(bytes) === 'application/pdf' ? 'PDF' : 'image'} #${this.filesByToken.size + 1}`
    const token = path ? `[${label}: ${path}]` : `[${label}]`
    this.filesByToken.set(token, { name: path ?? label, bytes })
    return token
  }

  /** Returns tokens if `text` consists of dropped files. They are read now, since a screenshot may be temporary. */
  convertDrop(text: string): string | undefined {
    const tokens = parseDroppedPaths(text).map((path) => {
      const { size } = statSync(path)
      if (size > MAX_BUFFERED_MB * MB)
        throw createUsageError(`Not attached: ${path} (${formatByteSize(size)}) exceeds ${MAX_BUFFERED_MB} MB.`)
      return this.addFile(readFileSync(path), path)
    })
    return tokens.length > 0 ? `${/^ */.exec(text)?.[0]}${tokens.join(' ')} ` : undefined
  }

  /** Returns the files whose tokens are in `text`, in that order. */
  readAttachments(text: string, blobStore: BlobStore, warn: (message: string) => void): Promise<Attachment[]> {
    // A line from the input history may have the tokens of an earlier run.
    for (const [token] of text.matchAll(TOKEN_PATTERN))
      if (!this.tokens.some((knownToken) => knownToken.startsWith(token)))
        warn(`${token} is not attached. Paste or drop it again.`)
    const files = [...this.filesByToken]
      .filter(([token]) => text.includes(token))
      .sort(([a], [b]) => text.indexOf(a) - text.indexOf(b))
    return Promise.all(files.map(([, { name, bytes }]) => readAttachment(name, [bytes], blobStore)))
  }
}
