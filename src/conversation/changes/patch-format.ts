// Formats the change of one file in git's patch format.
import { isUtf8 } from 'node:buffer'
import { createHash } from 'node:crypto'
import { deflateSync } from 'node:zlib'
import * as diff from 'diff'
import { toFsPath } from '../../lib/files/file-names.ts'
import { formatHunks } from '../../lib/text/hunks.ts'
import { SYMLINK_MODE } from './file-state.ts'

const BASE85_ALPHABET = Buffer.from(
  '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~',
)
/** The character at index N - 1 starts a line that encodes N bytes. */
const LINE_LENGTH_CHARACTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'

export interface FileVersion {
  bytes: Buffer
  mode?: number
}

/** An undefined version means that the file does not exist. */
export interface FileChange {
  before?: FileVersion
  after?: FileVersion
}

export const isText = (version?: FileVersion): boolean =>
  !version || (isUtf8(version.bytes) && !version.bytes.includes(0))

const toGitMode = (mode = 0): string => (mode === SYMLINK_MODE ? '120000' : mode & 0o100 ? '100755' : '100644')

/** Uses git's C-style quoting if `name` contains a quote, a backslash, a control character or invalid UTF-8. */
function quotePath(name: string): string {
  if (name.isWellFormed() && !/["\\\0-\x1f\x7f]/.test(name)) return name
  const toOctalEscape = (byte: string): string => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`
  return `"${Buffer.from(toFsPath(name))
    .toString('latin1')
    .replace(/[^ !#-[\]-~]/g, toOctalEscape)}"`
}

function formatModeLines({ before, after }: FileChange): string {
  const [oldMode, newMode] = [toGitMode(before?.mode), toGitMode(after?.mode ?? before?.mode)]
  if (!before) return `new file mode ${newMode}\n`
  if (!after) return `deleted file mode ${oldMode}\n`
  return oldMode === newMode ? '' : `old mode ${oldMode}\nnew mode ${newMode}\n`
}

/** Encodes each four bytes as five characters. The last group is padded with zeros. */
function encodeBase85(bytes: Buffer): string {
  const paddedBytes = Buffer.concat([bytes], Math.ceil(bytes.length / 4) * 4)
  const characters = Buffer.allocUnsafe((paddedBytes.length / 4) * 5)
  for (let groupIndex = 0; groupIndex < paddedBytes.length / 4; groupIndex++) {
    let value = paddedBytes.readUInt32BE(groupIndex * 4)
    for (let digitIndex = 4; digitIndex >= 0; digitIndex--) {
      characters[groupIndex * 5 + digitIndex] = BASE85_ALPHABET[value % 85] as number
      value = Math.floor(value / 85)
    }
  }
  return characters.toString('latin1')
}

function formatLiteralHunk(bytes: Buffer = Buffer.alloc(0)): string {
  const compressedBytes = deflateSync(bytes)
  const lines = [`literal ${bytes.length}`]
  for (let offset = 0; offset < compressedBytes.length; offset += LINE_LENGTH_CHARACTERS.length) {
    const lineBytes = compressedBytes.subarray(offset, offset + LINE_LENGTH_CHARACTERS.length)
    lines.push(LINE_LENGTH_CHARACTERS[lineBytes.length - 1] + encodeBase85(lineBytes))
  }
  return `${lines.join('\n')}\n\n`
}

function computeObjectId(version: FileVersion | undefined, objectFormat: string): string {
  const bytes = version?.bytes ?? Buffer.alloc(0)
  const objectId = createHash(objectFormat).update(`blob ${bytes.length}\0`).update(bytes).digest('hex')
  return version ? objectId : '0'.repeat(objectId.length)
}

/** `objectFormat` is the repository's hash algorithm. Without it, binary content is only reported as different. */
export function formatFilePatch(name: string, change: FileChange, objectFormat?: string): string {
  const { before, after } = change
  // Git represents a change between a symlink and a regular file as a deletion followed by a creation.
  if (before && after && (before.mode === SYMLINK_MODE) !== (after.mode === SYMLINK_MODE))
    return formatFilePatch(name, { before }, objectFormat) + formatFilePatch(name, { after }, objectFormat)

  const [oldPath, newPath] = [quotePath(`a/${name}`), quotePath(`b/${name}`)]
  const [oldBytes = Buffer.alloc(0), newBytes = Buffer.alloc(0)] = [before?.bytes, after?.bytes]
  const modeLines = before || after ? formatModeLines(change) : ''
  const header = `diff --git ${oldPath} ${newPath}\n${modeLines}`
  if (oldBytes.equals(newBytes)) return modeLines && header

  // The tab terminates a name that contains spaces.
  const terminator = name.includes(' ') ? '\t' : ''
  const [oldLabel, newLabel] = [before ? oldPath + terminator : '/dev/null', after ? newPath + terminator : '/dev/null']
  if (isText(before) && isText(after))
    return `${header}--- ${oldLabel}\n+++ ${newLabel}\n${formatHunks(diff, `${oldBytes}`, `${newBytes}`)}`
  if (!objectFormat) return `${header}Binary files ${oldLabel.trimEnd()} and ${newLabel.trimEnd()} differ\n`
  const indexLine = `index ${computeObjectId(before, objectFormat)}..${computeObjectId(after, objectFormat)}`
  // The second hunk is for `git apply --reverse`.
  return `${header}${indexLine}\nGIT binary patch\n${formatLiteralHunk(newBytes)}${formatLiteralHunk(oldBytes)}`
}
