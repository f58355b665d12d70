// Lossless strings for file names that are not valid UTF-8, since such a directory may contain a secret. As with
// Python's surrogateescape, each byte from 0x80 up is mapped to a lone surrogate.
import { isUtf8 } from 'node:buffer'
import { type Dirent, lstatSync, readdirSync } from 'node:fs'

const SURROGATE_ESCAPE_BASE = 0xdc00

export function encodePath(path: string): Buffer {
  if (path.isWellFormed()) return Buffer.from(path)
  const encodeCharacter = (character: string): Buffer =>
    character.isWellFormed() ? Buffer.from(character) : Buffer.of(character.charCodeAt(0) - SURROGATE_ESCAPE_BASE)
  return Buffer.concat([...path].map(encodeCharacter))
}

/** Converts `path` to an argument for `node:fs`: a `Buffer` if it contains escaped bytes. */
export const toFsPath = (path: string): string | Buffer => (path.isWellFormed() ? path : encodePath(path))

const decodeFileName = (name: Buffer): string =>
  isUtf8(name)
    ? `${name}`
    : String.fromCharCode(...[...name].map((byte) => (byte < 0x80 ? byte : SURROGATE_ESCAPE_BASE + byte)))

export type DirectoryEntry = Pick<Dirent, 'name' | 'isFile' | 'isDirectory' | 'isSymbolicLink'>

export function readDirectoryEntries(directory: string): DirectoryEntry[] {
  const entries = readdirSync(toFsPath(directory), { withFileTypes: true })
  if (!entries.some(({ name }) => name.includes('\ufffd'))) return entries
  const names = readdirSync(toFsPath(directory), 'buffer').map((name) => decodeFileName(Buffer.from(name)))
  return names.map((name) => Object.assign(lstatSync(toFsPath(`${directory}/${name}`)), { name }))
}
