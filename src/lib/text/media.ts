// Detects images, PDFs and other binary data from the first bytes of a file.
import { decodeText, detectEncoding } from './encoding.ts'

export const IMAGE_TYPES: string[] = ['image/png', 'image/jpeg', 'image/gif', 'image/webp']

/** The number of leading bytes that are inspected. */
export const SAMPLE_BYTES = 8192

/** The first byte of each signature. A search tests every file, and this check excludes most of them cheaply. */
export const SIGNATURE_FIRST_BYTES: number[] = [...Buffer.from('\x89\xff%GR', 'latin1')]

/** Returns one of `IMAGE_TYPES`, `application/pdf` or `undefined`. Only a complete signature matches. */
export function detectMediaType(bytes: Buffer): string | undefined {
  if (!SIGNATURE_FIRST_BYTES.includes(bytes[0] ?? 0)) return undefined
  const header = bytes.toString('latin1', 0, 16)
  if (header.startsWith('\x89PNG\r\n\x1a\n')) return 'image/png'
  if (header.startsWith('\xff\xd8\xff')) return 'image/jpeg'
  if (/^%PDF-\d/.test(header)) return 'application/pdf'
  // These signatures are ASCII and could start a text file, so a NUL byte is also required.
  if (/^GIF8[79]a/.test(header) && containsNul(bytes)) return 'image/gif'
  if (/^RIFF.{4}WEBPVP8/s.test(header) && containsNul(bytes)) return 'image/webp'
  return undefined
}

/** Whether the first `SAMPLE_BYTES` contain a NUL character. In UTF-16, a single zero byte is not one. */
function containsNul(bytes: Buffer): boolean {
  const sample = bytes.length > SAMPLE_BYTES ? bytes.subarray(0, SAMPLE_BYTES) : bytes
  return detectEncoding(sample) === 'utf-8' ? sample.includes(0) : decodeText(sample).text.includes('\0')
}

export const isBinary = (sample: Buffer): boolean => containsNul(sample) || detectMediaType(sample) !== undefined
