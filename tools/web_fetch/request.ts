// GET request and response handling shared by the `web_fetch` tool and `-f URL`.
import type { Host, HttpResponse } from 'pipechat'
import { invalidBytesNote, readBody, startOf } from 'pipechat/kit'
import { decodePage } from './charset.ts'

export const MAX_REDIRECTS = 10
const MAX_ERROR_BYTES = 500
const REDIRECT_STATUSES = [301, 302, 303, 307, 308]
const REQUEST_HEADERS = {
  accept: 'text/markdown, text/html;q=0.9, */*;q=0.8',
  'accept-encoding': 'gzip, br',
  'user-agent': 'pipechat',
}

export const parseMediaType = (contentType: string): string => contentType.replace(/;.*/, '').trim().toLowerCase()

export const isTextMediaType = (mediaType: string): boolean =>
  /^text\/|[/+](json|xml|yaml|toml|javascript)$/.test(mediaType)

/** Loads the HTML parser on first use. */
export async function convertPage(
  html: string,
  mediaType: string,
  url: URL,
  { requireComplete = false } = {},
): Promise<string> {
  const { convertHtmlToMarkdown } = await import('./html/index.ts')
  return convertHtmlToMarkdown(html, url, { requireComplete, isXhtml: mediaType.includes('xhtml') })
}

/** `url` is the base for relative links and appears in error messages. */
export async function readResponseText(response: HttpResponse, url: URL): Promise<string> {
  const contentType = response.headers['content-type'] ?? 'text/plain'
  const mediaType = parseMediaType(contentType)
  if (!isTextMediaType(mediaType)) throw new Error(`${url} has unsupported Content-Type ${mediaType}. Expected text.`)
  const isHtml = mediaType.includes('html')
  const { text, encoding, isExact } = decodePage(await readBody(response), contentType, isHtml)
  // Prepend the note, so that it is preserved when a long page is truncated.
  const note = isExact ? '' : `${invalidBytesNote(encoding)}\n\n`
  return note + (isHtml ? await convertPage(text, mediaType, url) : text)
}

interface GetRequestOptions<Content> {
  host: Host
  signal: AbortSignal
  /** The URL to use in messages and as the base for links. */
  displayUrl: URL
  readResponse(response: HttpResponse): Promise<Content>
}

/** Resolves to the result of `readResponse`, or to the `location` of a redirect. Throws for any other status. */
export async function sendGetRequest<Content>(
  url: URL,
  { host, signal, displayUrl, readResponse }: GetRequestOptions<Content>,
): Promise<{ content: Content } | { location: string }> {
  const response = await host.request(url.href, { method: 'GET', headers: REQUEST_HEADERS, signal })
  const { status, headers, body } = response
  try {
    // Node decodes header bytes as Latin-1, but servers send UTF-8 in `Location`.
    const location = Buffer.from(headers.location ?? '', 'latin1').toString()
    if (REDIRECT_STATUSES.includes(status) && location) return { location }
    if (status < 300) return { content: await readResponse(response) }
    const responseText = await readResponseText(response, displayUrl).catch(() => '')
    throw new Error(
      `${displayUrl} returned HTTP ${status}. ${startOf(host.mask(responseText), MAX_ERROR_BYTES)}`.trim(),
    )
  } finally {
    body.destroy()
  }
}
