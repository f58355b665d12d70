// Detects the charset of a response body and decodes it.
import { attempt, decodeText } from 'pipechat/kit'

const MAX_BOM_BYTES = 3

interface DecodedPage {
  text: string
  encoding: string
  /** False if some bytes are not valid in the encoding. */
  isExact: boolean
}

/** Uses browser precedence: the byte order mark, then `contentType`, then the `<meta>` tag. */
function detectCharset(bytes: Buffer, contentType: string, isHtml: boolean): string | undefined {
  const { hasBom, encoding } = decodeText(bytes.subarray(0, MAX_BOM_BYTES))
  if (hasBom) return encoding
  const metaTag = isHtml ? bytes.toString('latin1', 0, 1024).match(/<meta[^>]*charset[^>]*/i)?.[0] : ''
  return `${contentType} ${metaTag}`.match(/charset\s*=\s*["']?([\w-]+)/i)?.[1]
}

export function decodePage(bytes: Buffer, contentType: string, isHtml: boolean): DecodedPage {
  const charset = detectCharset(bytes, contentType, isHtml) ?? 'utf-8'
  if (!attempt(() => new TextDecoder(charset))) throw new Error(`Unsupported charset "${charset}".`)
  const decodeBytes = (fatal: boolean): string => new TextDecoder(charset, { fatal }).decode(bytes)
  const losslessText = attempt(() => decodeBytes(true))
  return {
    text: losslessText ?? decodeBytes(false),
    encoding: charset.toUpperCase(),
    isExact: losslessText !== undefined,
  }
}
