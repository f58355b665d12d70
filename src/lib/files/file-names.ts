// Lossless strings for file names that are not valid UTF-8.
import { isUtf8 } from 'node:buffer'
import { readdirSync } from 'node:fs'

/** In a name that is not valid UTF-8, each byte from 0x80 up is represented by the lone surrogate 0xDC00 + byte. */
const decodeName = (name: string): string => {
  const bytes = Buffer.from(name, 'latin1')
  return isUtf8(bytes)
    ? `${bytes}`
    : name.replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(0xdc00 + byte.charCodeAt(0)))
}

export const decodePath = (bytes: Buffer): string => bytes.toString('latin1').split('/').map(decodeName).join('/')

/** Returns the argument for `node:fs`. A `Buffer` stores the low byte of each surrogate. */
export const toFsPath = (path: string): string | Buffer =>
  path.isWellFormed()
    ? path
    : Buffer.concat([...path].map((character) => Buffer.from(character, character.isWellFormed() ? 'utf8' : 'latin1')))

export function listNames(directory: string): string[] {
  const names = readdirSync(toFsPath(directory))
  if (!names.some((name) => name.includes('\ufffd'))) return names
  return readdirSync(toFsPath(directory), 'buffer').map((name) => decodePath(Buffer.from(name)))
}
