// An ASCII file is valid in every legacy encoding, so only its own declaration shows that UTF-8 would corrupt it.
import { isAscii, isUtf8 } from 'node:buffer'

const SAMPLE_BYTES = 1024
/** XML, Python and Ruby (in the first two lines), CSS, and HTML. */
const DECLARATION_PATTERNS = [
  /^<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)/,
  /^(?:#.*\r?\n)?#.*?coding[:=][ \t]*([\w.-]+)/,
  /^@charset "([\w.-]+)/,
  /^\s*<[!hH?].*?<meta\s[^>]*charset\s*=\s*["']?([\w.-]+)/is,
]
const LEGACY_ENCODING_PATTERN = /^(iso|latin|windows|cp\d|s(hift.?)?jis|euc|gb|big5|koi8|mac|(us-)?ascii)/i

/** Throws if a change adds the first non-ASCII UTF-8 bytes to a file that still declares a legacy encoding. */
export function assertDeclaredEncoding(name: string, before: Buffer, after: Buffer): void {
  const sample = after.toString('latin1', 0, SAMPLE_BYTES)
  const encoding = DECLARATION_PATTERNS.map((pattern) => pattern.exec(sample)?.[1]).find(Boolean)
  if (!encoding || !LEGACY_ENCODING_PATTERN.test(encoding) || !isAscii(before) || isAscii(after) || !isUtf8(after))
    return
  throw new Error(
    `${name} declares the encoding ${encoding}, but the new text is UTF-8. Use ASCII with escape sequences, or change the declaration to UTF-8 first.`,
  )
}
